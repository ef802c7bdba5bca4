package text

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestPrintable(t *testing.T) {
	for in, want := range map[string]string{
		"":                     "",
		`größe "a\b" 関数`:       `größe "a\b" 関数`,
		"a\nb\t\x00\x7f":       `a\nb\t\x00\x7f`,
		"\x1b[2Jx":             `\x1b[2Jx`,
		"\xffé\xc3":            `\xffé\xc3`,
		"\u009b1m\u202eabc":    `\u009b1m\u202eabc`,
		"replacement \ufffd !": "replacement \ufffd !",
	} {
		if got := Printable(in); got != want {
			t.Errorf("Printable(%q) = %q, want %q", in, got, want)
		}
	}
	if n := testing.AllocsPerRun(10, func() { Printable("std::größe<int>") }); n != 0 {
		t.Errorf("clean text costs %v allocations", n)
	}
}

func TestAnyStringStaysText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := rapid.String().Draw(t, "text") + string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))
		quoted := AppendJSONString([]byte(" "), s)
		var got string
		if err := json.Unmarshal(quoted, &got); err != nil || got != string([]rune(s)) {
			t.Fatalf("%q became %s: %v", s, quoted, err)
		}
		for _, out := range []string{string(quoted), Printable(s)} {
			if !utf8.ValidString(out) || strings.ContainsFunc(out, unicode.IsControl) {
				t.Fatalf("%q became %q", s, out)
			}
		}
	})
}

func TestHex(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := rapid.Uint64().Draw(t, "v")
		if got, want := string(AppendJSONAddr(AppendHex([]byte("x"), v), v)), fmt.Sprintf(`x%x"%#x"`, v, v); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	})
}

func TestCount(t *testing.T) {
	for n, want := range map[uint64]string{
		0: "0", 999: "999", 1000: "1,000", 123456: "123,456", 1234567: "1,234,567", math.MaxUint64: "18,446,744,073,709,551,615",
	} {
		if got := Count(n); got != want {
			t.Errorf("Count(%d) = %s, want %s", n, got, want)
		}
	}
}

func TestCutOffset(t *testing.T) {
	for s, want := range map[string]string{
		"libstdc++.so.6+0x1A": "libstdc++.so.6 1a", "g+++0X0": "g++ 0",
		"+0x1": "", "0x1": "", "a+1": "", "a+0x": "", "a+0x0x1": "", "a+0x10000000000000000": "", "": "",
	} {
		if name, offset, ok := CutOffset(s); ok != (want != "") || ok && fmt.Sprintf("%s %x", name, offset) != want {
			t.Errorf("%q: got %q, %#x, %v", s, name, offset, ok)
		}
	}
}
