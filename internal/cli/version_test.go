package cli

import (
	"runtime/debug"
	"strings"
	"testing"
)

func TestVersionTellsTheCommit(t *testing.T) {
	const commit = "0123456789abcdef0123456789abcdef01234567"
	for want, info := range map[string]*debug.BuildInfo{
		"backtrail v1.2.0\ncommit " + commit + ", with changes\n": {
			Main:     debug.Module{Version: "v1.2.0"},
			Settings: []debug.BuildSetting{{Key: "vcs.revision", Value: commit}, {Key: "vcs.modified", Value: "true"}},
		},
		"backtrail v0.0.0-20260102030405-0123456789ab\ncommit 0123456789ab\n": {
			Main: debug.Module{Version: "v0.0.0-20260102030405-0123456789ab"},
		},
		"backtrail (devel)\ncommit unknown": nil,
	} {
		if got := describeBuild(info).String(); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q first", got, want)
		}
	}
}
