package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/remark"
	"github.com/backtrail/backtrail/internal/testenv"
)

// rewrite returns a changed copy of a recording.
func rewrite(t *testing.T, path string, change func([]byte) []byte) string {
	data, err := os.ReadFile(path)
	if path = filepath.Join(t.TempDir(), "changed"); err == nil {
		err = os.WriteFile(path, change(data), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// withoutRounds turns the remarks that give rounds into PAD packets.
func withoutRounds(data []byte) []byte {
	for rest := data; len(rest) >= 2*remark.PacketSize; rest = rest[1:] {
		if bytes.HasPrefix(rest, []byte(remark.Prefix)) && rest[remark.PacketSize-2] == 1 && rest[remark.PacketSize-1] == byte(remark.Rounds)<<4 {
			clear(rest[:2*remark.PacketSize])
		}
	}
	return data
}

func TestGate(t *testing.T) {
	program := testenv.Compile(t, "gcc", "gate", "-O1", "-static", "testdata/gate.c")
	record := func(t *testing.T, status int, steps string, flags ...string) string {
		path := filepath.Join(t.TempDir(), "gate.data")
		args := append([]string{"record", "--engine", "soft", "-o", path}, flags...)
		exits(t, status, append(append(args, "--", program), strings.Fields(steps)...)...)
		return path
	}
	passes := func(t *testing.T, a, b string, flags ...string) string {
		t.Helper()
		out, _ := exits(t, 0, append([]string{"diff", a, b, "--fail-over", "2%"}, flags...)...)
		return out
	}
	fails := func(t *testing.T, a, b, reason string, flags ...string) string {
		t.Helper()
		out, stderr := exits(t, 1, append([]string{"diff", a, b, "--fail-over", "2%"}, flags...)...)
		mustSay(t, stderr, reason)
		return out
	}

	t.Run("rounds", func(t *testing.T) {
		base, inside, outside := record(t, 0, "i001 o001"), record(t, 0, "i064 o001"), record(t, 0, "i001 o064")
		out := fails(t, base, inside, `more instructions and rounds of rep than A \(\+64,\d+\).* fill grew most, by 64,512`)
		mustSay(t, out, "rounds of rep, which weigh one instruction each", `^ +\+64,512 +2,048 +66,560 +fill `)
		passes(t, inside, base)
		mustSay(t, fails(t, base, inside, "fill grew most", "--function", "inside", "--json"), `"function":"fill".*"rounds_a":1024,"rounds_b":65536`)
		mustSay(t, passes(t, base, outside, "--function", "inside"), "^no difference$")
		fails(t, base, outside, "fill grew most", "--function", "fill")
		fails(t, record(t, 0, "m016"), record(t, 0, "m512"), "grew most")
		fails(t, record(t, 0, "i999 s1"), record(t, 0, "i999 s2"), "more instructions than A.* spin grew most")

		old := rewrite(t, inside, withoutRounds)
		mustSay(t, passes(t, old, inside), "A was recorded without the rounds")
		fails(t, record(t, 0, "s1"), rewrite(t, record(t, 0, "i001 s9"), withoutRounds), "spin grew most")
	})

	whole := record(t, 0, "s100 c0 t")
	t.Run("status", func(t *testing.T) {
		failed := record(t, 3, "x3")
		passes(t, whole, record(t, 0, "s1"))
		passes(t, failed, failed)
		mustSay(t, fails(t, whole, failed, "B exited with status 3 and A exited with status 0"), "^note: A exited with status 0, and B exited with status 3")
		fails(t, record(t, 3, "s9 x3"), record(t, 0, "s1"), "B exited with status 0 and A exited with status 3")
		fails(t, whole, record(t, 137, "k9"), "B was killed by SIGKILL")
		fails(t, whole, record(t, 3, "x3", "--engine", "step"), "B exited with status 3")
	})
	t.Run("children", func(t *testing.T) {
		failed, daemon := record(t, 0, "c2"), record(t, 0, "d")
		fails(t, whole, failed, "more child processes failed in run B .* status 2")
		passes(t, failed, failed)
		fails(t, whole, daemon, "B left more processes running")
		passes(t, daemon, daemon)
	})
	t.Run("parts of a run", func(t *testing.T) {
		last, brief := record(t, 0, "s300", "--last", "16K"), record(t, 0, "w900 s999", "--duration", "100ms")
		fails(t, whole, last, "B lacks part of its run.* gap")
		fails(t, last, record(t, 0, "s300"), "over the limit.* A lacks part of its run")
		passes(t, whole, record(t, 0, "s1", "--last", "1M"))
		fails(t, brief, brief, "B lacks part of its run.* ran on unrecorded")
		fails(t, whole, rewrite(t, whole, func(data []byte) []byte { return data[:len(data)*9/10] }), "B lacks part of its run")
	})
	t.Run("a name that B lacks", func(t *testing.T) {
		fails(t, whole, record(t, 0, "t"), "spin ran in A but not in B", "--function", "spin", "--function", "other")
	})
}
