package profile_test

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/backtrail/backtrail/internal/calltree"
	"github.com/backtrail/backtrail/internal/profile"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/trace"
)

func perfArgs(t *testing.T, flags, output string) []string {
	t.Setenv("PERF_BUILDID_DIR", t.TempDir()) // where perf script finds a vDSO that has a build ID
	return append(strings.Fields("record -q -e cpu-clock:u -F 999 "+flags), "-o", output, "--")
}

func perfRecord(t *testing.T, flags string, command ...string) string {
	t.Helper()
	path := newPath(t)
	testenv.Output(t, "perf", append(perfArgs(t, flags, path), command...)...)
	return path
}

// A place is an offset in a file.
type place struct {
	path   string
	offset uint64
}

type sampleKey struct {
	tid  int32
	time uint64
}

// perfStacks returns what perf script makes of a file, and which stacks are whole.
func perfStacks(t *testing.T, path string) (all map[sampleKey][]place, whole map[sampleKey]bool) {
	all, whole = map[sampleKey][]place{}, map[sampleKey]bool{}
	var key sampleKey
	var previous string
	for line := range strings.Lines(string(testenv.Output(t, "perf", "script", "-i", path, "--ns", "--no-inline", "-F", "tid,time,ip,sym,dso"))) {
		var seconds uint64
		if fields := strings.Fields(line); strings.HasPrefix(line, "\t") {
			offset, err := strconv.ParseUint(fields[0], 16, 64)
			check(t, err)
			all[key] = append(all[key], place{strings.Trim(fields[len(fields)-1], "()"), offset})
			// A stripped program does not name its _start.
			whole[key] = strings.Contains(fields[1], "clone") || strings.Contains(previous, "__libc_start_main")
			previous = line
		} else if n, _ := fmt.Sscanf(line, "%d %d.%d:", &key.tid, &seconds, &key.time); n == 3 {
			key.time += seconds * 1e9
		}
	}
	return all, whole
}

// compareWithPerf returns how many stacks it has compared.
func compareWithPerf(t *testing.T, path string, onlyWhole bool) (compared int) {
	t.Helper()
	theirs, whole := perfStacks(t, path)
	doubted := 0 // right, but not proven, as where the vDSO's own tables are wrong
	opened, err := trace.Open(path, trace.Options{Profiles: true})
	check(t, err)
	defer opened.Close()
	check(t, profile.ReadStacks(opened.Profile, func(sample *perfdata.Sample, stack *calltree.Sample) {
		key := sampleKey{sample.TID, sample.Time}
		if onlyWhole && !whole[key] {
			return
		}
		compared++
		// perf prints some return addresses as they are, and others less one.
		same := slices.EqualFunc(stack.Sites, theirs[key], func(ours calltree.Site, p place) bool {
			m := ours.Mapping
			return m != nil && m.Module.Path == p.path && (p.offset+1-(ours.Addr-m.Start+m.Offset) <= 2 || p.offset+1-ours.Addr <= 2)
		})
		if onlyWhole && stack.Reason != "" {
			doubted++
		}
		if !same && !t.Failed() {
			t.Errorf("at %v we have %#v (%s), and perf has %#v", key, stack.Sites, stack.Reason, theirs[key])
		}
	}))
	t.Logf("compared %d of %d stacks", compared, len(theirs))
	if compared < 20 || doubted > 1+compared/20 {
		t.Errorf("too few, or too many (%d) not called complete", doubted)
	}
	return compared
}

func TestPerfReadsOurProfiles(t *testing.T) {
	work := compile(t, "work")
	for _, args := range [][]string{{"family", work}, {"signal"}, {"time"}} {
		path := profileOf(t, append([]string{work}, args...)...)
		if compared, all := compareWithPerf(t, path, false), stacksOf(t, path); compared != all.count("") {
			t.Errorf("%d samples, but the report has %d", compared, all.count(""))
		}
	}
	out, err := exec.Command(testenv.Tool(t, "perf"), "report", "--stdio", "--no-children", "-g", "none", "-q", "-i", profileOf(t, work, "chain")).CombinedOutput()
	if first, _, _ := strings.Cut(string(out), "\n"); err != nil || !strings.HasSuffix(strings.TrimSpace(first), "[.] leaf") {
		t.Errorf("perf report: %v\n%s", err, out)
	}
}

func TestUnwindsAsPerfDoes(t *testing.T) {
	work := compile(t, "work")
	compareWithPerf(t, perfRecord(t, "--call-graph dwarf", work, "family", work), true)
	compareWithPerf(t, perfRecord(t, "--call-graph dwarf", work, "time"), true)
	compareWithPerf(t, perfRecord(t, "--call-graph dwarf -z", work, "time"), true) // the vDSO, with no build ID
	compareWithPerf(t, perfRecord(t, "--call-graph dwarf -z", work, "signal"), true)
	compareWithPerf(t, perfRecord(t, "--call-graph dwarf", work, "plugins", plugin(t, "first"), plugin(t, "second")), true)
}

func TestWorkloads(t *testing.T) {
	needEvents(t)
	script, dir := os.Getenv("BACKTRAIL_WORKLOAD"), t.TempDir()
	if script == "" {
		t.Skip("needs the workload script (set BACKTRAIL_WORKLOAD)")
	}
	testenv.Output(t, script, dir, "make")
	for _, name := range []string{"sqlite", "lua"} {
		path := newPath(t)
		testenv.Output(t, script, append([]string{dir, name}, command(t, "profile", "-o", path, "--").Args...)...)
		const early = 5 // on a busy machine, samples come before the stack's untouched pages are mapped
		if all := stacksOf(t, path); all.count(`^\[incomplete\]`) > early+all.count("")/100 {
			t.Errorf("%s: %d of %d stacks are incomplete", name, all.count(`^\[incomplete\]`), all.count(""))
		}
		testenv.Output(t, script, append([]string{dir, name, testenv.Tool(t, "perf")}, perfArgs(t, "--call-graph dwarf,32768", path)...)...)
		compareWithPerf(t, path, true)
	}
}

func TestReportsPerfsOtherProfiles(t *testing.T) {
	work, framed := compile(t, "work"), compile(t, "framed", "-fno-omit-frame-pointer")
	for _, c := range []struct{ flags, program, mode, stack, message string }{
		{"", work, "chain", `^leaf$`, "no stack was sampled"},
		{"-g", framed, "chain", `main;outer;middle;leaf$`, "frame pointers"},
		{"--call-graph dwarf", work, "chain", fromStart + `outer;middle;leaf$`, "stacks complete"},
		{"--call-graph dwarf,1024", work, "deep", `^\[incomplete\];(descend;)+left_leaf$`, "not in the saved memory"},
		{"-e task-clock:u", work, "chain", `^leaf$`, "samples of task-clock:u are left out"},
	} {
		path := perfRecord(t, c.flags, c.program, c.mode)
		stacksOf(t, path).expect(t, `leaf$`, c.stack)
		if out, errs := backtrail(t, "report", path); !strings.Contains(out+errs, c.message) {
			t.Errorf("perf record %s gives\n%s%s", c.flags, out, errs)
		}
	}

	stripped := compile(t, "stripped", "-s")
	if all := stacksOf(t, perfRecord(t, "--call-graph dwarf", stripped, "chain")); slices.Max(slices.Collect(maps.Values(all))) < all.count("")*8/10 {
		t.Errorf("a stripped function's samples are spread: %v", all)
	}

	path := perfRecord(t, "--call-graph dwarf --no-buildid-cache", work, "chain")
	check(t, os.Remove(work))
	if out, errs := backtrail(t, "report", path); !strings.Contains(errs, "not found") || !strings.Contains(out, "is missing") {
		t.Errorf("without the binary:\n%s%s", out, errs)
	}
}

func TestPerfsBinaryWithoutABuildIDMustBeOlder(t *testing.T) {
	program := compile(t, "work", "-Wl,--build-id=none")
	path := perfRecord(t, "", program, "chain")
	if all := stacksOf(t, path); all.count(`leaf$`) == 0 {
		t.Fatalf("the program has no names: %v", all)
	}
	later := time.Now().Add(time.Minute)
	check(t, os.Chtimes(program, later, later))
	if report, warnings := backtrail(t, "report", path); strings.Contains(report, "leaf") || !strings.Contains(warnings, "is newer than the recording") {
		t.Errorf("after a rebuild:\n%s%s", report, warnings)
	}
	if all := stacksOf(t, path, "--binaries", filepath.Dir(program)); all.count(`leaf$`) == 0 {
		t.Errorf("with --binaries: %v", all)
	}
}
