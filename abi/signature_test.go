package abi_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/guest"
	"github.com/backtrail/backtrail/internal/testenv"
)

var signatures = map[string]string{
	"open(str, int) int":             "open [str int] [int]",
	"  f ( pointer,double )float ":   "f [ptr double] [float]",
	"main":                           "main [] []",
	"f(void) void":                   "f [] []",
	"f() ptr":                        "f [] [ptr]",
	"f(int) int @regparm(2)":         "f [int] [int] regparm2",
	"memcpy@GLIBC_2.14(ptr)":         "memcpy@GLIBC_2.14 [ptr] []",
	"libstdc++.so.6+0x1a2B(ptr) s64": "libstdc++.so.6+0x1a2B [ptr] [s64] libstdc++.so.6 1a2b",
	"/a b/prog+0x0":                  "/a b/prog+0x0 [] [] /a b/prog 0",
	"/opt/x (old)/prog+0x10":         "/opt/x (old)/prog+0x10 [] [] /opt/x (old)/prog 10",
	"str*(str) ulong":                "str* [str] [ulong] glob",
	"main.(*T).Get":                  "main.(*T).Get [] []",
	"net/http.(*Client).Do(ptr, ptr) (ptr, ptr)":     "net/http.(*Client).Do [ptr ptr] [ptr ptr]",
	"main.(*T).*(ptr)":                               "main.(*T).* [ptr] [] glob",
	"main.Max[go.shape.*uint8](ptr)":                 "main.Max[go.shape.*uint8] [ptr] []",
	"ns::f(int, char const*)(int, str) int":          "ns::f(int, char const*) [int str] [int]",
	"ns::f(char const*)":                             "ns::f(char const*) [] []",
	"T::get(int) const":                              "T::get(int) const [] []",
	"T::get() const(ptr) int":                        "T::get() const [ptr] [int]",
	"(anonymous namespace)::f":                       "(anonymous namespace)::f [] []",
	"f(int)::{lambda()#1}::operator()(ptr) int":      "f(int)::{lambda()#1}::operator() [ptr] [int]",
	"T::operator()":                                  "T::operator() [] []",
	"T::operator() (ptr)":                            "T::operator() [ptr] []",
	"T::operator*(ptr) ptr":                          "T::operator* [ptr] [ptr]",
	"T::operator+(ptr)":                              "T::operator+ [ptr] []",
	"T::operator int":                                "T::operator int [] []",
	"operator new[](ulong) ptr":                      "operator new[] [ulong] [ptr]",
	"std::vector<char*>::push_back(ptr)":             "std::vector<char*>::push_back [ptr] []",
	"std::function<void (int)>::~function(ptr) void": "std::function<void (int)>::~function [ptr] []",
}

func describe(s *abi.Signature) string {
	out := fmt.Sprintf("%s %v %v", s.Function, s.Args, s.Results)
	if s.Module != "" {
		out += fmt.Sprintf(" %s %x", s.Module, s.Offset)
	}
	if s.IsGlob() {
		out += " glob"
	}
	if s.Convention != abi.Native {
		out += " " + s.Convention.String()
	}
	return out
}

func TestParseSignature(t *testing.T) {
	for text, want := range signatures {
		if s, err := abi.ParseSignature(text); err != nil {
			t.Error(err)
		} else if got := describe(s); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestSignatureErrors(t *testing.T) {
	for text, want := range map[string]string{
		"":                         "function is missing",
		"(int) int":                "function is missing",
		"f(int":                    "parentheses",
		"f)int(":                   "parentheses",
		"f(int,)":                  "type is missing",
		"f(integer)":               `unknown type "integer": the types are int uint`,
		"f(int) char":              `result: unknown type "char"`,
		"f(int) *int":              `result: unknown type "*int"`,
		"f(int) std::string":       `result: unknown type "std::string"`,
		"f(int) int, int":          "parentheses",
		"f(char const*)":           "C++",
		"malloc ptr":               `"malloc() ptr"`,
		"int f(int)":               "after",
		"f(int) @pascal":           `unknown calling convention "pascal"`,
		"0x1234(int)":              "needs its module",
		"+0x1234":                  "needs its module",
		"libc.so.6+1234":           "hex digits",
		"libc.so.6+0xfoo":          "hex digits",
		"prog+0x10000000000000000": "hex digits",
		"f[z-a]":                   "glob",
	} {
		if _, err := abi.ParseSignature(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestMatch(t *testing.T) {
	for _, c := range []struct{ pattern, yes, no string }{
		{"str*", "strlen", "_strlen"},
		{"str[cn]?y", "strcpy", "strlpy"},
		{"f[!0-9]", "fa", "f1"},
		{"*.Do", "net/http.(*Client).Do", "net/http.xDo"},
		{"main.(*T).*", "main.(*T).Get", "main.(*BigT).Get"},
		{"main.(*).Get", "main.(*T).Get", "main.T.Get"},
		{"main.(*Big*).Get", "main.(*BigT).Get", "main.(*T).Get"},
		{"main.(*List[go.shape.int]).*", "main.(*List[go.shape.int]).Push", "main.(*Listg).Push"},
		{"vector<*>::size", "vector<char*>::size", "vector::size"},
		{"vector<char*>::*", "vector<char*>::size", "vector<char**>::size"},
		{"*::operator*", "T::operator*", "T::operator+"},
		{"*::operator<<*", "T::operator<<=", "T::operator<="},
		{"ns::f(*)", "ns::f(int, char*)", "ns::ff(int)"},
		{"operator new*", "operator new[]", "operator delete"},
		{"größe*", "größer", "gross"},
		{`a\*`, "a*", "ab"},
	} {
		if s := must(abi.ParseSignature(c.pattern + "(ptr)")); !s.Match(c.yes) || s.Match(c.no) {
			t.Errorf("%s: %v for %s, and %v for %s", c.pattern, s.Match(c.yes), c.yes, s.Match(c.no), c.no)
		}
	}
}

func FuzzSignature(f *testing.F) {
	for text := range signatures {
		f.Add(text)
	}
	f.Add("0 @ @")
	f.Fuzz(func(t *testing.T, text string) {
		s, err := abi.ParseSignature(text)
		if err != nil {
			return
		}
		if again, err := abi.ParseSignature(s.String()); err != nil || describe(again) != describe(s) {
			t.Errorf("%q prints as %q, which parses as %v, %v", text, s, again, err)
		}
	})
}

// A name copied from a symbol table must mean that function, and no other.
func TestRealNames(t *testing.T) {
	testenv.LinuxAMD64(t)
	library := testenv.File(t, "/usr/lib/x86_64-linux-gnu/libstdc++.so.6")
	goProgram := guest.Program{Name: "gofmt", Go: "cmd/gofmt"}.Path(t, abi.AMD64)
	for _, args := range [][]string{{"-D", library}, {goProgram}} {
		names := 0
		for line := range strings.Lines(string(testenv.Output(t, "nm", append(args, "-C", "--defined-only")...))) {
			if !strings.ContainsAny(line[17:18], "TtW") {
				continue
			}
			name, _, _ := strings.Cut(strings.TrimSpace(line[19:]), "@")
			if s, err := abi.ParseSignature(name + "(ptr) int"); err != nil {
				t.Error(err)
			} else if got := describe(s); got != name+" [ptr] [int]" || !s.Match(name) {
				t.Errorf("%s parses as %s", name, got)
			}
			names++
		}
		if names < 1000 {
			t.Errorf("nm %s gave %d functions", args, names)
		}
	}
}
