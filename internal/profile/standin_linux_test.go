package profile_test

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/testenv"
)

// startReady returns once the command has printed a line.
func startReady(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	out, err := cmd.StdoutPipe()
	check(t, errors.Join(err, cmd.Start()))
	_, err = bufio.NewReader(out).ReadString('\n')
	check(t, err)
}

func TestStandsInForTheProgram(t *testing.T) {
	needEvents(t)
	shell := func(script string) *exec.Cmd { return command(t, "profile", "-o", os.DevNull, "sh", "-c", script) }

	cmd := shell(`cat; echo "$GREETING"; echo oops >&2; ls /proc/$$/fd; exit 7`)
	cmd.Stdin, cmd.Env = strings.NewReader("input "), append(cmd.Env, "GREETING=hello")
	descriptors := string(testenv.Output(t, "sh", "-c", `ls /proc/$$/fd; exit`))
	if out, errs := finish(t, cmd, 7); out != "input hello\n"+descriptors || errs != "oops\n" {
		t.Errorf("printed %q and %q", out, errs)
	}
	finish(t, shell(`kill -TERM $$`), 128+int(unix.SIGTERM))

	state := []string{"grep", "^Sig[BI]", "/proc/self/status"}
	ignoring := []string{"-c", `trap "" HUP INT; exec "$@"`, "sh"}
	native := testenv.Output(t, "sh", append(ignoring, state...)...)
	profiled := testenv.Output(t, "sh", append(ignoring, command(t, append([]string{"profile", "-o", os.DevNull}, state...)...).Args...)...)
	if string(profiled) != string(native) {
		t.Errorf("signal state\n%snatively\n%s", profiled, native)
	}
}

func TestSignalsArriveOnce(t *testing.T) {
	work := compile(t, "work")
	for name, sign := range map[string]int{"to the group": -1, "to the profiler": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd := command(t, "profile", "-o", os.DevNull, work, "await")
			startReady(t, cmd)
			check(t, unix.Kill(sign*cmd.Process.Pid, unix.SIGTERM))
			if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 1 {
				t.Errorf("the program exits with the number of signals that it got: %v, want 1", err)
			}
			if err := unix.Kill(-cmd.Process.Pid, 0); !errors.Is(err, unix.ESRCH) {
				t.Errorf("a process is left in the group: %v", err)
			}
		})
	}
	t.Run("Ctrl-Z", func(t *testing.T) {
		t.Parallel()
		cmd := command(t, "profile", "-o", os.DevNull, work, "await")
		startReady(t, cmd)
		group := -cmd.Process.Pid
		check(t, unix.Kill(group, unix.SIGTSTP))
		var status unix.WaitStatus
		if _, err := unix.Wait4(cmd.Process.Pid, &status, unix.WUNTRACED, nil); !status.Stopped() {
			t.Fatalf("the profiler has status %#x (%v), and is not stopped", status, err)
		}
		check(t, errors.Join(unix.Kill(group, unix.SIGCONT), unix.Kill(group, unix.SIGTERM)))
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 1 {
			t.Errorf("%v, want status 1", err)
		}
	})
}

func TestOutputFile(t *testing.T) {
	needEvents(t)
	path := newPath(t)
	check(t, os.WriteFile(path, []byte("older"), 0o644))
	_, errs := finish(t, command(t, "profile", "-o", path, "--", filepath.Dir(path)+"/absent"), 125)
	if kept, _ := os.ReadFile(path); string(kept) != "older" || !strings.Contains(errs, "cannot run") {
		t.Errorf("a failed start says %q, and leaves %q", errs, kept)
	}
	backtrail(t, "profile", "-o", path, "-F", "1", "true")
	info, err := os.Stat(path)
	check(t, err)
	if kept, _ := os.ReadFile(path + ".old"); string(kept) != "older" || info.Mode() != 0o600 {
		t.Errorf("mode %v, and the old file holds %q", info.Mode(), kept)
	}
	if out, _ := backtrail(t, "report", path); !strings.Contains(out, " at 1 Hz") {
		t.Errorf("an empty profile gives %q", out)
	}
}

func TestFullDiskLeavesTheProgramAlone(t *testing.T) {
	args := command(t, "profile", "-o", newPath(t), "sh", "-c", `"$0" deep; echo finished`, compile(t, "work")).Args
	cmd := exec.Command("sh", append([]string{"-c", `ulimit -f 8; exec "$@"`, "sh"}, args...)...)
	if out, errs := finish(t, cmd, 125); out != "finished\n" || !strings.Contains(errs, "the profile is incomplete") {
		t.Errorf("printed %q and %q", out, errs)
	}
}

func TestWrongUsage(t *testing.T) {
	for _, args := range [][]string{
		{}, {"-p", "0"}, {"-p", "99999999", "true"}, {"-F", "0", "true"}, {"--duration", "-1s", "true"}, {"--event", "x", "true"},
	} {
		finish(t, command(t, append([]string{"profile", "-o", os.DevNull}, args...)...), 2)
	}
	needEvents(t)
	for want, args := range map[string][]string{"no process": {"-p", "99999999"}, "max_sample_rate": {"-F", "99999999", "true"}} {
		if _, errs := finish(t, command(t, append([]string{"profile", "-o", os.DevNull}, args...)...), 125); !strings.Contains(errs, want) {
			t.Errorf("%q says %q", args, errs)
		}
	}
}

func TestDurationLetsTheProgramFinish(t *testing.T) {
	path := newPath(t)
	out, _ := backtrail(t, "profile", "-o", path, "--duration", "20ms", "sh", "-c", `sleep 1; "$0" chain; echo finished`, compile(t, "work"))
	if all := stacksOf(t, path); out != "finished\n" || all.count("leaf") != 0 {
		t.Errorf("printed %q, and sampled %v", out, all)
	}
}

func TestRunningProcess(t *testing.T) {
	work := compile(t, "work")
	server := exec.CommandContext(t.Context(), work, "serve")
	input, err := server.StdinPipe()
	check(t, err)
	startReady(t, server)
	check(t, os.Remove(work))
	pid := strconv.Itoa(server.Process.Pid)

	// attach returns once samples have reached the file.
	attach := func(path string) *exec.Cmd {
		cmd := command(t, "profile", "-o", path, "-p", pid)
		check(t, cmd.Start())
		for range 2000 {
			if info, err := os.Stat(path); err == nil && info.Size() > 8<<10 {
				break
			}
			time.Sleep(10 * time.Millisecond)
		}
		return cmd
	}
	timed, interrupted, killed, ended := newPath(t), newPath(t), newPath(t), newPath(t)
	backtrail(t, "profile", "-o", timed, "-p", pid, "--duration", "500ms")

	cmd := attach(interrupted)
	check(t, errors.Join(cmd.Process.Signal(unix.SIGINT), cmd.Wait()))

	cmd = attach(killed)
	check(t, cmd.Process.Kill())
	_ = cmd.Wait()

	cmd = attach(ended)
	_, err = io.WriteString(input, "x")
	check(t, errors.Join(err, input.Close(), cmd.Wait(), server.Wait()))
	if all := stacksOf(t, ended); all.count("left_leaf") == 0 {
		t.Errorf("a new thread was not followed: %v", all)
	}
	if scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); os.Getuid() != 0 && len(scope) > 0 && scope[0] != '0' {
		t.Skip("Yama keeps a deleted program from being read")
	}
	for _, path := range []string{timed, interrupted, killed, ended} {
		stacksOf(t, path).expect(t, `;leaf$`, fromClone+`serve;in_thread;leaf$`)
	}
}

func TestUnprivilegedWithNoLockedMemory(t *testing.T) {
	work := compile(t, "work")
	if level, _ := os.ReadFile("/proc/sys/kernel/perf_event_paranoid"); os.Getuid() != 0 || len(level) == 0 || level[0] > '2' {
		t.Skip("needs root, and a kernel that lets any user sample")
	}
	dir, err := os.MkdirTemp("", "profile")
	check(t, errors.Join(err, os.Chmod(dir, 0o777)))
	defer os.RemoveAll(dir)
	testenv.Output(t, "install", work, dir)
	testenv.Output(t, "install", command(t).Path, dir+"/backtrail")
	cmd := exec.Command("sh", "-c", "ulimit -l 0; exec ./backtrail "+beBacktrail+" profile ./work chain")
	cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65533, Gid: 65533}}
	finish(t, cmd, 0)
	stacksOf(t, dir+"/backtrail.data").expect(t, `leaf$`, fromStart+`outer;middle;leaf$`)
}
