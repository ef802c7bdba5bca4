//go:build linux && amd64

package e2e

import (
	"regexp"
	"strings"
	"testing"
)

func TestStacksUnderAGeneratedInterpreter(t *testing.T) {
	c := commandOf(compile(t, "testdata/interpreter.c"), "methods", "5000")
	for name, test := range map[string]struct {
		flags []string
		want  string
	}{
		"whole":      {nil, `^_start;.*;main;methods;((\[anon\][^;]*;){2}marker|last_marker)$`},
		"last piece": {[]string{"--last", "64K"}, `^_start;.*;main;methods;((\[anon\][^;]*;){1,2}marker|last_marker)$`},
	} {
		t.Run(name, func(t *testing.T) {
			path := recordingPath(t)
			c.under(append([]string{"record", "-o", path}, test.flags...)...).succeed(t)
			stacks := markerStacks(commandOf(backtrail, "report", path, "--format", "folded").succeed(t).stdout)
			if len(stacks) < 2 {
				t.Fatalf("stacks: %q", stacks)
			}
			for _, stack := range stacks {
				if !regexp.MustCompile(test.want).MatchString(stack) {
					t.Fatalf("of %d stacks, one has %d frames: %.300s", len(stacks), strings.Count(stack, ";")+1, stack)
				}
			}
		})
	}
}
