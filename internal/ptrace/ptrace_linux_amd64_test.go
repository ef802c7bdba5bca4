package ptrace

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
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

func TestFollowsAProgramAndLeavesOtherChildren(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	sh := testenv.Tool(t, "sh")
	other := exec.Command(sh, "-c", ":")
	if err := other.Start(); err != nil {
		t.Fatal(err)
	}
	tracer, err := Start(sh, []string{"sh", "-c", `(exit 1); exec "$0" -c 'exit 5'`, sh}, [3]*os.File{os.Stdin, os.Stdout, os.Stderr})
	if err != nil {
		t.Fatal(err)
	}
	seen := map[StopKind]int{}
	for stop := (Stop{Thread: Thread(tracer.PID()), Kind: Paused}); err == nil; stop, err = tracer.Wait(true) {
		if seen[stop.Kind]++; stop.Kind == Gone {
			continue
		}
		if err := stop.Thread.Continue(); err != nil {
			t.Error(err)
		}
	}
	if !errors.Is(err, io.EOF) || seen[Clone] != 1 || seen[Exec] != 1 || seen[Gone] != 2 {
		t.Errorf("stops %v, then %v", seen, err)
	}
	if status, err := tracer.ExitStatus(); err != nil || status.ExitStatus() != 5 {
		t.Errorf("status %#x, %v", status, err)
	}
	if err := other.Wait(); err != nil {
		t.Errorf("the other child: %v", err)
	}
}
