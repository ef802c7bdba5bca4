package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/innards"
	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/x86"
)

// outputOf runs a command that must succeed.
func outputOf(t *testing.T, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errs bytes.Buffer
	if status := execute(args, &out, &errs); status != 0 {
		t.Fatalf("%q: status %d: %s", args, status, &errs)
	}
	return out.String(), errs.String()
}

// wantAddresses requires a decoding with no gap and no warning.
func wantAddresses(t *testing.T, want string, args ...string) {
	t.Helper()
	if got, stderr := outputOf(t, append([]string{"decode", "--show", "addresses"}, args...)...); got != want || stderr != "" {
		t.Errorf("%q gives %d addresses, not the %d that ran\n%s", args, strings.Count(got, "\n"), strings.Count(want, "\n"), stderr)
	}
}

// callCounts returns how often a report says that each function was called.
func callCounts(t *testing.T, args ...string) map[string]int {
	t.Helper()
	stdout, _ := outputOf(t, append([]string{"report", "--json"}, args...)...)
	counts := map[string]int{}
	for line := range strings.Lines(stdout) {
		var row struct {
			Function string
			Calls    int
		}
		if err := json.Unmarshal([]byte(line), &row); err != nil {
			t.Fatal(err)
		}
		counts[row.Function] += row.Calls
	}
	return counts
}

// folderOf makes a folder from pairs of a path in it and its contents.
func folderOf(t *testing.T, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for ; len(files) > 0; files = files[2:] {
		path := filepath.Join(dir, files[0])
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(files[1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func contentsOf(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// filteredTrace returns the packets that the processor writes for steps when an
// address filter passes only file, and the addresses that they stand for.
func filteredTrace(t *testing.T, file *image.File, bits int, steps []string, compress bool) (packets, addresses string) {
	script := fmt.Sprintf("psb exec:%d psbend", bits)
	inside := func(addr uint64) bool { return addr-file.Base() < innards.Of(file).ImageSize() }
	for i := range len(steps) - 1 {
		at, _ := strconv.ParseUint(steps[i], 16, 64)
		next, _ := strconv.ParseUint(steps[i+1], 16, 64)
		if !inside(at) {
			if inside(next) {
				script += " tip_pge:" + steps[i+1]
			}
			continue
		}
		addresses += steps[i] + "\n"
		var inst x86.Inst
		if code, _ := file.BytesAt(at, x86.MaxLen); x86.Decode(code, x86.Mode(bits), &inst) != nil {
			t.Fatalf("no instruction at %#x", at)
		}
		switch _, direct := inst.Target(at); {
		case !inside(next):
			script += " tip_pgd:" + steps[i+1]
		case inst.Branch == x86.BranchConditional && next == at+uint64(inst.Len):
			script += " tnt:N"
		case inst.Branch == x86.BranchConditional || inst.Op == x86.OpRet && compress:
			script += " tnt:T"
		case !direct && (inst.Op == x86.OpRet || inst.Op == x86.OpCall || inst.Op == x86.OpJmp):
			script += " tip:" + steps[i+1]
		}
	}
	return string(pttest.Script(script)), addresses
}

func windowsLog(name string, base, size uint64) string {
	return fmt.Sprintf("Intel PT Trace file. Version 0.5.\r\nCPU ID : 0\r\nExecutable name: %s\r\nBase address: 0x%016X - Size 0x%08X\r\n\r\n"+
		"Begin Trace Dump:\r\n0000000000000000  psb\r\n", name, base, size)
}

// resaved returns text in each of the forms that Windows tools save it in.
func resaved(text string) []string {
	var little, big []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		little, big = append(little, byte(unit), byte(unit>>8)), append(big, byte(unit>>8), byte(unit))
	}
	return []string{strings.ReplaceAll(text, "\r", ""), "\ufeff" + text, string(little), string(big), string(little[2:]), string(big[2:])}
}

// The code really runs, at another address than the file that is decoded was linked for.
func TestWindowsDump(t *testing.T) {
	for bits, base := range map[int]uint64{32: 0x50d70000, 64: 0x7ef6a1230000} {
		t.Run(fmt.Sprint(bits), func(t *testing.T) {
			mode := fmt.Sprint("-m", bits)
			testenv.Header(t, "stdio.h", "libc6-dev-i386", mode)
			asLoaded, dll := testenv.SampleDLL(t, bits, base), testenv.SampleDLL(t, bits, 0x10000000)
			loader := testenv.Compile(t, "gcc", "loader", mode, "-mgeneral-regs-only", "testdata/windows/loader.c")
			steps := strings.Fields(string(testenv.Output(t, loader, asLoaded, fmt.Sprintf("%x", base))))
			file, err := image.Open(asLoaded)
			if err != nil {
				t.Fatal(err)
			}
			packets, ran := filteredTrace(t, file, bits, steps, true)
			log, placed := windowsLog("SAMPLE.DLL", base, innards.Of(file).ImageSize()), fmt.Sprintf("%s@%#x", dll, base)

			dump := folderOf(t, "cpu00_bin.bin", packets, "cpu00_text.log", log, "sample.dll", contentsOf(t, dll),
				"cpu01_bin.bin", string(make([]byte, 128<<10)), "cpu01_text.log", log)
			for _, name := range []string{"", "cpu00_bin.bin", "cpu00_text.log"} {
				wantAddresses(t, ran, filepath.Join(dump, name))
			}
			want := map[string]int{"choose": 21, "abs": 3, "twice": 1, "square": 2, "numbered": 1, "fib": 9 + 5 + 3}
			got := callCounts(t, dump)
			if maps.DeleteFunc(got, func(name string, _ int) bool { return want[name] == 0 }); !maps.Equal(got, want) {
				t.Errorf("calls: %v, want %v", got, want)
			}
			if stacks, _ := outputOf(t, "report", dump, "--format", "folded"); !strings.Contains(stacks, "work;choose;fib;fib ") ||
				!strings.Contains(stacks, "work;numbered ") || strings.Contains(stacks, "abs;choose") {
				t.Errorf("stacks:\n%s", stacks)
			}
			for format, want := range map[string]string{"pprof": "a pprof profile", "perfetto": "for Perfetto", "callgrind": "a callgrind", "folded": "folded stacks"} {
				export := filepath.Join(t.TempDir(), "export")
				outputOf(t, "report", dump, "--format", format, "-o", export)
				wantRefusal(t, want, "decode", export)
			}
			listing := disasmText(t, placed)
			if _, code, _ := strings.Cut(disasmText(t, asLoaded), "\n"); !strings.HasSuffix(listing, code) {
				t.Errorf("the moved file is not listed as the one linked there:\n%s", listing)
			}

			drive := folderOf(t, "WINDOWS/system32/Sample.dll", contentsOf(t, dll))
			for _, text := range resaved(log) {
				wantAddresses(t, ran, folderOf(t, "CPU03_BIN.BIN", packets, "cpu03_text.log", text), "--binaries", drive)
			}
			bare := folderOf(t, "cpu00_bin.bin", packets, "cpu00_text.log", log, "cpu01_bin.bin", packets)
			wantAddresses(t, ran+ran, bare, "--image", placed)
			wantAddresses(t, ran, filepath.Join(bare, "cpu01_bin.bin"), "--binaries", drive)
			if _, stderr := outputOf(t, "decode", bare); !regexp.MustCompile(`(?s)SAMPLE.DLL.*not found.*--binaries`).MatchString(stderr) {
				t.Errorf("without the file: %s", stderr)
			}
			other := folderOf(t, "cpu00_bin.bin", packets, "cpu00_text.log", windowsLog("sample.dll", base, 0x99000))
			if _, stderr := outputOf(t, "decode", other, "--binaries", drive); !strings.Contains(stderr, "another build") {
				t.Errorf("with another size: %s", stderr)
			}

			// libipt loses count of the calls whose returns the filter hides.
			testenv.Header(t, "intel-pt.h", "libipt-dev")
			libipt := testenv.Compile(t, "gcc", "libipt", "../pttest/testdata/libipt.c", "-lipt")
			packets, _ = filteredTrace(t, file, bits, steps, false)
			dump = folderOf(t, "cpu00_bin.bin", packets, "cpu00_text.log", log)
			text := filepath.Join(dump, "text")
			testenv.Output(t, testenv.MinGW(bits, "objcopy"), "-O", "binary", "-j", ".text", asLoaded, text)
			theirs := testenv.Output(t, libipt, "list", filepath.Join(dump, "cpu00_bin.bin"), text, fmt.Sprintf("%x", base+0x1000))
			wantAddresses(t, string(theirs), dump, "--binaries", drive)
		})
	}
}

// The tool ends a buffer at 16 aligned zeros, which may begin inside its last packet.
func TestWindowsDumpCutInsideAPacket(t *testing.T) {
	packets := pttest.Script("psb exec:64 psbend tip_pge:1000 tnt:N tnt:N tnt:N pad pad pad pad pad pad pad pad pad pad pad pad pad tip_pgd:2030")
	if len(bytes.TrimRight(packets, "\x00")) != 48 || len(packets) <= 48 {
		t.Fatalf("the packets are %x", packets)
	}
	dump := folderOf(t, "cpu00_bin.bin", string(packets[:48]), "code", string(pttest.Hex("7402 7402 7402 ffe0")))
	wantAddresses(t, "1000\n1002\n1004\n1006\n", dump, "--image", filepath.Join(dump, "code@0x1000"))
}
