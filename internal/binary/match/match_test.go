package match

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/image"
)

// fileWith has a function of 16 bytes for each name, from 0x1000 on.
func fileWith(path string, names ...string) *image.File {
	var symbols []image.Symbol
	for i, name := range names {
		symbols = append(symbols, image.Symbol{Start: 0x1000 + 16*uint64(i), End: 0x1010 + 16*uint64(i), Name: name})
	}
	return image.Outline(path, nil, image.Layout{Segments: []image.Segment{{Addr: 0x1000, Size: 0x1000, Exec: true}}}, symbols)
}

func find(t *testing.T, function string, file *image.File) []Code {
	t.Helper()
	p, err := Parse(function)
	if err != nil {
		t.Fatal(err)
	}
	found, err := p.FindIn(file)
	if err != nil {
		t.Fatal(err)
	}
	return found
}

// In each case's file, the symbols before the bar fit and those after it don't.
var names = map[string]string{
	"f":                              "f f.constprop.0 f.isra.0.cold f.part.1.constprop.2 f.lto_priv.0 f.llvm.12 f.__uniq.34.llvm.5 f.0 | ff f.avx2 f@plt g.f _ZN1a1fEv",
	"f.part.0":                       "f.part.0 | f f.part.1",
	"f@plt":                          "f@plt | f",
	"f@@LIB_1.2":                     "f | g",
	"f*":                             "f f.isra.0 fg | f@plt g",
	"g":                              "_ZN1a1gEv _ZN1a1b1gEi _ZN1a1gEv.isra.0 | _ZN1a2ggEv _ZThn16_N1a1gEv _ZN1a1gEv@plt _ZNSt1x1gEv",
	"x::g":                           "_ZNSt1x1gEv | _ZN2xx1gEv",
	"::b::g":                         "| _ZN1a1b1gEi",
	"b::g":                           "_ZN1b1gEi | _ZN1a1b1gEi",
	"a::g(void)":                     "_ZN1a1gEv | _ZN1a1gEi _ZNK1a1gEv",
	"a::g()":                         "_ZNK1a1gEv | _ZN1a1gEi",
	"a::g.cold":                      "_ZN1a1gEv.cold | _ZN1a1gEv",
	"a::~a":                          "_ZN1aD0Ev _ZN1aD2Ev | _ZN1aC2Ev",
	"a::operator<":                   "_ZNK1altERKS_ | _ZN1alsIiEEiT_",
	"operator<<":                     "_ZN1alsIiEEiT_ | _ZNK1altERKS_",
	"operator delete":                "_ZdlPv | _ZdaPv",
	"int a::t<int>(int)":             "_ZN1a1tIiEET_S1_ | _ZN1a1tIdEET_S1_",
	"a::label(int)":                  "_ZN1a5labelB5cxx11Ei | _ZN1a5labelB5cxx11El",
	"std::list::size":                "_ZNKSt7__cxx114listIiSaIiEE4sizeEv |",
	"fmt::vformat":                   "_ZN3fmt2v97vformatEi | _ZN3fmt6detail7vformatEi",
	"api::get":                       "_ZN3api3getEv | _ZN3api2v23getEv",
	"steady_clock::now":              "_ZNSt6chrono3_V212steady_clock3nowEv |",
	"std::chrono::steady_clock::now": "_ZNSt6chrono3_V212steady_clock3nowEv |",
	"sum(std::vector<int>&)":         "_Z3sumRSt6vectorIiSaIiEE | _Z3sumRSt6vectorIlSaIlEE",
	"Box<T>::get":                    "_ZN3BoxIiE3getEv _ZN3BoxIcE3getEv | _ZN3Box3getEv",
	"app::tw<T>":                     "_ZN3app2twI1TEEvv | _ZN3app2twIiEEvv",
	"main.(*L[K, V]).Push":           "main.(*L[go.shape.int,go.shape.int]).Push | main.(*M[go.shape.int]).Push",
	"demo::work":                     "_ZN4demo4work17h0123456789abcdefE.llvm.123 _RINvCs1234_4demo4workmEB2_ | _RNCNvCs1234_4demo4work0B3_",
	"demo::work::<u32>":              "_RINvCs1234_4demo4workmEB2_ | _RINvCs1234_4demo4workhEB2_",
	"shop::Cart::cost":               "_ZN4shop4Cart4cost17h0123456789abcdefE | _ZN43_$LT$shop..Cart$u20$as$u20$shop..Priced$GT$4cost17h0123456789abcdefE",
	"main.Sum":                       "main.Sum[go.shape.int] main.Sum[int] main.Sum[...] | main.Sum[go.shape.int].func1 main.Summer a/main.Sum",
	"http.Get":                       "net/http.Get | net/xhttp.Get net/http.(*Client).Get",
	"main.T.Run":                     "main.T.Run | main.(*T).Run main.T.Run-fm",
	"main.(*T).Run":                  "main.(*T).Run | main.T.Run",
	"main.f.func1":                   "main.f.func1 | main.f.func1.1",
	"main.asm":                       "main.asm.abi0 |",
	"main":                           "main.main | runtime.main",
}

func TestNames(t *testing.T) {
	for function, symbols := range names {
		fit, others, _ := strings.Cut(symbols, "|")
		var got []string
		for _, c := range find(t, function, fileWith("prog", strings.Fields(fit+others)...)) {
			got = append(got, c.Name)
		}
		if !slices.Equal(got, strings.Fields(fit)) {
			t.Errorf("%s finds %q, want %s", function, got, fit)
		}
	}
}

func TestSharedCodeIsToldFromAliases(t *testing.T) {
	for names, shared := range map[[2]string]bool{
		{"credit", "refund"}: true, {"_credit", "_refund"}: true, {"_PyList_Clear", "_PySet_Clear"}: true, {"credit", "_refund"}: true,
		{"open", "_open"}: false, {"_exit", "_Exit"}: false, {"find", "_lib_find"}: false, {"malloc", "__libc_alloc"}: false,
	} {
		file := image.Outline("prog", nil, image.Layout{Segments: []image.Segment{{Addr: 0x1000, Size: 0x1000, Exec: true}}},
			[]image.Symbol{{Start: 0x1000, End: 0x1010, Name: names[0]}, {Start: 0x1000, End: 0x1010, Name: names[1]}})
		for i, name := range names {
			p, _ := Parse(name)
			doubts := strings.Join(p.Doubts(file, find(t, name, file)[0]), "")
			if strings.Contains(doubts, "shares its code with "+names[1-i]) != shared {
				t.Errorf("%s beside %s: %q", name, names[1-i], doubts)
			}
		}
	}
}

func TestOffsets(t *testing.T) {
	file := fileWith("/lib/libx++.so.6.1", "f.cold", "f")
	for function, want := range map[string][]uint64{
		"libx++.so.6.1+0x1004": {0x1004}, "libx+++0x1004": {0x1004}, "/lib/libx*+0x1004": {0x1004}, "lib+0x1004": nil,
		"f+0x4": {0x1014}, "f.cold+0x4": {0x1004}, "f+0x10": nil,
	} {
		var got []uint64
		for _, c := range find(t, function, file) {
			got = append(got, c.Start)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s is at %#x, want %#x", function, got, want)
		}
	}

	p, _ := Parse("app+0x1000")
	inProgram, _ := p.FindIn(fileWith("/bin/app"))
	if inPlugin, _ := p.FindIn(fileWith("/lib/app.so")); len(inProgram) != 1 || len(inPlugin) != 0 {
		t.Errorf("app+0x1000 is %v in app and %v in app.so", inProgram, inPlugin)
	}
}

func TestModules(t *testing.T) {
	dir := t.TempDir()
	path, link := filepath.Join(dir, "libc.so.6"), filepath.Join(dir, "link")
	if err := os.WriteFile(path, nil, 0o600); err != nil || os.Symlink(path, link) != nil {
		t.Skip("no links here")
	}
	for name, want := range map[string]bool{"libc.so.6": true, "libc.so": true, "libc": true, "lib?.*": true, path: true, link: true, "lib": false, "libc.s": false} {
		if Module(name, image.NewModule(path, nil, nil)) != want {
			t.Errorf("%s: want %v", name, want)
		}
	}
}

func FuzzMatch(f *testing.F) {
	for function, symbols := range names {
		f.Add(function, strings.Fields(symbols)[0])
	}
	f.Fuzz(func(t *testing.T, function, symbol string) {
		Stage(symbol)
		SourceName(symbol)
		if p, err := Parse(function); err == nil {
			file := fileWith("prog", symbol, function)
			found, _ := p.FindIn(file)
			for _, c := range found {
				p.Doubts(file, c)
			}
			if len(found) == 0 && p.Module == "" && !p.versioned {
				t.Errorf("%q does not find itself", function)
			}
		}
	})
}
