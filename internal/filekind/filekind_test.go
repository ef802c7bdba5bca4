package filekind

import (
	"strings"
	"testing"
)

func FuzzGuess(f *testing.F) {
	for _, s := range signatures {
		f.Add([]byte(strings.Repeat("\x00", s.offset) + s.magic))
	}
	for _, seed := range []string{"", "\x7fELF", "MZ" + strings.Repeat("\xff", 100), "\x0a\x02ab\x0a\x01c\x0a", "a;b 1\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, head []byte) {
		sure, isSure := Of(head)
		kind, ok := Guess(head)
		if isSure && kind != sure || ok && (kind.What == "" || strings.Contains(kind.Instead("a", "b").Error(), "\n")) {
			t.Fatalf("%+v, but surely %+v", kind, sure)
		}
	})
}
