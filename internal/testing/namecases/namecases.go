// Package namecases holds the names that every command which takes FUNC is tested with.
package namecases

import (
	"debug/elf"
	"embed"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

// Case is a FUNC, and what it means in its program.
type Case struct {
	Func  string
	Calls int
	// Symbols is a regular expression for the symbols of the code that calls of it can
	// enter. It is "" if that is in a library.
	Symbols string
	// Shares is a function that every count must name, since it has the same code.
	Shares string
}

// Program is a fixture with its cases.
type Program struct {
	Name, source string
	compiler     []string
	Cases        []Case
}

var rust = []Case{
	{"shop::Cart::fill", 3, "4Cart4fill", ""},
	{"Cart::fill", 3, "4Cart4fill", ""},
	{"shop::Cart::empty", 1, "shop.*5empty", ""},
	{"shop::Bag::glance", 2, "6glance", ""},
	{"shop::Cart::cost", 3, "Cart.*4cost", ""},
	{"<Cart as Priced>::cost", 3, "Cart.*4cost", ""},
	{"shop::Priced::cost", 4, "4cost", ""},
	{"shop::Cart::f*", 3, "4Cart4fill", ""},
}

// Programs is the table.
var Programs = []Program{
	{"c", "names.c", []string{"gcc", "-O3", "-fno-ipa-sra", "-ffunction-sections", "-fuse-ld=gold", "-Wl,--icf=all"}, []Case{
		{"scale", 13, `^scale(\.constprop\.0)?$`, ""},
		{"scale.constprop.0", 10, `^scale\.`, ""},
		{"walk", 5, "^walk", ""},
		{"climb", 6, "^climb", ""},
		{"cl?mb", 6, "^climb", ""},
		{"promoted", 1, "^promoted", ""},
		{"private", 1, "^private", ""},
		{"guard", 4, "^guard$", ""},
		{"guard+0x0", 4, "^guard$", ""},
		{"watch", 4, "^watch$", ""},
		{"sum", 4, "^sum_", ""},
		{"scan", 4, "^scan_", ""},
		{"credit", 3, "^credit$", "refund"},
		{"cred?t", 3, "^credit$", "refund"},
		{"refund", 3, "^refund$", "credit"},
		{"reserve", 2, "^reserve$", ""},
		{"__lib_reserve", 2, "^reserve$", ""},
		{"book", 2, "^reserve$", ""},
	}},
	{"c++", "names.cc", []string{"g++", "-O2"}, []Case{
		{"analyse", 3, "3app7analyse", ""},
		{"app::analyse", 3, "3app7analyse", ""},
		{"app::analyse(const char *)", 1, "7analyseEPKc", ""},
		{"_ZN3app7analyseEi", 2, "7analyseEi", ""},
		{"check", 1, "^_Z5check", ""},
		{"open", 1, "", ""},
		{"app::label(const std::string&)", 1, `5label[^.]*$`, ""},
		{"app::hidden", 1, "6hidden", ""},
		{"twice", 3, "5twice", ""},
		{"app::twice<int>", 2, "5twiceIi", ""},
		{"Box::get", 2, "3Box.*3get", ""},
		{"app::Box<long>::get() const", 1, "3BoxIl.*3get", ""},
		{"Box::operator()", 2, "3BoxIiEcl", ""},
	}},
	{"rust-legacy", "shop.rs", []string{"rustc", "-O"}, rust},
	{"rust-v0", "shop.rs", []string{"rustc", "-O", "-Csymbol-mangling-version=v0"}, rust},
	{"go", "names.go", []string{"go", "build"}, []Case{
		{"main.Total", 3, `^main\.Total\[`, ""},
		{"Total", 3, `^main\.Total\[`, ""},
		{"main.Total[float64]", 1, `^main\.Total\[.*float64`, ""},
		{"main.(*Pile).Stow", 2, `^main\..*Stow$`, ""},
		{"Pile.Stow", 2, `^main\..*Stow$`, ""},
	}},
}

//go:embed testdata
var sources embed.FS

// Build returns the path of the program.
func (p Program) Build(t *testing.T) string {
	t.Helper()
	testenv.LinuxAMD64(t)
	if slices.Contains(p.compiler, "-fuse-ld=gold") {
		testenv.Tool(t, "ld.gold")
	}
	dir := t.TempDir()
	source, program := filepath.Join(dir, p.source), filepath.Join(dir, "program")
	text, _ := sources.ReadFile("testdata/" + p.source) // it is embedded
	if err := os.WriteFile(source, text, 0o600); err != nil {
		t.Fatal(err)
	}
	testenv.Output(t, p.compiler[0], slices.Concat(p.compiler[1:], []string{"-o", program, source})...)
	return program
}

// Code returns the case's functions in a built program, by address.
func (c Case) Code(t *testing.T, program string) map[uint64]elf.Symbol {
	t.Helper()
	file, err := elf.Open(program)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	symbols, _ := file.Symbols()
	code, wanted := map[uint64]elf.Symbol{}, regexp.MustCompile(c.Symbols)
	for _, s := range symbols {
		if elf.ST_TYPE(s.Info) == elf.STT_FUNC && wanted.MatchString(s.Name) {
			code[s.Value] = s
		}
	}
	if len(code) == 0 {
		t.Fatalf("no symbol fits %s", c.Symbols)
	}
	return code
}
