package x86

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

func writeTemp(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "code")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// TestAgainstZydis lets Zydis choose which random cells are valid, so an
// instruction that the table lacks fails the test, as does one it invents.
func TestAgainstZydis(t *testing.T) {
	testenv.Header(t, "Zydis/Zydis.h", "libzydis-dev")
	zydis := testenv.Compile(t, "gcc", "zydis", "-O2", "testdata/zydis.c", "-lZydis")
	perMode := 340_000
	if testing.Short() {
		perMode /= 10
	}
	for _, mode := range modes {
		t.Run(fmt.Sprint(mode), func(t *testing.T) {
			t.Parallel()
			g, diffs := newGenerator(1, mode), differences{}
			cells := g.everyRow(40, map[*row]bool{})
			valid, byEncoding := 0, map[Encoding]int{}
			for valid < perMode {
				for len(cells) < perMode {
					cells = append(cells, g.next())
				}
				data := make([]byte, 0, len(cells)*cellSize)
				for _, cell := range cells {
					data = append(data, cell[:]...)
				}
				out := testenv.Output(t, zydis, fmt.Sprint(mode), writeTemp(t, data))
				lines := strings.Split(strings.TrimSpace(string(out)), "\n")
				if len(lines) != len(cells) {
					t.Fatalf("Zydis answered %d of %d cells", len(lines), len(cells))
				}
				for k, line := range lines {
					inst := compareWithZydis(diffs, data[k*cellSize:], uint64(k*cellSize), mode, line)
					if line != "0" {
						valid++
						byEncoding[inst.Encoding]++
					}
				}
				cells = cells[:0]
			}
			diffs.report(t)
			t.Logf("%d valid: %d legacy, %d VEX, %d XOP, %d EVEX", valid,
				byEncoding[Legacy], byEncoding[VEX], byEncoding[XOP], byEncoding[EVEX])
		})
	}
}

func compareWithZydis(diffs differences, code []byte, addr uint64, mode Mode, line string) (inst Inst) {
	err, cell := Decode(code, mode, &inst), code[:cellSize]
	length, rest, valid := strings.Cut(line, " ")
	name, target, _ := strings.Cut(rest, " ")
	switch {
	case !valid && err != nil:
	case !valid:
		if !isRecent(&inst) && !lenientlyAccepted(&inst) && !zydisWronglyRejects(&inst) {
			diffs.add("Zydis rejects "+plainMnemonic(&inst), "% x: %s", inst.Bytes(), inst.Text(addr, Intel))
		}
	case err != nil && name == "ptwrite": // Intel's manual forbids a 66 prefix, which Zydis allows
	case name == "bndmov" && inst.AddrSize == 4 && inst.isRIPRelative(): // MPX ignored a 67 prefix
	case err != nil:
		diffs.add("we reject "+name, "% x", cell)
	case length != strconv.Itoa(int(inst.Len)) || target != targetText(&inst, addr):
		diffs.add("length or target of "+name, "% x: got %d %s, want %s", cell, inst.Len, targetText(&inst, addr), line)
	case !sameAsZydis(&inst, name):
		diffs.add(name+" is named "+plainMnemonic(&inst), "% x", inst.Bytes())
	}
	return inst
}

func targetText(inst *Inst, addr uint64) string {
	if target, ok := inst.Target(addr); ok {
		return "branch " + strconv.FormatUint(target, 16)
	}
	if target, ok := inst.RIPTarget(addr); ok {
		return "rip " + strconv.FormatUint(target, 16)
	}
	return ""
}

// plainMnemonic is the mnemonic with no predicate folded in.
func plainMnemonic(inst *Inst) string {
	plain := *inst
	if inst.row().predicates != nil {
		plain.Imm = -1
	}
	return plain.Mnemonic()
}

var zydisConditions = map[string]string{
	"ae": "nb", "e": "z", "ne": "nz", "a": "nbe", "ge": "nl", "g": "nle",
}

// zydisSpellings lists the other names that Zydis gives our mnemonics. Some are
// its own spellings, and some are what the encoding meant before it was assigned.
var zydisSpellings = map[string]string{
	"movabs": "mov", "retf": "ret", "iret": "iretd iretq", "sysexitq": "sysexit", "sysretq": "sysret",
	"pusha": "pushad", "popa": "popad", "pushf": "pushfd pushfq", "popf": "popfd popfq",
	"pcmpestriq": "pcmpestri", "pcmpestrmq": "pcmpestrm", "vpcmpestriq": "vpcmpestri", "vpcmpestrmq": "vpcmpestrm",
	"fneni": "feni8087_nop", "fndisi": "fdisi8087_nop", "fnsetpm": "fsetpm287_nop",
	"pfrcpit1": "pfcpit1", "pfrsqrt": "pfsqrt", "xcryptecb": "xcrypt_ecb", "xcryptcbc": "xcrypt_cbc",
	"xcryptctr": "xcrypt_ctr", "xcryptcfb": "xcrypt_cfb", "xcryptofb": "xcrypt_ofb",

	"prefetchit0": "nop", "prefetchit1": "nop", "prefetchrst2": "nop",
	"rmpquery": "rdpru", "rmpread": "rdpru", "vmgexit": "vmmcall", "wbnoinvd": "wbinvd",
}

func sameAsZydis(inst *Inst, name string) bool {
	ours := plainMnemonic(inst)
	if stem, conditional := strings.CutSuffix(inst.row().names[0], "*"); conditional && name != ours {
		return name == stem+zydisConditions[strings.TrimPrefix(ours, stem)]
	}
	if ours == "xchg" && inst.Opcode == 0x90 && inst.RM() == 0 { // 66 90
		ours = "nop"
	}
	return name == ours || inst.isString() && name[:len(name)-1] == ours ||
		strings.Contains(" "+zydisSpellings[ours]+" ", " "+name+" ")
}

// zydisWronglyRejects reports whether inst sets W outside 64-bit mode in a
// conversion from or to a general register. Intel's manual says it is ignored.
func zydisWronglyRejects(inst *Inst) bool {
	name := inst.Mnemonic()
	return inst.Mode != Mode64 && inst.Ext&ExtW != 0 && inst.Encoding == EVEX &&
		(strings.Contains(name, "si2s") || strings.HasSuffix(name, "si"))
}
