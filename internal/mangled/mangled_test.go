package mangled

import (
	"strconv"
	"strings"
	"testing"
)

func TestDemangle(t *testing.T) {
	for _, c := range []struct{ name, full, short string }{
		{"main", "main", "main"},
		{"_Zbroken", "_Zbroken", "_Zbroken"},
		{"_ZN6shapes5twiceIiEET_S1_", "int shapes::twice<int>(int)", "shapes::twice"},
		{"_ZdlPv@plt", "operator delete(void*)@plt", "operator delete@plt"},
		{"_Z4worki.cold", "work(int) [clone .cold]", "work"},
		{"_ZN4demo4work17h0123456789abcdefE", "demo::work", "demo::work"},
		{"_ZN4demo4work17h0123456789abcdefE.llvm.123", "demo::work", "demo::work"},
		{"_RINvCs1234_4demo4workmEB2_", "demo::work::<u32>", "demo::work"},
	} {
		if full, short := Demangle(c.name), ShortName(c.name); full != c.full || short != c.short {
			t.Errorf("%s gives %q and %q, want %q and %q", c.name, full, short, c.full, c.short)
		}
	}
}

func TestDemangleIsBounded(t *testing.T) {
	// Each parameter is a pair of the one before.
	name := "_Z1f1a1pIS_S_E"
	for i := 1; i < 100; i++ {
		previous := "S" + strings.ToUpper(strconv.FormatInt(int64(i), 36)) + "_"
		name += "S0_I" + previous + previous + "E"
	}
	if got := Demangle(name); len(got) > 4200 || !strings.HasPrefix(got, "f(a, p<a, a>") || !strings.HasSuffix(got, "…") {
		t.Errorf("got %d bytes: %.50s", len(got), got)
	}
}

func FuzzDemangle(f *testing.F) {
	for _, name := range []string{
		"_ZN6shapes5twiceIiEET_S1_", "_ZZ4mainENKUliE_clEi", "_ZNSsC1Ev", "_ZTV3Box", "_ZdlPv@plt",
		"_ZN4demo4work17h0123456789abcdefE", "_RINvCs1234_4demo4workmEB2_",
	} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if got := Demangle(name); got != name && len(got) > 4200 {
			t.Fatalf("the result has %d bytes", len(got))
		}
		ShortName(name)
	})
}
