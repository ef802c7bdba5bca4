package perfmap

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
	names := Follow(os.Getpid(), path, time.Now())
	expect := func(why, contents, want string) {
		t.Helper()
		if contents != "" {
			write(path, contents)
		}
		var read []string
		for _, symbol := range names.Update() {
			read = append(read, symbol.Name)
		}
		if got := strings.Join(read, ","); got != want {
			t.Errorf("%s: read %q, want %q", why, got, want)
		}
	}
	expect("left by another program", "", "")
	const first = "0x1000 0x10 a b\njunk\n2000 0 empty\nffffffffffffffff 2 wraps\n3000 8 unfin"
	expect("written", first, "a b")
	expect("appended to", first+"ished\n"+strings.Repeat("x", 2*maxLine)+"\n4000 8 c\n", "unfinished,c")
	expect("rewritten", "5000 8 d\n", "d")

	names.owner, names.pid = names.owner+1, 0
	expect("someone else's", "5000 8 d\n6000 8 e\n", "")
	names.owner--
	write(path+".real", "7000 8 f\n")
	if err := errors.Join(os.Remove(path), os.Symlink(path+".real", path)); err != nil {
		t.Fatal(err)
	}
	expect("a link", "", "")
}

func FuzzPerfMap(f *testing.F) {
	f.Add("1000 10 name\n0x2000  0x8 two words\n")
	f.Fuzz(func(t *testing.T, text string) {
		var names File
		for _, symbol := range names.readLines(strings.NewReader(text)) {
			if symbol.End <= symbol.Start || symbol.Name == "" || !strings.Contains(text[:names.offset], symbol.Name) {
				t.Errorf("read %+v", symbol)
			}
		}
	})
}
