package mapped

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	_ "github.com/backtrail/backtrail/internal/testenv" // keeps the user's debuginfod servers out
)

func TestPerfMapIsFollowed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "perf.map")
	write := func(path, contents string) {
		if err := os.WriteFile(path, []byte(contents), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write(path, "1000 10 stale\n")
	var names mapFile
	names.follow(path, time.Now())
	own := uint32(os.Geteuid())
	owners := [2]uint32{own, own}
	expect := func(why, contents, want string) {
		t.Helper()
		if contents != "" {
			write(path, contents)
		}
		var read []string
		for _, symbol := range names.update(owners) {
			read = append(read, symbol.Name)
		}
		if got := strings.Join(read, ","); got != want {
			t.Errorf("%s: read %q, want %q", why, got, want)
		}
	}
	expect("left by another program", "", "")
	const first = "0x1000 0x10 a b\njunk\n2000 0 empty\nffffffffffffffff 2 wraps\n3000 8 unfin"
	expect("written", first, "a b")
	if last := names.finish(); len(last) != 1 || last[0].Name != "unfin" {
		t.Errorf("the last line gives %v", last)
	}
	expect("appended to", first+"ished\n"+strings.Repeat("x", 2*maxLine)+"\n4000 8 c\n", "unfinished,c")
	expect("rewritten", "5000 8 d\n", "d")

	expect("cut by stdio", strings.Repeat("\n", stdioBlock-10)+"6000 8 cut", "")
	if last := names.finish(); last != nil {
		t.Errorf("the cut line gives %v", last)
	}

	owners = [2]uint32{own + 1, own + 1}
	expect("someone else's", "5000 8 d\n6000 8 e\n", "")
	owners[1] = own
	write(path+".real", "7000 8 f\n")
	if err := errors.Join(os.Remove(path), os.Symlink(path+".real", path)); err != nil {
		t.Fatal(err)
	}
	expect("a link", "", "")
}

func FuzzPerfMap(f *testing.F) {
	f.Add("1000 10 name\n0x2000  0x8 two words\n")
	f.Fuzz(func(t *testing.T, text string) {
		var names mapFile
		for _, symbol := range names.readLines(strings.NewReader(text)) {
			if symbol.End <= symbol.Start || symbol.Name == "" || !strings.Contains(text[:names.offset], symbol.Name) {
				t.Errorf("read %+v", symbol)
			}
		}
	})
}
