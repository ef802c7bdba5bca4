//go:build linux && amd64

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

func repeatsIf(hasThreadsOrSignals bool) int {
	if hasThreadsOrSignals {
		return *repeat
	}
	return 1
}

func TestWorkloads(t *testing.T) {
	script, inputs := os.Getenv("BACKTRAIL_WORKLOAD"), t.TempDir()
	if script == "" {
		testenv.Missing(t, "the workload script (set BACKTRAIL_WORKLOAD)")
	}
	commandOf(script, inputs, "make").succeed(t)
	for name, tool := range map[string]string{
		"gzip": "gzip", "sqlite": "sqlite3", "lua": "lua5.4", "python": "python3", "sort": "sort", "xz": "xz", "ls": "ls",
	} {
		t.Run(name, func(t *testing.T) {
			if testenv.Tool(t, tool); name == "sqlite" || name == "python" || name == "sort" {
				testenv.Slow(t)
			}
			commandOf(script, inputs, name).expectAsNative(t, repeatsIf(name == "xz"))
		})
	}
}

func TestBashPipeline(t *testing.T) {
	const script = `set -o pipefail
		trap 'echo trapped' USR1; kill -USR1 $$
		seq 1000 | sort -r | tee >(wc -l >/dev/null) | while read -r n; do ((n % 250)) || echo "$n"; done | tr 0 o
		yes | head -n 1; echo "status $?"
		sleep 60 & kill $!; wait $!; echo "status $?"`
	commandOf(testenv.Tool(t, "bash"), "-c", script).expectAsNative(t, *repeat)
}

func TestGCC(t *testing.T) {
	const script = `gcc -O2 -I "$1" -o "$2" testdata/reload.c -ldl && cat "$2" && rm "$2"`
	testenv.Tool(t, "gcc")
	commandOf("sh", "-c", script, "sh", sharedFixtures, filepath.Join(t.TempDir(), "compiled")).expectAsNative(t, 1)
}

func TestGitLog(t *testing.T) {
	const history = `git init -q . && for n in $(seq 20); do
		seq $n 3 500 >numbers && git add numbers && git -c user.name=A -c user.email=a@example.com commit -q -m "Count from $n"
	done && git gc -q`
	git, dir := testenv.Tool(t, "git"), t.TempDir()
	command{args: []string{"sh", "-c", history}, dir: dir}.succeed(t)
	command{args: []string{git, "log", "--patch", "--stat"}, dir: dir}.expectAsNative(t, 1)
}

func TestNodeHotLoop(t *testing.T) {
	// The change of type throws the optimised code away.
	const script = `
		function step(x, i) { return (x * 31 + i) % 1000003 }
		let x = 1
		for (let i = 0; i < 2e7; i++) x = step(x, i < 1e7 ? i : i + 0.5)
		console.log(x, /(\d+)\.?/.exec("x" + x)[1])`
	commandOf(testenv.Tool(t, "node"), "-e", script).expectAsNative(t, 1)
}

func TestGoStandardLibrary(t *testing.T) {
	for _, pkg := range []string{"sync", "sort", "os/signal"} {
		t.Run(pkg, func(t *testing.T) {
			if pkg == "os/signal" && *repeat == 1 {
				testenv.Slow(t)
			}
			// Some of the tests read their own source, and others write beside it.
			dir, source := t.TempDir(), testenv.Output(t, "go", "list", "-f", "{{.Dir}}", pkg)
			check(t, os.CopyFS(dir, os.DirFS(strings.TrimSpace(string(source)))))
			program := filepath.Join(dir, "test")
			testenv.Output(t, "go", "test", "-c", "-vet=off", "-o", program, pkg)
			command{args: []string{program, "-test.short"}, dir: dir}.expectAsNative(t, repeatsIf(pkg != "sort"))
		})
	}
}
