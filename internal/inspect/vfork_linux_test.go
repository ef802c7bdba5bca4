package inspect

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/guest"
	"github.com/backtrail/backtrail/internal/testenv"
)

func TestParentInVfork(t *testing.T) {
	testenv.LinuxAMD64(t)
	needsToAttach(t)
	c, fifo := command(guest.Backtrail.Path(t, abi.AMD64)), filepath.Join(t.TempDir(), "fifo")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, flags := range []string{"-O2", "-O0", "-O2 -fno-omit-frame-pointer -static"} {
		exe := testenv.Compile(t, "gcc", "crash", append(strings.Fields(flags), "testdata/spawner.c")...)
		for how, want := range map[string]string{
			"vfork": "launch outer main", "posix_spawn": "launch outer main",
			"alloca": "sized outer main ! reached the outermost frame by a guess, so frames may be missing",
		} {
			t.Run(flags+"/"+how, func(t *testing.T) {
				cmd := exec.Command(exe, how, fifo)
				cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
				if err := cmd.Start(); err != nil {
					t.Fatal(err)
				}
				defer func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL); _ = cmd.Wait() }()
				pid := strconv.Itoa(cmd.Process.Pid)
				for range 10_000 {
					stat, _ := os.ReadFile("/proc/" + pid + "/stat")
					if children, err := os.ReadFile("/proc/" + pid + "/task/" + pid + "/children"); bytes.Contains(stat, []byte(") D ")) && (len(children) > 0 || err != nil) {
						break
					}
					time.Sleep(time.Millisecond)
				}
				if threads, _ := c.threads(t, "-p", pid); !strings.HasSuffix(threads[0].own(), want) {
					t.Errorf("got %q, want %q", threads[0].own(), want)
				}
			})
		}
	}
}
