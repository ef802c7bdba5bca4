package profile_test

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

// selfCounts returns the samples in each function whose module matches, as cmd reports them.
func selfCounts(t *testing.T, cmd *exec.Cmd, modules string) map[string]int {
	t.Helper()
	out, _ := finish(t, cmd, 0)
	counts, pattern := map[string]int{}, regexp.MustCompile(modules)
	for line := range strings.Lines(out) {
		var row struct {
			Function, Module string
			Self             int
		}
		check(t, json.Unmarshal([]byte(line), &row))
		if row.Self > 0 && pattern.MatchString(row.Module) {
			counts[row.Function] += row.Self
		}
	}
	return counts
}

func top(t *testing.T, args ...string) *exec.Cmd {
	return command(t, append([]string{"report", "--format", "top", "--json"}, args...)...)
}

// perfCounts is like selfCounts, by perf report.
func perfCounts(t *testing.T, path, modules string) map[string]int {
	t.Helper()
	out := testenv.Output(t, "perf", "report", "-i", path, "--stdio", "-q", "--no-children", "-g", "none", "-t", "\t", "-F", "sample,dso,sym")
	counts, pattern := map[string]int{}, regexp.MustCompile(modules)
	for line := range strings.Lines(string(out)) {
		if fields := strings.Split(line, "\t"); len(fields) == 3 && pattern.MatchString(strings.TrimSpace(fields[1])) {
			count, err := strconv.Atoi(strings.TrimSpace(fields[0]))
			check(t, err)
			counts[strings.TrimSpace(fields[2][len("[.]"):])] += count
		}
	}
	return counts
}

func expectCounts(t *testing.T, what string, got, want map[string]int) {
	t.Helper()
	if len(want) == 0 || !maps.Equal(got, want) {
		t.Errorf("%s: we have %v, and perf has %v", what, got, want)
	}
}

// newHome gives perf and backtrail an empty build-ID cache.
func newHome(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("PERF_BUILDID_DIR", "")
}

func TestPerfsFoldersAndPipes(t *testing.T) {
	work := compile(t, "work", "-fno-plt")
	path := perfRecord(t, "--threads -z", work, "family", work)
	expectCounts(t, "--threads", selfCounts(t, top(t, path), "^work$"), perfCounts(t, path, "^work$"))

	piped := testenv.Output(t, "perf", append(perfArgs(t, "", "-"), work, "signal")...)
	path = newPath(t)
	check(t, os.WriteFile(path, piped, 0o600))
	cmd := top(t, "-")
	cmd.Stdin = strings.NewReader(string(testenv.Output(t, "gzip", "-c", path)))
	expectCounts(t, "a pipe", selfCounts(t, cmd, "^work$"), perfCounts(t, path, "^work$"))
}

func TestPerfsCacheAndArchive(t *testing.T) {
	testenv.Tool(t, "bzip2")
	work, path := compile(t, "work", "-fno-plt"), newPath(t)
	newHome(t)
	testenv.Output(t, "perf", "record", "-q", "-e", "cpu-clock:u", "-F", "999", "-o", path, work, "signal")
	want := perfCounts(t, path, "^work$")
	root := t.TempDir()
	check(t, os.MkdirAll(filepath.Dir(root+work), 0o700))
	check(t, os.Rename(work, root+work))
	expectCounts(t, "the cache", selfCounts(t, top(t, path), "^work$"), want)

	// Packing the system's libraries would only take time.
	check(t, os.RemoveAll(filepath.Join(os.Getenv("HOME"), ".debug", "usr", "lib")))
	archive := path + ".tar.bz2"
	testenv.Output(t, "tar", "cjf", archive, "-C", filepath.Join(os.Getenv("HOME"), ".debug"), ".")
	newHome(t)
	if got := selfCounts(t, top(t, path), "^work$"); got["leaf"] != 0 {
		t.Errorf("without the program: %v", got)
	}
	unpacked := t.TempDir()
	testenv.Output(t, "tar", "xf", archive, "-C", unpacked)
	for _, args := range [][]string{{archive}, {path, "--binaries", archive}, {path, "--binaries", unpacked}, {path, "--symfs", root}} {
		expectCounts(t, strings.Join(args, " "), selfCounts(t, top(t, args...), "^work$"), want)
	}
}

func TestKernelNames(t *testing.T) {
	needEvents(t)
	if list, _ := os.ReadFile("/proc/kallsyms"); os.Geteuid() != 0 || !strings.Contains(string(list), "\nffff") {
		t.Skip("needs the right to sample the kernel")
	}
	path := newPath(t)
	newHome(t)
	testenv.Output(t, "perf", "record", "-q", "-N", "-g", "-e", "cpu-clock:k", "-o", path, "dd", "if=/dev/urandom", "of=/dev/null", "bs=64k", "count=300")
	got, want := selfCounts(t, top(t, path), "kallsyms"), perfCounts(t, path, "kallsyms")
	all, same := 0, 0
	for name, count := range want {
		all, same = all+count, same+min(count, got[name])
	}
	// Versions of perf differ in which alias they show.
	if all == 0 || same < all*8/10 || stacksOf(t, path).count(`syscall.*;.*vfs_read;`) < all/2 {
		t.Errorf("we have %v, and perf has %v", got, want)
	}
}

func TestJITDumpFromNode(t *testing.T) {
	node, dir := testenv.Tool(t, "node"), t.TempDir()
	needEvents(t)
	newHome(t)
	t.Chdir(dir)
	const script = "function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2) }; fib(34)"
	testenv.Output(t, "perf", "record", "-q", "-N", "-k", "mono", "-e", "cpu-clock:u", "-F", "400", "--call-graph", "dwarf,16384", "-o", "raw.data",
		node, "--perf-prof", "-e", script)
	got := selfCounts(t, top(t, "raw.data"), `^jit-\d+\.dump$`)
	if all := stacksOf(t, "raw.data"); all.count(`^_start;.*fib.*;.*fib`) <= all.count(`fib.*;.*fib`)*8/10 {
		t.Errorf("stacks through generated code are not whole: %v", all)
	}
	if len(got) == 0 {
		t.Error("no sample is in the log's code")
	}
	if testenv.Thorough() { // it writes thousands of files
		testenv.Output(t, "perf", "inject", "--jit", "-i", "raw.data", "-o", "injected.data")
		want := perfCounts(t, "injected.data", "^jitted-")
		expectCounts(t, "the log", got, want)
		expectCounts(t, "after perf inject", selfCounts(t, top(t, "injected.data"), "^jitted-"), want)
	}
}
