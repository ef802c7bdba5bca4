package image_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/mangled"
	"github.com/backtrail/backtrail/internal/testenv"
)

func TestNestedSymbolsAndAliases(t *testing.T) {
	symbols := image.NewSymbols([]image.Symbol{sym(20, 30, "inner"), sym(10, 50, "outer"), sym(10, 50, "alias"), sym(60, 60, "empty")})
	if got, want := symbols.All(), []image.Symbol{sym(10, 20, "outer"), sym(20, 30, "inner"), sym(30, 50, "outer")}; !slices.Equal(got, want) {
		t.Errorf("All() = %v, want %v", got, want)
	}
	for _, want := range []image.Symbol{sym(10, 50, "outer"), sym(10, 50, "alias"), sym(60, 60, "empty")} {
		if got := symbols.Lookup(want.Name); !slices.Equal(got, []image.Symbol{want}) {
			t.Errorf("Lookup(%q) = %v, want %v", want.Name, got, want)
		}
	}
}

func TestAtFindsTheInnermostSymbol(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		var list []image.Symbol
		for i, start := range rapid.SliceOfDistinct(rapid.Uint64Max(40), rapid.ID).Draw(rt, "starts") {
			list = append(list, image.Symbol{Start: start, End: rapid.Uint64Max(50).Draw(rt, "end"), Name: strconv.Itoa(i)})
		}
		symbols := image.NewSymbols(list)
		checkOrder(t, symbols)
		for addr := range uint64(52) {
			var want image.Symbol
			for _, s := range list {
				if s.Start <= addr && addr < s.End && s.Start >= want.Start {
					want = s
				}
			}
			if got, ok := symbols.At(addr); got.Name != want.Name || ok != (want.Name != "") {
				rt.Fatalf("At(%d) = %v, %v, want %v", addr, got, ok, want)
			}
		}
	})
}

func TestCxxNames(t *testing.T) {
	t.Parallel()
	f := openFile(t, testenv.Compile(t, "g++", "names", "testdata/names.cc"))
	var names []string
	for _, s := range f.Symbols().All() {
		for _, name := range []string{s.Name, mangled.Demangle(s.Name), mangled.ShortName(s.Name)} {
			if !slices.Contains(f.Symbols().Lookup(name), s) {
				t.Errorf("Lookup(%q) misses %s", name, s.Name)
			}
		}
		if strings.HasPrefix(s.Name, "_ZN6shapes") || strings.HasPrefix(s.Name, "_ZNK6shapes") || strings.HasPrefix(s.Name, "_ZZ4main") {
			names = append(names, s.Name)
		}
	}
	if len(names) < 8 {
		t.Fatalf("found only %q", names)
	}
	for i, want := range strings.Split(strings.TrimSpace(string(testenv.Output(t, "c++filt", names...))), "\n") {
		if got := mangled.Demangle(names[i]); got != want {
			t.Errorf("Demangle(%s) = %q, want %q", names[i], got, want)
		}
	}
	if got := f.Symbols().Lookup("shapes::Box::area"); len(got) != 2 {
		t.Errorf("overloads = %v, want two", got)
	}
}

func sym(start, end uint64, name string) image.Symbol {
	return image.Symbol{Start: start, End: end, Name: name}
}
