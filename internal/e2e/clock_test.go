//go:build linux && amd64

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backtrail/backtrail/internal/testenv"
)

func TestTimeNamespaces(t *testing.T) {
	unshare := testenv.Tool(t, "unshare")
	if commandOf(unshare, "--time", "--fork", "true").run(t).status != 0 {
		t.Skip("needs the right to make a time namespace")
	}
	program := compile(t, writeFile(t, "timed.c", `
		#include <time.h>
		#include <unistd.h>
		__attribute__((noipa)) void nothing(void) {}
		__attribute__((noipa)) long step(long n) { return n + 1; }
		__attribute__((noipa)) void nap(void) { usleep(50000); step(0); }
		__attribute__((noipa)) void burn(void) { for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 10;) for (volatile int i = 0; i < 99999; i++); }
		int main(int argc, char **argv) {
			for (long i = 0; i < 11000; i++) step(i); // enough to move to uprobes
			nothing(); nap(); burn();
		}`), "-O1", "-fcf-protection=none")
	ahead, behind := []string{unshare, "--time", "--fork", "--monotonic", "1000"}, []string{unshare, "--time", "--fork", "--monotonic", "-10"}
	for name, prefix := range map[string][2][]string{"ours ahead": {ahead}, "ours behind": {behind}, "the program's": {nil, ahead}} {
		t.Run(name, func(t *testing.T) {
			run := func(args ...string) {
				commandOf(slices.Concat(prefix[0], []string{backtrail}, args, []string{"--"}, prefix[1], []string{program})...).succeed(t)
			}
			path, began := filepath.Join(t.TempDir(), "out"), time.Now()
			run("probe", "--json", "-o", path, "step(long) long", "nothing() long")
			lines := slices.Collect(strings.Lines(string(must(os.ReadFile(path))(t))))
			for _, line := range lines {
				var call struct {
					Start    time.Duration `json:"start_ns"`
					Duration time.Duration `json:"duration_ns"`
				}
				if check(t, json.Unmarshal([]byte(line), &call)); call.Start < 0 || call.Duration < 0 || call.Start+call.Duration > time.Since(began) {
					t.Fatalf("a call lies outside the run: %s", line)
				}
			}
			if len(lines) != 11002 {
				t.Errorf("%d calls", len(lines))
			}

			run("record", "-o", path, "--trigger", "nap", "--slower-than", "40ms")
			if fired := triggers(listCalls(t, path)); len(fired) != 1 || fired[0].Took < 40*time.Millisecond || fired[0].Took > time.Since(began) {
				t.Errorf("triggers: %+v", fired)
			}

			run("profile", "-o", path)
			expectMatch(t, commandOf(backtrail, "report", path, "--format", "folded").succeed(t).stdout, "main;burn")
		})
	}
}
