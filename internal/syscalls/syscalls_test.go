package syscalls

import (
	"os"
	"regexp"
	"strconv"
	"testing"

	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/x86"
)

func TestNamesAreTheKernels(t *testing.T) {
	testenv.LinuxAMD64(t)
	for header, is32Bit := range map[string]bool{"unistd_64.h": false, "unistd_32.h": true} {
		text, _ := os.ReadFile(testenv.File(t, "/usr/include/x86_64-linux-gnu/asm/"+header, "/usr/include/asm/"+header))
		known := 0
		for _, m := range regexp.MustCompile(`__NR_(\w+) (\d+)`).FindAllStringSubmatch(string(text), -1) {
			number, _ := strconv.ParseInt(m[2], 10, 32)
			if name := (Call{int32(number), is32Bit}).LinuxName(); name == m[1] {
				known++
			} else if name != "" { // the header may be newer
				t.Errorf("%s: %d is %s, not %s", header, number, m[1], name)
			}
		}
		if known < 330 {
			t.Errorf("%s: %d names", header, known)
		}
	}
}

func TestOnlyAConstantIsANumber(t *testing.T) {
	for _, c := range []struct {
		name, code string
		want       int32
	}{
		{"mov eax, 39; mov edi, 1", "b827000000 bf01000000", 39},
		{"mov rax, 15", "48c7c00f000000", 15},
		{"xor eax, eax", "31c0", 0},
		{"mov r8d, 202; mov eax, r8d", "41b8ca000000 4489c0", 202},
		{"mov edi, 102; movsxd rax, edi; mov edi, 1", "bf66000000 4863c7 bf01000000", 102},
		{"mov eax, 1; inc eax", "b801000000 ffc0", -1},
		{"mov eax, 1; mov al, 2", "b801000000 b002", -1},
		{"mov eax, 1; mov ax, 2", "b801000000 66b80200", -1},
		{"mov eax, 1; mov eax, [rdi]", "b801000000 8b07", -1},
		{"mov eax, 1; xor eax, ecx", "b801000000 31c8", -1},
		{"mov eax, 1; cpuid", "b801000000 0fa2", -1},
		{"mov eax, 1; cmovne eax, ecx", "b801000000 0f45c1", -1},
		{"mov eax, edi", "89f8", -1},
	} {
		var code []x86.Inst
		for rest := pttest.Hex(c.code); len(rest) > 0; rest = rest[code[len(code)-1].Len:] {
			code = append(code, x86.Inst{})
			if err := x86.Decode(rest, x86.Mode64, &code[len(code)-1]); err != nil {
				t.Fatal(c.name, err)
			}
		}
		if got, _ := traceBack(code, new(uint8)); got != c.want {
			t.Errorf("%s: %d, want %d", c.name, got, c.want)
		}
	}
}
