package profile_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

const (
	fromStart = `^_start;.*;main;`
	// fromClone matches a thread's first frames, which a stripped libc does not name.
	fromClone = `^[^[;]+;[^;]+;`
)

func TestStacks(t *testing.T) {
	for name, flags := range map[string][]string{
		"default": nil, "static": {"-static"}, "32-bit": {"-m32"}, "no build ID": {"-Wl,--build-id=none"},
		"no tables": {"-fno-asynchronous-unwind-tables", "-fno-unwind-tables"},
	} {
		t.Run(name, func(t *testing.T) {
			if name == "32-bit" {
				testenv.Header(t, "stdio.h", "libc6-dev-i386", "-m32")
			}
			work := compile(t, "work", flags...)
			stacksOf(t, profileOf(t, work, "chain")).expect(t, `leaf$`, fromStart+`outer;middle;leaf$`)
			stacksOf(t, profileOf(t, work, "signal")).expect(t, `leaf$`, fromStart+`.*(raise|gsignal);.*;handler;leaf$`)
			stacksOf(t, profileOf(t, work, "time")).expect(t, `clock_gettime`, fromStart+`ask_time;.*clock_gettime`)
		})
	}
}

func TestFollowsThreadsChildrenAndExec(t *testing.T) {
	all := stacksOf(t, profileOf(t, compile(t, "work"), "family", compile(t, "other", "-static")))
	all.expect(t, `in_thread;leaf$`, fromClone+`in_thread;leaf$`)
	all.expect(t, `in_child;leaf$`, fromStart+`in_child;leaf$`)
	all.expect(t, `middle;leaf$`, fromStart+`outer;middle;leaf$`)
}

func TestLibrariesAtOneAddress(t *testing.T) {
	all := stacksOf(t, profileOf(t, compile(t, "work"), "plugins", plugin(t, "first"), plugin(t, "second")))
	all.expect(t, `first$`, fromStart+`load;plugin;first$`)
	all.expect(t, `second$`, fromStart+`load;plugin;second$`)
}

func TestGeneratedCode(t *testing.T) {
	path := newPath(t)
	names, _ := backtrail(t, "profile", "-o", path, compile(t, "work", "-fno-omit-frame-pointer"), "generate")
	check(t, os.Remove(strings.TrimSpace(names)))
	stacksOf(t, path).expect(t, `leaf$`, `_start;.*;main;generate;made at run time;leaf$`)
}

func TestOpensWithoutItsBinary(t *testing.T) {
	work := compile(t, "work")
	path := profileOf(t, work, "unlink")
	stacksOf(t, path).expect(t, `leaf$`, fromStart+`outer;middle;leaf$`)
	check(t, os.Rename(compile(t, "other", "-O0"), work))
	stacksOf(t, path).expect(t, `leaf$`, fromStart+`outer;middle;leaf$`)
}

func TestStrippedFunctionsAreWhole(t *testing.T) {
	work, stripped := compile(t, "work"), filepath.Join(t.TempDir(), "work")
	testenv.Output(t, "strip", "-o", stripped, work)
	path := profileOf(t, stripped, "chain")
	check(t, os.Remove(stripped))
	all, most := stacksOf(t, path), 0
	for _, n := range all {
		most = max(most, n)
	}
	if most < all.count("")*8/10 {
		t.Errorf("the leaf's samples are spread: %v", all)
	}
	// The same build with its symbols gives the names back.
	stacksOf(t, path, "--binaries", filepath.Dir(work)).expect(t, `leaf$`, fromStart+`outer;middle;leaf$`)
}

func TestDeepStacks(t *testing.T) {
	work := compile(t, "work")
	const descent = `(descend;){201}`
	for mode, whole := range map[string]string{
		"deep": fromStart + `left;` + descent + `left_leaf$`, "deep-thread": fromClone + `deep_thread;left;` + descent + `left_leaf$`,
		"wide": fromStart + `wide;brief$`, "holey": fromStart + `holey;brief$`,
	} {
		t.Run(mode, func(t *testing.T) {
			if mode != "holey" {
				needWatchpoints(t)
			}
			all := stacksOf(t, profileOf(t, work, mode))
			all.expect(t, `^[^[].*(leaf|brief)$`, whole)
			t.Logf("%d of %d complete", all.count(whole), all.count(""))
		})
	}
	t.Run("callers that change", func(t *testing.T) {
		needWatchpoints(t)
		all := stacksOf(t, profileOf(t, work, "alternate"))
		if wrong := all.count(`;left;.*right_leaf|;right;.*left_leaf`); wrong != 0 || all.count(fromStart+`.*_leaf`) == 0 {
			t.Errorf("%d wrong stacks among %d complete ones", wrong, all.count(fromStart))
		}
		t.Logf("%d of %d complete", all.count(fromStart), all.count(""))
	})
	t.Run("too many frames", func(t *testing.T) {
		path := profileOf(t, work, "narrow")
		stacksOf(t, path).expect(t, `leaf$`, `^\[incomplete\];(narrow;)+leaf$`)
	})
}

func TestReportFormats(t *testing.T) {
	path := profileOf(t, compile(t, "work"), "chain")
	all := stacksOf(t, path)
	top, summary := backtrail(t, "report", path, "--json")
	var first map[string]any
	check(t, json.NewDecoder(strings.NewReader(top)).Decode(&first))
	if first["function"] != "leaf" || first["module"] != "work" || first["calls"] != 0.0 ||
		first["self"] != float64(all.count(`;leaf$`)) || first["total"] != float64(all.count(`;leaf(;|$)`)) {
		t.Errorf("first row %v of %v", first, all)
	}
	if !strings.Contains(summary, "stacks complete") {
		t.Errorf("summary %q", summary)
	}
	for _, format := range []string{"top", "tree"} {
		out, errs := backtrail(t, "report", path, "--format", format)
		if !strings.HasPrefix(out, summary) || strings.Contains(out, "calls") || !strings.Contains(out, " middle") || errs != "" {
			t.Errorf("%s printed\n%s%s", format, out, errs)
		}
	}
	if _, errs := finish(t, command(t, "decode", path), 1); !strings.Contains(errs, "sampled profile") {
		t.Errorf("decode says %q", errs)
	}

	data, err := os.ReadFile(path)
	check(t, err)
	cut := command(t, "report", "-")
	cut.Stdin = strings.NewReader(string(data[:len(data)*3/4]))
	if out, errs := finish(t, cut, 0); !strings.Contains(out, " leaf ") || strings.Count(errs, "cut short") != 1 {
		t.Errorf("a cut file gives\n%s%s", out, errs)
	}
}

func TestLostSamplesAreCounted(t *testing.T) {
	path := newPath(t)
	_, errs := backtrail(t, "profile", "-o", path, "--event", "cpu-clock", "-F", "4000", compile(t, "work"), "flood", plugin(t, "unseen"))
	if out, _ := backtrail(t, "report", path); !strings.Contains(errs, "dropped") || !strings.Contains(out, "more lost") {
		t.Errorf("printed %q and\n%s", errs, out)
	}
	// The record of the library's mapping may have been lost too.
	stacksOf(t, path).expect(t, `unseen$`, fromStart+`plugin;unseen$`)
}

func TestGoroutinesOnTheSystemStack(t *testing.T) {
	needEvents(t)
	testenv.LinuxAMD64(t)
	program := filepath.Join(t.TempDir(), "gowork")
	testenv.Output(t, "go", "build", "-o", program, "./testdata/gowork")
	all := stacksOf(t, profileOf(t, program))
	all.expect(t, `^[^[].*gcBgMarkWorker\.func.*gcDrain`, `^runtime\.goexit[^;]*;([^;]*gowrap[^;]*;)?runtime\.gcBgMarkWorker;runtime\.systemstack[^;]*;runtime\.gcBgMarkWorker\.func.*gcDrain`)
	if cut := all.count(`^\[incomplete\]`); cut > all.count("")/10 {
		t.Errorf("%d of %d stacks are incomplete: %v", cut, all.count(""), all)
	}
}

func TestStacksCrossCgo(t *testing.T) {
	needEvents(t)
	testenv.LinuxAMD64(t)
	testenv.Tool(t, "gcc")
	t.Setenv("CGO_ENABLED", "1")
	program := filepath.Join(t.TempDir(), "cgowork")
	testenv.Output(t, "go", "build", "-o", program, "./testdata/cgowork")

	const intoC, back = `main\._Cfunc_\w+[^;]*;runtime\.cgocall;`, `(runtime\.cgocallback[^;]*;)+_cgoexp_\w+;(main\.callback;)?`
	const outer, crossing = `^runtime\.goexit[^;]*;runtime\.main;main\.main;main\.outer;(main\.outer\.func\d;)?` + intoC, `\[C code\];` + back
	all := stacksOf(t, profileOf(t, program))
	all.expect(t, `main\.once$`, outer+crossing+`main\.once$`)
	all.expect(t, `main\.twice$`, outer+crossing+`main\.again;`+intoC+crossing+`main\.twice$`)
	all.expect(t, `;alone$`, outer+`runtime\.asmcgocall[^;]*;([^;]*;)*alone$`)
	all.expect(t, `;nested$`, `(`+outer+`\[C code\]|^\[incomplete\]);`+back+`main\.leave;`+intoC+`runtime\.asmcgocall[^;]*;([^;]*;)*nested$`)
	all.expect(t, `main\.onThread$`, `^\[incomplete\];`+back+`main\.onThread$`)

	// By then the goroutine's stack has moved, and the old one holds other frames.
	_, calls := backtrail(t, "probe", "--stack", "main.afterGrowth", "--", program, "grow")
	if !regexp.MustCompile(`(?s) middle in .* runtime\.cgocall in .* main\.outer in .* main\.main in .* runtime\.goexit`).MatchString(calls) {
		t.Errorf("the probe shows\n%s", calls)
	}
}
