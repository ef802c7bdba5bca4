package cli

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/internal/testenv"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"backtrail": func() { os.Exit(Main(os.Args[1:])) }})
}

var scriptCommands = map[string]func(*testscript.TestScript, bool, []string){
	// packets FILE SCRIPT... writes a raw trace.
	"packets": func(ts *testscript.TestScript, _ bool, args []string) {
		ts.Check(os.WriteFile(ts.MkAbs(args[0]), pttest.Script(strings.Join(args[1:], " ")), 0o600))
	},
	// status N COMMAND... runs a command that must end with status N.
	"status": func(ts *testscript.TestScript, _ bool, args []string) {
		status := 0
		if exit, ok := errors.AsType[*exec.ExitError](ts.Exec(args[1], args[2:]...)); ok {
			status = exit.ExitCode()
		}
		if strconv.Itoa(status) != args[0] {
			ts.Fatalf("status %d, want %s", status, args[0])
		}
	},
}

func runScripts(t *testing.T, dir string) {
	testscript.Run(t, testscript.Params{Dir: dir, Cmds: scriptCommands, UpdateScripts: os.Getenv("UPDATE") != ""})
}

func TestScripts(t *testing.T) { runScripts(t, "testdata/script") }

func TestRecordingScripts(t *testing.T) {
	testenv.LinuxAMD64(t)
	testenv.Tool(t, "gcc")
	testenv.Tool(t, "strip")
	runScripts(t, "testdata/record")
}

// execute is Main without what that does to the whole process.
func execute(args []string, stdout, stderr io.Writer) int {
	return executeRoot(Root(), args, stdout, stderr)
}
