package process

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/guest"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/tracee"
	"github.com/backtrail/backtrail/internal/testenv"
)

var (
	subject = guest.Program{Name: "subject", Args: []string{"-O2", "-pthread", "testdata/subject.c"}, Dynamic: true}
	plugin  = guest.Program{Name: "plugin.so", Args: []string{"-O2", "-shared", "-fPIC", "testdata/plugin.c"}, Dynamic: true}
)

func TestOnRealKernels(t *testing.T) {
	if !testenv.Thorough() {
		t.Skip("the tests of the stack command boot these kernels too (set BACKTRAIL_THOROUGH)")
	}
	guest.Each(t, guest.Config{Run: "^TestLive", Programs: []guest.Program{subject, plugin}}, nil)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A run is a subject that is ready.
type run struct {
	*Process
	t       *testing.T
	cmd     *exec.Cmd
	in      io.Closer
	out     *bufio.Reader
	address uint64
}

func start(t *testing.T, cmd *exec.Cmd) *run {
	t.Helper()
	r := &run{t: t, cmd: cmd, in: must(cmd.StdinPipe()), out: bufio.NewReader(must(cmd.StdoutPipe()))}
	cmd.Stderr = os.Stderr
	err := cmd.Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	line := must(r.out.ReadString('\n'))
	_, _ = fmt.Sscanf(line, "ready 0x%x", &r.address)
	if r.Process, err = Open(cmd.Process.Pid, Options{}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close() })
	return r
}

// await waits until the threads are in these states, in order.
func (r *run) await(want string) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(2 * time.Millisecond) {
		var states []byte
		for _, thread := range must(ptrace.Thread(r.PID).Siblings()) {
			status, _ := thread.Status()
			states = append(states, status.State)
		}
		if string(states) == want {
			return
		} else if time.Now().After(deadline) {
			r.t.Fatalf("the threads' states are %s, want %s", states, want)
		}
	}
}

func (r *run) snapshot() *Snapshot {
	r.t.Helper()
	s, err := r.Snapshot()
	if err != nil {
		r.t.Fatal(err)
	}
	return s
}

// finish checks that the subject noticed nothing, and returns how many signals it got.
func (r *run) finish() (signals int) {
	r.t.Helper()
	r.in.Close()
	_, _ = fmt.Fscan(r.out, &signals)
	if err := r.cmd.Wait(); err != nil {
		r.t.Errorf("the subject ended with %v", err)
	}
	return signals
}

func (r *run) checkThreads(s *Snapshot, count int) {
	r.t.Helper()
	if len(s.Threads) != count {
		r.t.Fatalf("%d threads, want %d", len(s.Threads), count)
	}
	for _, thread := range s.Threads {
		m := s.Space.Find(thread.State.PC)
		if m == nil || !s.Copied(thread.State.SP()) || thread.Name != "subject" || thread.State.Arch != r.Arch {
			r.t.Fatalf("thread %d (%s) has the state %x", thread.TID, thread.Name, thread.State)
		}
		if name := must(m.Module.File()).Name; name != "libc.so.6" && name != "[vdso]" {
			r.t.Errorf("thread %d is in %s", thread.TID, name)
		}
	}
}

func TestLiveSnapshot(t *testing.T) {
	cases := map[string]func(*run){
		"blocked": func(r *run) {
			for range 3 {
				r.await("SSSSSS")
				r.checkThreads(r.snapshot(), 6)
			}
			r.await("SSSSSS")
		},
		"stopped": func(r *run) {
			r.await("S")
			_ = r.cmd.Process.Signal(unix.SIGSTOP)
			r.await("T")
			s := r.snapshot()
			if r.checkThreads(s, 1); s.Threads[0].Signal != int(unix.SIGSTOP) {
				r.t.Errorf("it is stopped by signal %d", s.Threads[0].Signal)
			}
			time.Sleep(20 * time.Millisecond) // in which it would start to run
			r.await("T")
			_ = r.cmd.Process.Signal(unix.SIGCONT)
		},
		"churn": func(r *run) {
			for range map[bool]int{false: 30, true: 3}[guest.Inside()] {
				if s := r.snapshot(); len(s.Threads) < 3 || slices.ContainsFunc(s.Threads, func(t Thread) bool { return t.Regsets == nil }) {
					r.t.Fatalf("the threads are %v", s.Threads)
				}
			}
		},
		"zombie": func(r *run) {
			r.await("ZS")
			r.Process = must(Open(r.PID, Options{}))
			r.checkThreads(r.snapshot(), 1)
		},
		"deep": func(r *run) {
			for range 2 {
				r.await("SD")
				s := r.snapshot()
				if r.checkThreads(s, 2); s.Threads[0].Regsets == nil || s.Threads[1].Regsets != nil {
					r.t.Error("the wrong thread lacks registers")
				}
			}
			if status := must(must(ptrace.Thread(r.PID).Siblings())[1].Status()); status.TracerPID != 0 {
				r.t.Error("the sleeper is still traced")
			}
		},
	}
	for _, arch := range guest.Targets() {
		path := subject.Path(t, arch)
		for name, check := range cases {
			t.Run(arch.String()+"/"+name, func(t *testing.T) {
				r := start(t, exec.Command(path, name))
				if r.Arch != arch {
					t.Errorf("the target is %v", r.Arch)
				}
				check(r)
				r.finish()
			})
		}
	}
}

func TestLiveSignalsAreNotLost(t *testing.T) {
	const queued, count = 40, 500 // a real-time signal
	r := start(t, exec.Command(subject.Path(t, guest.Native()), "signals"))
	sent := make(chan error)
	go func() {
		var err error
		for i := 0; i < count && err == nil; i++ {
			err = unix.Kill(r.PID, queued)
			time.Sleep(50 * time.Microsecond)
		}
		sent <- err
	}()
	for {
		r.snapshot()
		select {
		case err := <-sent:
			if got := r.finish(); got != count || err != nil {
				t.Errorf("%d signals arrived, want %d; %v", got, count, err)
			}
			return
		default:
		}
	}
}

const nobody = 65534

// unprivileged runs use on a thread that has no privileges.
func unprivileged(use func()) {
	_ = tracee.OnOwnThread(func() error {
		if os.Getuid() == 0 { // The raw calls change only this thread.
			_, _, _ = unix.RawSyscall(unix.SYS_SETRESGID, nobody, nobody, nobody)
			_, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, nobody, nobody, nobody)
		}
		use()
		return nil
	})
}

// public copies a file to where any user can read it.
func public(t *testing.T, path string) string {
	dir := must(os.MkdirTemp("", "public"))
	t.Cleanup(func() { os.RemoveAll(dir) })
	copied := filepath.Join(dir, filepath.Base(path))
	if err := errors.Join(os.Chmod(dir, 0o755), os.WriteFile(copied, must(os.ReadFile(path)), 0o755), os.Chmod(copied, 0o755)); err != nil {
		t.Fatal(err)
	}
	return copied
}

// fileAt returns what an unprivileged user finds at addr, and the warnings.
func fileAt(t *testing.T, pid int, addr uint64) (file *image.File, warnings []string) {
	t.Helper()
	var err error
	unprivileged(func() {
		var p *Process
		if p, err = Open(pid, Options{}); err == nil {
			defer p.Close()
			file, err = must(p.Space()).Find(addr).Module.File()
			warnings = p.Warnings()
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	return file, warnings
}

func has(file *image.File, symbol string) bool { return len(file.Symbols().Lookup(symbol)) > 0 }

func TestLiveFilesThatWereReplaced(t *testing.T) {
	for _, arch := range guest.Targets() {
		exe, library := public(t, subject.Path(t, arch)), public(t, plugin.Path(t, arch))
		cmd := exec.Command(exe, "load", library)
		if os.Getuid() == 0 {
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		}
		r := start(t, cmd)
		maps := must(ptrace.Thread(r.PID).CodeMappings())
		code := maps[slices.IndexFunc(maps, func(m ptrace.Mapping) bool { return m.Name == exe })].Start
		if _, err := must(Open(r.PID, Options{Exe: library + ".absent"})).Space(); err == nil {
			t.Error("took an executable that is not there")
		}
		if _, err := must(Open(r.PID, Options{Exe: os.Args[0]})).Space(); err == nil || !strings.Contains(err.Error(), "wrong executable") {
			t.Errorf("with another executable: %v", err)
		}
		if err := errors.Join(os.Rename(public(t, exe), library), os.Rename(public(t, plugin.Path(t, arch)), exe)); err != nil {
			t.Fatal(err)
		}
		if file, warnings := fileAt(t, r.PID, code); !has(file, "sleep_deeply") || file.Name != "subject" || warnings != nil {
			t.Errorf("%v: the executable is %s; %q", arch, file.Path, warnings)
		}
		// Only privilege reaches a deleted library, but memory has most of it.
		if file, warnings := fileAt(t, r.PID, r.address); !has(file, "exported") || has(file, "main") || len(warnings) != 1 {
			t.Errorf("%v: the library is %s; %q", arch, file.Path, warnings)
		}
		if name, offset := must(r.Space()).Find(r.address).Describe(r.address); name != "exported" || offset != 0 {
			t.Errorf("%v: the function is %s+%#x", arch, name, offset)
		}
		r.finish()
	}
}

func TestLiveOtherMountNamespace(t *testing.T) {
	if !guest.Inside() {
		t.Skip("mounts, so it runs only in a guest")
	}
	r := start(t, exec.Command(subject.Path(t, guest.Native()), "hide", plugin.Path(t, guest.Native())))
	if err := os.WriteFile("/tmp/private.so", must(os.ReadFile(subject.Path(t, guest.Native()))), 0o644); err != nil {
		t.Fatal(err)
	}
	if file, warnings := fileAt(t, r.PID, r.address); !has(file, "hidden") || warnings != nil {
		t.Errorf("the library is %s; %q", file.Path, warnings)
	}
	r.finish()
}

func TestLiveRefusalsNameCauseAndRemedy(t *testing.T) {
	r := start(t, exec.Command(subject.Path(t, guest.Native()), "idle"))
	check := func(err error, want string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if os.Getuid() == 0 {
		unprivileged(func() {
			_, err := Open(r.PID, Options{})
			check(err, "not permitted (it belongs to another user): run as that user or as root")
		})
	}
	_ = tracee.Hold(r.PID, time.Minute, func([]tracee.Held) error {
		_, err := r.Snapshot()
		check(err, "tracing it already): detach")
		return nil
	})
	r.in.Close()
	r.await("Z")
	_, err := Open(r.PID, Options{})
	check(err, "it has ended")
	r.finish()
	_, err = Open(r.PID, Options{})
	check(err, "no such process")
}

func TestLiveOwnProcess(t *testing.T) {
	p := must(Open(os.Getpid(), Options{}))
	defer p.Close()
	pc := uint64(reflect.ValueOf(TestLiveOwnProcess).Pointer())
	m := must(p.Space()).Find(pc)
	if name, _ := m.Describe(pc); !strings.HasSuffix(name, "process.TestLiveOwnProcess") || must(p.Space()).Find(pc) != m {
		t.Errorf("we are in %q", name)
	}
	const text = "read through /proc"
	buf := make([]byte, len(text))
	if _, err := p.ReadMemory(buf, uint64(uintptr(unsafe.Pointer(unsafe.StringData(text))))); string(buf) != text {
		t.Errorf("read %q, %v", buf, err)
	}
	for _, addr := range []uint64{0, 1 << 63} {
		if _, err := p.ReadMemory(buf, addr); !errors.Is(err, ErrUnmapped) {
			t.Errorf("at %#x: %v", addr, err)
		}
	}
}

func TestSnapshotPrefersItsCopies(t *testing.T) {
	s := &Snapshot{
		live:   &abi.Span{Addr: 10, Bytes: []byte("abcdefghij")},
		copies: []abi.Span{{Addr: 12, Bytes: []byte("CD")}, {Addr: 15, Bytes: []byte("F")}},
	}
	buf := make([]byte, 12)
	if n, err := s.ReadMemory(buf, 11); string(buf[:n]) != "bCDeFghij" || err == nil {
		t.Errorf("read %q, %v", buf[:n], err)
	}
}
