package kallsyms

import (
	"slices"
	"testing"

	"github.com/backtrail/backtrail/image"
)

const (
	symbols = "ffffffff81000040 t late\nffffffff81000000 T _text\nffffffff81000000 T first\r\nffffffff81000020 D data\n" +
		"0000000000000000 T hidden\nnonsense\nffffffffc0001010 t inside\t[kvm_intel]\nffffffff81000100 T beyond\n"
	modules = "b 8192 0 - Live 0xffffffffc0009000 (O)\nkvm_intel 4096 1 b, Live 0xffffffffc0001000\nhidden 1 0 - Live 0x0000000000000000\n"
)

func TestParse(t *testing.T) {
	table := Parse(symbols)
	want := []image.Symbol{{End: 0x40, Name: "first"}, {End: 0x40, Name: "_text"}, {Start: 0x40, End: 0x100, Name: "late"}}
	if got := table.Functions("", table.Addr("_text"), 0x100); !slices.Equal(got, want) {
		t.Errorf("the kernel has %v", got)
	}
	list := ParseModules(modules)
	if !slices.Equal(list, []Module{{"[kvm_intel]", 0xffffffffc0001000, 4096}, {"[b]", 0xffffffffc0009000, 8192}}) {
		t.Fatalf("the modules are %v", list)
	}
	if got := table.Functions(list[0].Name, list[0].Addr, list[0].Size); !slices.Equal(got, []image.Symbol{{Start: 0x10, End: 4096, Name: "inside"}}) {
		t.Errorf("the module has %v", got)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(symbols, modules)
	f.Fuzz(func(t *testing.T, symbols, modules string) {
		table := Parse(symbols)
		for _, m := range append(ParseModules(modules), Module{"", table.Addr("_text"), 1 << 20}) {
			for _, s := range table.Functions(m.Name, m.Addr, m.Size) {
				if s.Start >= s.End || s.End > m.Size {
					t.Errorf("%+v is outside %+v", s, m)
				}
			}
		}
	})
}
