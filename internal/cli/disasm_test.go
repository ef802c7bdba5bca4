package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

type disasmRow struct {
	Addr, Op, Branch, Target, Text, Bytes, Function string
	Len                                             int
	PerfFlags                                       []string `json:"perf_flags"`
}

func disasmText(t *testing.T, args ...string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	if status := execute(append([]string{"disasm"}, args...), &stdout, &stderr); status != 0 || stderr.Len() > 0 {
		t.Fatalf("disasm %q: status %d: %s", args, status, &stderr)
	}
	return stdout.String()
}

func disasmRows(t *testing.T, args ...string) []disasmRow {
	t.Helper()
	var rows []disasmRow
	for line := range strings.Lines(disasmText(t, append(args, "--json")...)) {
		var row disasmRow
		if err := json.Unmarshal([]byte(line), &row); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		rows = append(rows, row)
	}
	return rows
}

func disasmInput(t *testing.T, name, contents string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(contents), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

// disasmFixture links three functions at 0x1000. A stray opcode lies before the
// second, and the third has an escape code in its name.
func disasmFixture(t *testing.T) string {
	source := disasmInput(t, "fixture.s", `
	.globl _start
	.type _start, @function
_start:	call _Z3addi
	jne _start
	ret
	.size _start, .-_start
	.byte 0xe8
_Z3addi: inc %eax
	jmp "odd`+"\x1b"+`name"+1
"odd`+"\x1b"+`name": nop
	ret
`)
	return testenv.Compile(t, "gcc", "fixture", "-nostdlib", "-static", "-Wl,-Ttext=0x1000,--build-id=none", source)
}

func TestDisasmMatchesObjdump(t *testing.T) {
	source := disasmInput(t, "main.c", "int puts(const char *);\nint main(int n, char **v) { while (n--) puts(v[n]); }\n")
	for _, bits := range []string{"-m64", "-m32"} {
		path := testenv.Compile(t, "gcc", "main", bits, "-O2", source)
		var got, want []string
		for line := range strings.Lines(string(testenv.Output(t, "objdump", "-dz", "--insn-width=15", path))) {
			if columns := strings.Split(line, "\t"); len(columns) == 3 {
				target := ""
				if words := strings.Fields(columns[2]); len(words) == 3 && strings.HasPrefix(words[2], "<") {
					target = "0x" + words[1]
				}
				want = append(want, fmt.Sprintf("0x%s %s %s", strings.Trim(columns[0], " :"), strings.ReplaceAll(columns[1], " ", ""), target))
			}
		}
		for _, row := range disasmRows(t, path) {
			got = append(got, fmt.Sprintf("%s %s %s", row.Addr, row.Bytes, row.Target))
		}
		if len(want) < 50 || !slices.Equal(got, want) {
			t.Errorf("%s: got\n%q\nwant\n%q", bits, got, want)
		}
	}
}

func TestDisasmFlat(t *testing.T) {
	path := disasmInput(t, "a@b", "\xe8\x00\x00\x90\x90\x06\xff\xe0\x0f")
	for flag, want := range map[string]string{
		"--json": "0x7c00 5 call unconditional 0xffffffff90907c05 [branch call];0x7c05 1 invalid none  [];" +
			"0x7c06 2 jmp indirect  [branch];0x7c08 1 truncated none  [];",
		"--bits=16": "0x7c00 3 call unconditional 0x7c03 [branch call];0x7c03 1 other none  [];0x7c04 1 other none  [];" +
			"0x7c05 1 other none  [];0x7c06 2 jmp indirect  [branch];0x7c08 1 truncated none  [];",
	} {
		got := ""
		for _, r := range disasmRows(t, path+"@0x7c00", flag) {
			got += fmt.Sprintf("%s %d %s %s %s %v;", r.Addr, r.Len, r.Op, r.Branch, r.Target, r.PerfFlags)
		}
		if got != want {
			t.Errorf("%s: got\n%s\nwant\n%s", flag, got, want)
		}
	}
	for syntax, want := range map[string]string{"intel": "jmp rax", "att": "jmp *%rax"} {
		if row := disasmRows(t, path, "--syntax", syntax, "--at", "6")[0]; strings.Join(strings.Fields(row.Text), " ") != want {
			t.Errorf("%s: got %q, want %q", syntax, row.Text, want)
		}
	}
}

func TestDisasmAt(t *testing.T) {
	path := disasmFixture(t)
	const add = "0x1009 add(int);0x100b add(int);"
	for _, c := range []struct{ placement, at, want string }{
		{"", "_Z3addi", add}, {"", "add(int)", add}, {"", "add", add}, {"", "0x1009", add}, {"", "100c", add},
		{"", "0x1008", "0x1008 ;"},
		{"", "0x100d", "0x100d odd\x1bname;0x100e odd\x1bname;"},
		{"@0x500000", "0x501009", "0x501009 add(int);0x50100b add(int);"},
	} {
		got := ""
		for _, row := range disasmRows(t, path+c.placement, "--at", c.at) {
			got += row.Addr + " " + row.Function + ";"
		}
		if got != c.want {
			t.Errorf("--at %s: got %q, want %q", c.at, got, c.want)
		}
	}
}

func TestDisasmListing(t *testing.T) {
	path := disasmFixture(t)
	want := path + `: ELF file, 64-bit code Section .text
		_start:
		1000: e804000000 call 0x1009 <add>
		1005: 75f9       jne 0x1000 <_start>
		1007: c3         ret
		1008: e8         (truncated)
		add(int):
		1009: ffc0       inc eax
		100b: eb01       jmp 0x100e <odd\x1bname+0x1>
		odd\x1bname:
		100d: 90         nop
		100e: c3         ret`
	if got := disasmText(t, path); !slices.Equal(strings.Fields(got), strings.Fields(want)) {
		t.Errorf("got\n%s", got)
	}
	if got := disasmText(t, disasmInput(t, "lea", "\x48\x8d\x05\x10\x00\x00\x00")+"@0x100"); !strings.HasSuffix(got, "  # 0x117\n") {
		t.Errorf("the RIP-relative address is not shown:\n%s", got)
	}
	if got := disasmText(t, path, "--at", "0x1006"); !strings.Contains(got, "\n> 1005:") || strings.Count(got, "\n>") != 1 {
		t.Errorf("the address is not marked:\n%s", got)
	}
}

func TestDisasmErrors(t *testing.T) {
	flat := disasmInput(t, "flat", "\x90\xc3")
	arm64 := disasmInput(t, "arm64", "\x7fELF\x02\x01\x01"+strings.Repeat("\x00", 9)+"\x02\x00\xb7"+strings.Repeat("\x00", 45))
	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{nil, 2, "a file is missing"},
		{[]string{flat, "--bits", "0"}, 2, "--bits must be"},
		{[]string{flat, "--syntax", "go"}, 2, "--syntax must be"},
		{[]string{flat + "@4096"}, 2, "must be hex"},
		{[]string{flat + "@0xffffffffffffffff"}, 1, "does not fit"},
		{[]string{flat + "-missing"}, 1, "flat-missing"},
		{[]string{flat, "--at", "main"}, 1, `no function "main"`},
		{[]string{flat, "--at", "0x2"}, 1, "no code at 0x2"},
		{[]string{arm64}, 1, "is an arm64 binary"},
		{[]string{disasmInput(t, "empty", "")}, 1, "is empty"},
		{[]string{t.TempDir()}, 1, "is a directory"},
	} {
		var stdout, stderr bytes.Buffer
		status := execute(append([]string{"disasm"}, c.args...), &stdout, &stderr)
		if status != c.status || !strings.Contains(stderr.String(), c.want) || stdout.Len() > 0 {
			t.Errorf("%q: status %d, output %q, error %q; want %d, %q", c.args, status, &stdout, &stderr, c.status, c.want)
		}
	}
}

type disasmBrokenOutput struct{ err error }

func (w disasmBrokenOutput) Write([]byte) (int, error) { return 0, w.err }

func TestDisasmWriteErrors(t *testing.T) {
	path := disasmInput(t, "flat", strings.Repeat("\x90", 10000))
	for err, want := range map[error]int{syscall.EPIPE: 0, syscall.ENOSPC: 1} {
		var stderr bytes.Buffer
		if status := execute([]string{"disasm", path}, disasmBrokenOutput{err}, &stderr); status != want || (stderr.Len() == 0) != (want == 0) {
			t.Errorf("%v: status %d, error %q", err, status, &stderr)
		}
	}
}
