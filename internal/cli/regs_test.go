package cli

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/xsave"
)

func TestPTStateFromMSRsAndBack(t *testing.T) {
	// In a plain file, registers with neighbouring numbers share their bytes.
	content := make([]byte, 0xda8)
	binary.LittleEndian.PutUint64(content[0x570:], 0x0300_e70a)
	binary.LittleEndian.PutUint64(content[0x560:], 0x1ff80)
	binary.LittleEndian.PutUint64(content[0xda0:], 0x1900)
	device, area := filepath.Join(t.TempDir(), "msr"), filepath.Join(t.TempDir(), "area")
	if err := os.WriteFile(device, content, 0o400); err != nil {
		t.Fatal(err)
	}
	read, _ := succeed(t, "cpu", "--pt-state", "--msr", device, "-o", area)
	saved, _ := succeed(t, "regs", "--xsave", area)
	for _, want := range []string{
		"0x000000000300e70a", "control  CYCEn, User, ToPA, MTCEn, TSCEn, BranchEn, MTCFreq=3 (every 8 crystal clock ticks), PSBFreq=3 (every 16 KiB)\n",
		"output   entry 3 of the ToPA table at 0x1ff80, offset 0x0\n",
	} {
		if !strings.Contains(read, want) || !strings.Contains(saved, want) {
			t.Errorf("%q is not in both:\n%s\n%s", want, read, saved)
		}
	}
	if !strings.HasPrefix(read, "IA32_XSS: 0x1900 (pt cet_user cet_supervisor)\n") {
		t.Error(read)
	}
	type row struct {
		Registers map[string]string
		PT        struct{ Ctl map[string]int }
	}
	if r := jsonLines[row](t, "regs", "--xsave", area)[0]; len(r.Registers) != 9 || r.Registers["rtit_output_mask_ptrs"] != "0x1ff" || r.PT.Ctl["PSBFreq"] != 3 {
		t.Errorf("%+v", r)
	}
	if after, _ := os.ReadFile(device); !bytes.Equal(after, content) {
		t.Error("the device was written to")
	}
}

func TestRegsReadsAreasOfBothVendors(t *testing.T) {
	var state xsave.State
	for _, name := range []string{"zmm1", "zmm17"} {
		_ = state.Set(name, bytes.Repeat([]byte{0, 0, 0xc0, 0x3f}, 16))
	}
	_ = state.Set("k1", []byte{7: 1})
	path := filepath.Join(t.TempDir(), "area")
	for name, layout := range map[string]*xsave.Layout{"intel": xsave.IntelLayout(0), "amd": xsave.AMDLayout()} {
		area, _ := state.Marshal(xsave.Standard, layout)
		check := func(area []byte, flags ...string) {
			_ = os.WriteFile(path, area, 0o600)
			out, _ := succeed(t, append(flags, "regs", "--xsave", path, "--vector", "float")...)
			if strings.Count(out, "1.5") != 32 || !strings.Contains(out, "k1    0x0100000000000000") {
				t.Errorf("%s:\n%s", name, out)
			}
		}
		check(area)
		check(append(area, make([]byte, 1000)...), "--layout="+name)
		var stderr bytes.Buffer
		if status := execute([]string{"regs", "--xsave", path}, &stderr, &stderr); status != 1 || !strings.Contains(stderr.String(), "name it with --layout") {
			t.Errorf("padded, from %s: status %d: %s", name, status, &stderr)
		}
	}
}
