package x86

import (
	"bytes"
	"debug/elf"
	"encoding/hex"
	"flag"
	"fmt"
	"iter"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

var newObjdump = flag.String("objdump", "", "an objdump that knows APX and AVX10.2, to compare random encodings with")

var syntaxNames = map[Syntax]string{Intel: "intel", ATT: "att"}

// A listed instruction is a line of objdump's output.
type listed struct {
	addr uint64
	code []byte
	text string
}

// objdump disassembles raw code placed at addr.
func objdump(t *testing.T, tool string, code []byte, addr uint64, mode Mode, syntax Syntax) iter.Seq[listed] {
	machine := map[Mode]string{Mode16: "i8086", Mode32: "i386", Mode64: "i386:x86-64"}[mode]
	out := testenv.Output(t, tool, "-D", "-z", "-b", "binary", "-m", machine, "-M", "intel64,"+syntaxNames[syntax],
		"--insn-width=15", fmt.Sprintf("--adjust-vma=%#x", addr), writeTemp(t, code))
	return func(yield func(listed) bool) {
		for line := range strings.Lines(string(out)) {
			addrText, rest, _ := strings.Cut(line, ":\t")
			codeText, text, ok := strings.Cut(rest, "\t")
			if !ok {
				continue
			}
			addr, errAddr := strconv.ParseUint(strings.TrimSpace(addrText), 16, 64)
			code, errCode := hex.DecodeString(strings.ReplaceAll(codeText, " ", ""))
			if errAddr != nil || errCode != nil {
				t.Fatalf("can't parse objdump's %q", line)
			}
			if !yield(listed{addr, code, text}) {
				return
			}
		}
	}
}

// objdump's habits: it shows a SIB byte with no index, idle prefixes and branch
// hints, and prints a negative distance from RIP unsigned.
var (
	noIndex       = regexp.MustCompile(`\+[re]iz\*\d|,%[re]iz,\d`)
	negativeRIP   = regexp.MustCompile(`ip\+0xffffffff[0-9a-f]{8}`)
	onlyNoIndex   = regexp.MustCompile(`(\w\w:)?\[[re]iz\*\d([-+]0x\w+)\]|(-?0x\w+)\(,%[re]iz,\d\)`)
	hintTaken     = regexp.MustCompile(`^(\w+),pt`)
	hintNotTaken  = regexp.MustCompile(`^(\w+),pn`)
	idlePrefix    = regexp.MustCompile(`^(data(16|32)|addr(16|32)|rex(\.\w+)?|\{(e?vex|rex2)\}|\{rex2|0x\w+\})$`)
	shiftByOneATT = regexp.MustCompile(`\b((?:sh[lr]|sar|r[oc][lr])[bwlq]?) \$1,`)
)

var respeller = strings.NewReplacer("OWORD", "XMMWORD", ", ", ",", "(8087 only)", "", "(287 only)", "")

// Newer objdump leaves out the implied segments of string instructions.
var impliedSegments = strings.NewReplacer("%ds:", "", "%es:", "", "ds:", "", "es:", "")

// respell removes from objdump's text what we leave out on purpose.
func respell(text string) string {
	text, _, _ = strings.Cut(text, "#")
	words := strings.Fields(text)
	last := len(words) - 1
	text = strings.Join(append(slices.DeleteFunc(words[:last:last], idlePrefix.MatchString), words[last]), " ")
	text = hintTaken.ReplaceAllString(hintNotTaken.ReplaceAllString(text, "cs $1"), "ds $1")
	text = noIndex.ReplaceAllString(text, "")
	text = negativeRIP.ReplaceAllStringFunc(text, func(s string) string {
		n, _ := strconv.ParseUint(s[5:], 16, 64)
		return fmt.Sprintf("ip-%#x", -n)
	})
	return respeller.Replace(text)
}

func sameText(ours, theirs string) bool {
	if ours == strings.Join(strings.Fields(theirs), " ") {
		return true
	}
	theirs = respell(theirs)
	// Older objdump's AT&T syntax omits a shift count of 1.
	return ours == theirs || shiftByOneATT.ReplaceAllString(ours, "$1 ") == theirs ||
		strings.Contains(ours, "s:") && impliedSegments.Replace(ours) == theirs
}

// TestLibrariesAgainstObjdump compares lengths and whole texts, and with those
// the mnemonics and branch targets.
func TestLibrariesAgainstObjdump(t *testing.T) {
	testenv.LinuxAMD64(t)
	for _, paths := range [][]string{
		{"/usr/lib/x86_64-linux-gnu/libc.so.6", "/usr/lib64/libc.so.6"},
		{"/usr/lib/x86_64-linux-gnu/libm.so.6", "/usr/lib64/libm.so.6"},
		{"/usr/lib/x86_64-linux-gnu/libstdc++.so.6", "/usr/lib64/libstdc++.so.6"},
		{"/usr/lib32/libc.so.6", "/usr/lib/i386-linux-gnu/libc.so.6"},
	} {
		for syntax, name := range syntaxNames {
			t.Run(filepath.Base(filepath.Dir(paths[0]))+"/"+filepath.Base(paths[0])+"/"+name, func(t *testing.T) {
				t.Parallel()
				compareLibrary(t, testenv.File(t, paths...), syntax)
			})
		}
	}
}

func compareLibrary(t *testing.T, path string, syntax Syntax) {
	file, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	section, mode := file.Section(".text"), Mode64
	if file.Class == elf.ELFCLASS32 {
		mode = Mode32
	}
	code, err := section.Data()
	if err != nil {
		t.Fatal(err)
	}
	diffs, count, covered := differences{}, 0, 0
	for want := range objdump(t, "objdump", code, section.Addr, mode, syntax) {
		count, covered = count+1, covered+len(want.code)
		if want.code[0] == 0x9b && len(want.code) > 1 {
			// objdump joins fwait to the next instruction; the processor doesn't.
			want = listed{want.addr + 1, want.code[1:], strings.Replace(want.text, "f", "fn", 1)}
		}
		var inst Inst
		if err := Decode(code[want.addr-section.Addr:], mode, &inst); err != nil || int(inst.Len) != len(want.code) {
			diffs.add("length of "+strings.Fields(want.text)[0], "% x: got %d, %v", want.code, inst.Len, err)
		} else if got := inst.Text(want.addr, syntax); !sameText(got, want.text) {
			diffs.add("text of "+inst.Mnemonic(), "% x: got %q, want %q", want.code, got, respell(want.text))
		}
	}
	diffs.report(t)
	if covered != len(code) {
		t.Errorf("objdump listed %d of %d bytes", covered, len(code))
	}
	t.Logf("%d instructions", count)
}

// TestRowsAgainstObjdump compares the text of random examples of every row.
func TestRowsAgainstObjdump(t *testing.T) {
	testenv.LinuxAMD64(t)
	tool := "objdump"
	if *newObjdump != "" {
		tool = *newObjdump
	}
	// Whatever objdump makes of a cell, this one long nop brings it back in step.
	padding := append(bytes.Repeat([]byte{0x66}, 12), 0x90)
	for _, mode := range modes {
		var code []byte
		insts := map[uint64]Inst{}
		for _, cell := range newGenerator(2, mode).everyRow(12, map[*row]bool{}) {
			var inst Inst
			if Decode(cell[:], mode, &inst) == nil && canonical(&inst) && !objdumpDiffers(&inst) {
				insts[uint64(len(code))] = inst
				code = append(append(code, inst.Bytes()...), padding...)
			}
		}
		for syntax, name := range syntaxNames {
			t.Run(fmt.Sprintf("%d/%s", mode, name), func(t *testing.T) {
				diffs, count := differences{}, 0
				for want := range objdump(t, tool, code, 0, mode, syntax) {
					inst, ok := insts[want.addr]
					if !ok || onlyNoIndex.MatchString(want.text) {
						continue
					}
					count++
					if got := inst.Text(want.addr, syntax); int(inst.Len) != len(want.code) || !sameText(got, want.text) {
						diffs.add(inst.row().names[0], "%x: got %q, want %q", inst.Bytes(), got, respell(want.text))
					}
				}
				diffs.report(t)
				t.Logf("%d instructions", count)
			})
		}
	}
}

// objdumpsOwnWay matches the rows that some objdump prints differently: with
// implied operands, other suffixes or register widths, or not at all.
var objdumpsOwnWay = wholeWords(`arpl lkgs lldt ltr verr verw [ls][gi]dt sysexit sysret fwait [ms]fence
	monitorx? mwaitx? rmpread rmpupdate salc montmul2? sm[234] xmodexp xrng2 xsha.* xcrypt.* xstore vcmp\?bf16`)

func objdumpDiffers(inst *Inst) bool {
	if *newObjdump == "" && isRecent(inst) {
		return true
	}
	name, register := inst.row().names[0], inst.ModRM >= 0xc0
	switch name {
	case "fcom", "fcomp", "fxch", "fstp", "fstpnce": // undocumented aliases
		return register && inst.Opcode != 0xd8 && (name != "fxch" || inst.Opcode != 0xd9) && (name != "fstp" || inst.Opcode != 0xdd)
	case "nop":
		return inst.Map == 1 && inst.Opcode != 0x1f
	case "vcvtdq2pd", "vcvtudq2pd", "vcvtsi2sd", "vcvtusi2sd": // exact conversions ignore the rounding mode
		return register && inst.Vector.Broadcast && inst.OpSize != 8
	case "vmovss", "vmovsd": // objdump widens the destination by L, which is ignored
		return inst.Vector.L != 0
	case "pclmul?dq", "vpclmul?dq": // objdump misnames these immediates
		return inst.Imm == 2 || inst.Imm == 3
	case "xchg", "punpckldq": // objdump misreads these after REX2
		return inst.Prefixes&PrefixREX2 != 0
	case "bndldx", "bndstx", "bndmov", "bndmk", "bndcl", "bndcu", "bndcn": // MPX ignored a 67 prefix
		if inst.Prefixes&PrefixAddrSize != 0 {
			return true
		}
	case "movsxd":
		return inst.OpSize == 2
	case "call", "jmp", "loop", "loope", "loopne": // other suffixes
		return inst.Prefixes&(PrefixOpSize|PrefixAddrSize) != 0
	}
	return objdumpsOwnWay.MatchString(name) || lenientlyAccepted(inst)
}

// canonical leaves out idle prefixes and bits, and the 16-bit addresses that
// objdump prints signed or unwrapped. The comparison with Zydis has them all.
func canonical(inst *Inst) bool {
	r := inst.row()
	has := func(p Prefixes) bool { return inst.Prefixes&p != 0 }
	uses := func(match func(o operand) bool) bool { return slices.ContainsFunc(r.operands, match) }
	mandatory := r.flags&flagMandatory != 0
	sized := r.flags&flagOddSize != 0 || len(r.names) == 3 ||
		uses(func(o operand) bool { return o.size == sizeV || o.size == sizeZ || o.size == sizeStack })
	m, inMemory := inst.Memory()
	switch {
	case inst.PrefixLen > 1,
		has(PrefixRep|PrefixRepNE) && !mandatory && !inst.isString(),
		has(PrefixOpSize) && !mandatory && (!sized || inst.OpSize == 8),
		inst.Ext&ExtB4 != 0 && uses(func(o operand) bool { return o.class == classVector && o.field >= fieldRegisterRM }),
		inst.Ext&(ExtB|ExtX|ExtB4) != 0 && uses(func(o operand) bool { return o.class == classMask && o.field >= fieldRegisterRM }),
		inst.Ext&ExtW != 0 && uses(func(o operand) bool { return o.size == sizePointer }), // objdump follows AMD
		(inst.isString() || inst.is(0, 0xd7)) && inst.Mode == Mode64 && inst.Segment != 0 && inst.Segment < 0x64,
		inMemory && inst.AddrSize == 2 && m.Base == NoRegister,
		inst.OpSize == 2 && inst.Rel != 0:
		return false
	}
	return true
}
