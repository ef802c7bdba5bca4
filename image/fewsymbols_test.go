package image

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

func TestSymbolsAtAgreesWithTheWholeTable(t *testing.T) {
	source := filepath.Join(t.TempDir(), "main.c")
	if err := os.WriteFile(source, []byte("int main(void) { return 0; }"), 0o600); err != nil {
		t.Fatal(err)
	}
	static := testenv.Compile(t, "gcc", "static", "-static", source)
	for _, path := range []string{static, testenv.File(t, "/lib/x86_64-linux-gnu/libc.so.6")} {
		file, err := Open(path)
		if err != nil {
			t.Fatal(err)
		}
		random, all := rand.New(rand.NewPCG(1, 2)), file.Symbols().All()
		addrs, named := make([]uint64, 2000), 0
		for i := range addrs {
			s := all[random.IntN(len(all))]
			addrs[i] = s.Start + random.Uint64N(s.End-s.Start+1)
		}
		for i, got := range file.SymbolsAt(addrs...) {
			if got.Name == "" {
				continue
			}
			named++
			if want, _ := file.Symbols().At(addrs[i]); got.Name != want.Name || got.Start != want.Start {
				t.Errorf("%s: %#x is in %v, want %v", path, addrs[i], got, want)
			}
		}
		if path == static && named < len(addrs)*3/4 {
			t.Errorf("named only %d addresses", named)
		}
	}
}
