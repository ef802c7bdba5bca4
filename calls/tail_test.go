package calls_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/record"
	"github.com/backtrail/backtrail/trace"
)

func recordCommand(t *testing.T, command ...string) *trace.Trace {
	t.Helper()
	testenv.LinuxAMD64(t)
	output := filepath.Join(t.TempDir(), "recording")
	if _, err := record.Run(record.Options{Command: command, Output: output}); err != nil {
		t.Fatal(err)
	}
	tr, err := trace.Open(output, trace.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tr.Close() })
	return tr
}

func TestTailCallsNestAndStubsFold(t *testing.T) {
	want := []string{
		"calls_library 10", "calls_library;getppid 10",
		"even 40", "even;last 10", "even;odd 30",
		"first 10", "first;middle 10", "first;middle;last 10",
		"jumps_to_library 10", "jumps_to_library;getpgrp 10",
		"jumps_to_variant 10", "jumps_to_variant;strlen 10",
		"splits 10", "splits;last 10", "splits;rare 2",
	}
	// The resolver and the variants have names only where libc's debug file is installed.
	resolver, variant := regexp.MustCompile(`^(ld-|_dl_)`), regexp.MustCompile(`;(__strlen\w+|libc\.so\S+)$`)
	for _, build := range []struct{ linker, command string }{
		{"", "gcc"},
		{"", "gcc -static"},
		{"", "gcc -fno-plt"},
		{"", "gcc -Wl,-z,now"},
		{"", "gcc -fcf-protection -Wl,-z,ibtplt"},
		{"", "gcc -s -rdynamic -fcf-protection -Wl,-z,ibtplt"},
		{"", "gcc -mindirect-branch=thunk -mfunction-return=thunk -fno-plt -fcf-protection=none"},
		{"", "gcc -s -rdynamic -mindirect-branch=thunk -mfunction-return=thunk -fcf-protection=none"},
		{"", "gcc -mindirect-branch=thunk-inline -mfunction-return=thunk-inline -fcf-protection=none"},
		{"ld.lld", "clang -fuse-ld=lld -mretpoline -Wl,-z,retpolineplt"},
		{"ld.lld", "clang -fuse-ld=lld -s -rdynamic -mretpoline -Wl,-z,retpolineplt,-z,now"},
	} {
		t.Run(build.command, func(t *testing.T) {
			if build.linker != "" {
				testenv.Tool(t, build.linker)
			}
			words := strings.Fields(build.command)
			program := testenv.Compile(t, words[0], "tails", append(words[1:], "-O2", "testdata/tails.c")...)
			tree, _, err := calls.Filter{Functions: []string{"main"}}.Build(recordCommand(t, program), false)
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			tree.Walk(func(chain []*calls.Node) bool {
				node := chain[len(chain)-1]
				if resolver.MatchString(node.Function.Name()) {
					return false
				}
				if len(chain) > 1 {
					stack := variant.ReplaceAllString(stackOf(chain[1:]), ";strlen")
					got = append(got, fmt.Sprint(strings.ReplaceAll(stack, "__", ""), " ", node.Calls))
				}
				return true
			})
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
			}
		})
	}
}

func TestInterpretersKeepTheTreeSmall(t *testing.T) {
	const steps = 300_000
	tree := build(t, recordCommand(t, testenv.Compile(t, "gcc", "tails", "-O2", "-static", "testdata/tails.c"), fmt.Sprint(steps)))
	var nodes, deepest int
	var called, self, total uint64
	tree.Walk(func(chain []*calls.Node) bool {
		node := chain[len(chain)-1]
		if nodes, deepest = nodes+1, max(deepest, len(chain)); strings.HasPrefix(node.Function.Name(), "op") {
			called, self = called+node.Calls, self+node.Self
		} else if node.Function.Name() == "interpret" {
			total = node.Total - node.Self
		}
		return true
	})
	if called != steps || total != self || nodes > 10_000 || deepest > 64 {
		t.Errorf("%d calls ran %d instructions, of which their caller has %d; the tree has %d nodes and is %d deep", called, self, total, nodes, deepest)
	}
}

func TestACallLastsOnWhenTailCallsComeBackToIt(t *testing.T) {
	tr := recordCommand(t, testenv.Compile(t, "gcc", "tails", "-O2", "-static", "testdata/tails.c"))
	follower, err := calls.NewFollower(tr, calls.Filter{Functions: []string{"even"}, Depth: 1})
	if err != nil {
		t.Fatal(err)
	}
	var spans, instructions uint64
	follower.OnSpan = func(s *calls.Span) { spans, instructions = spans+1, instructions+s.Instructions }
	if _, err := follower.Read(); err != nil {
		t.Fatal(err)
	}
	if even := follower.Tree().Root.Children[0]; spans != 10 || even.Calls != 40 || instructions != even.Total {
		t.Errorf("%d spans have %d instructions, and the tree has %+v", spans, instructions, even)
	}
}
