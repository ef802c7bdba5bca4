package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/cli"
	"github.com/backtrail/backtrail/internal/testenv"
)

// man must show all the words of --help, without a warning.
func TestManShowsTheHelp(t *testing.T) {
	man, dir := testenv.Tool(t, "man"), t.TempDir()
	if err := writePages(dir); err != nil {
		t.Fatal(err)
	}
	for _, cmd := range cli.Root().Commands() {
		if !cmd.IsAvailableCommand() {
			continue
		}
		var warnings strings.Builder
		show := exec.Command(man, "--warnings", "--local-file", filepath.Join(dir, pageName(cmd)+".1"))
		show.Env, show.Stderr = append(show.Environ(), "LC_ALL=C.UTF-8", "MANWIDTH=200"), &warnings
		shown, err := show.Output()
		if err != nil || warnings.Len() > 0 {
			t.Fatalf("%s: %v\n%s", cmd.Name(), err, &warnings)
		}
		for word := range strings.FieldsSeq(cmd.Short + " " + cmd.Long + " " + cmd.Example + " " + cmd.LocalFlags().FlagUsages()) {
			if !strings.Contains(string(shown), word) {
				t.Errorf("the page of %s lacks %q", cmd.Name(), word)
			}
		}
	}
}
