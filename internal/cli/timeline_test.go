package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/internal/text"
)

const (
	isCall = "category not in ('syscall', 'signal', 'kernel', 'untraced', 'gap', 'stack', 'trigger', 'note')"
	// sliceCosts gives each function's calls and own instructions.
	sliceCosts = `with calls as (select *, ifnull(extract_arg(arg_set_id, 'debug.instructions'), 0) ran from slice where ` + isCall + `),
		callees as (select parent_id id, sum(ran) ran from calls group by 1)
		select name, sum(extract_arg(arg_set_id, 'debug.joined') is null), sum(calls.ran - ifnull(callees.ran, 0))
		from calls left join callees using (id) group by 1`
)

// callersOf selects each slice of a name with all that it lies in, the outermost first.
func callersOf(name string) string {
	return fmt.Sprintf(`select (select group_concat(name, ';') from (select name from ancestor_slice(s.id) order by depth)), name
		from slice s where name like '%s' order by ts`, name)
}

func sameAsSlices(t *testing.T, rows []string, want map[string]cost) {
	t.Helper()
	got := map[string]cost{}
	for _, row := range rows {
		cells := strings.Split(row, "\t")
		got[cells[0]] = cost{number(cells[1]), number(cells[2]), want[cells[0]].Total}
	}
	sameCosts(t, got, want)
}

// queryTimeline checks that all that each query gives matches its pattern.
func queryTimeline(t *testing.T, path string, want map[string]cost, queriesAndPatterns ...string) {
	t.Helper()
	queries := []string{sliceCosts}
	for pair := range slices.Chunk(queriesAndPatterns, 2) {
		queries = append(queries, pair[0])
	}
	results := testenv.Perfetto(t, path, queries...)
	if want != nil {
		sameAsSlices(t, results[0], want)
	}
	for i, rows := range results[1:] {
		if got, pattern := strings.Join(rows, "\n"), queriesAndPatterns[2*i+1]; !regexp.MustCompile("^(?:" + pattern + ")$").MatchString(got) {
			t.Errorf("%s\ngives\n%s\nwant\n%s", queries[i+1], got, pattern)
		}
	}
}

func checkTimeline(t *testing.T, e exported) {
	want, _ := costsOf(t, e.whole)
	path, _ := exportTo(t, "out.pftrace", e.whole)
	queryTimeline(t, path, want,
		"select count(*) from slice where dur = 0 and extract_arg(arg_set_id, 'debug.instructions') > 0", "0",
		"select distinct name from thread where tid != 0", regexp.QuoteMeta(text.Printable(oddFile)),
		"select count(distinct utid), count(distinct upid) from slice s join thread_track t on t.id = track_id join thread using (utid)", "2\t1",
		"select display_value from slice join args using (arg_set_id) where name = 'scale' and key != 'debug.instructions' order by key",
		`-3\n"it's \\"so\\"\\n"\n1.5\n-4.5`,
		callersOf("[signal]"), `.*;main;(raise|gsignal);.*`,
		"select count(*) from slice a, slice b where a.name = '[signal]' and b.name = 'handler' and a.ts = b.ts", "1",
		callersOf("sys_getuid"), `.*;main;syscall\t.*`,
		"select s.name from slice u, descendant_slice(u.id) s where u.name = 'unknowable' and s.category = 'syscall'", `\[syscall\]`,
		// The time that passed goes to the sleep, and not to the instructions before it.
		"select dur > 45e6 from slice where name = 'sys_clock_nanosleep'", "1",
		"select t.name, count(*) from slice s join process_track t on t.id = track_id where s.name = 'yield' group by 1", `stack \d+: fiber\t3`,
		callersOf("stack %"), `(.*;main;swapcontext\tstack \d+: fiber\n?){4}`,
		"select extract_arg(arg_set_id, 'debug.address') from slice where name = 'SIGSEGV'", "16",
	)
}

func checkBudget(t *testing.T, e exported) {
	path, stderr := exportTo(t, "out.pftrace", e.whole, "--max-size", "64K")
	said := regexp.MustCompile(`calls shorter than (\S+) are left out to stay under 64K, which keeps ([\d,]+) of`).FindStringSubmatch(stderr)
	if info, err := os.Stat(path); err != nil || info.Size() > 65<<10 || said == nil {
		t.Fatalf("%v, %v\n%s", info.Size(), err, stderr)
	}
	shortest, _ := time.ParseDuration(said[1])
	queryTimeline(t, path, nil,
		"select count(*) from slice where category != 'note'", strings.ReplaceAll(said[2], ",", ""),
		fmt.Sprintf("select count(*) from slice where name = 'fib' and dur < %d", shortest), "0",
		"select count(*) from slice where name in ('scale', 'sys_getuid', '[signal]', 'main')", "4",
		"select count(*) from slice where name like 'calls shorter than %'", "1",
	)

	const shown = 200
	path, stderr = exportTo(t, "deep.pftrace", e.deep, "--function", "ping", "--max-size", "0")
	mustSay(t, stderr, fmt.Sprintf("%s calls are left out for being more than %d deep", text.Count(2*deepCalls+2-shown), shown))
	queryTimeline(t, path, nil, "select count(*), max(depth) + 1, min(name) from slice where "+isCall, fmt.Sprintf("%d\t%[1]d\tping", shown))
}

// The trace has no time, begins within a call, and has a gap.
func TestTimelineOfARawTrace(t *testing.T) {
	dir := t.TempDir()
	code, raw := filepath.Join(dir, "code"), filepath.Join(dir, "trace")
	// 1000: call 1011; mov eax, 1; syscall; call 1011; 1011: nop; nop; ret
	for path, data := range map[string][]byte{
		code: pttest.Hex("e80c000000 b801000000 0f05 e800000000 9090c3"),
		raw:  pttest.Script("start:1012 tip:1005 tip_pgd tip_pge:100c ovf fup:1012 tip_pgd"),
	} {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	path, stderr := exportTo(t, "raw.perfetto-trace", raw, "--image", code+"@0x1000")
	mustSay(t, stderr, "1 ns is one instruction")
	queryTimeline(t, path, nil, "select ts, dur, depth, name from slice where category != 'note' and ts <= 4 order by id limit 4",
		// Nothing says that this ran on Linux, so the system call has no name.
		"0\t6\t0\tcode\\+0x5\n0\t2\t1\tcode\\+0x12\n4\t0\t1\t\\[syscall 1\\]\n4\t0\t1\t\\[gap: overflow\\]")
}

func TestTimelineOfGoroutines(t *testing.T) {
	testenv.Slow(t)
	testenv.LinuxAMD64(t)
	program, recording := filepath.Join(t.TempDir(), "workers"), filepath.Join(t.TempDir(), "workers.data")
	testenv.Output(t, "go", "build", "-o", program, "testdata/workers/main.go")
	feed(t, "", "backtrail", "record", "--engine", "soft", "-o", recording, "--", program)
	want, _ := costsOf(t, recording)
	path, _ := exportTo(t, "out.pftrace", recording)
	const where = "select count(*), count(distinct track_id), count(thread_track.id) from slice left join thread_track on thread_track.id = track_id where slice.name = "
	queryTimeline(t, path, nil,
		where+"'main.fib'", fmt.Sprintf("%d\t3\t0", want["main.fib"].Calls),
		where+"'runtime.schedule'", fmt.Sprintf("%d\t\\d+\t%[1]d", want["runtime.schedule"].Calls),
		"select count(*), min(dur) > 9e5 from slice where name = 'time.Sleep'", "30\t1",
	)
}
