package ptrace

import (
	"slices"
	"testing"
)

func TestParseCodeMappings(t *testing.T) {
	got, err := ParseMappings(`00400000-00401000 r--p 00000000 fe:01 12   /bin/a
00401000-00402000 r-xp 00001000 fe:01 12                   /my  files/a (deleted)
7f00000000-7f00001000 rwxs 00000000 00:00 0 
`, true)
	want := []Mapping{
		{0x401000, 0x402000, 0x1000, "r-xp", 0xfe, 1, 12, "/my  files/a (deleted)"},
		{Start: 0x7f00000000, End: 0x7f00001000, Perms: "rwxs"},
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := ParseMappings("nonsense\n", true); err == nil {
		t.Error("nonsense was accepted")
	}
}

func TestResumePC(t *testing.T) {
	const restart, none = 1<<64 - 512, 1<<64 - 1
	for _, c := range []struct {
		regs Regs
		want uint64
	}{
		{Regs{Rip: 10, Cs: 0x33, Rax: restart}, 8},
		{Regs{Rip: 10, Cs: 0x33, Rax: restart, Orig_rax: none}, 10},
		{Regs{Rip: 10, Cs: 0x33, Rax: 1<<32 - 512}, 10},
		{Regs{Rip: 10, Cs: 0x23, Rax: 1<<32 - 512}, 8},
	} {
		if got := c.regs.ResumePC(); got != c.want {
			t.Errorf("%+v resumes at %d, want %d", c.regs, got, c.want)
		}
	}
}
