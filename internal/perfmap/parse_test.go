package perfmap

import "testing"

func FuzzParse(f *testing.F) {
	f.Add("1000 20 first one\n0x2000 0x1 second\r\nnonsense\nffffffffffffffff 2 wraps")
	f.Fuzz(func(t *testing.T, text string) {
		for _, s := range Parse(text) {
			if s.End <= s.Start || s.Name == "" {
				t.Errorf("got %+v", s)
			}
		}
	})
}
