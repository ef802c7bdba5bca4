package outfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestMain(m *testing.M) {
	path := os.Getenv("OUTFILE_TEST_PATH")
	if path == "" {
		os.Exit(m.Run())
	}
	// As a child, it writes until its input ends.
	err := Write(path, os.Stdout, func(w io.Writer) error {
		fmt.Fprintln(os.Stderr, "begun")
		_, err := io.Copy(w, io.MultiReader(strings.NewReader("new"), os.Stdin))
		fmt.Fprintln(os.Stderr, "a note")
		return err
	})
	if err != nil {
		os.Exit(1)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func oldFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "out")
	check(t, errors.Join(os.WriteFile(path, []byte("old"), 0o600), os.Chmod(path, 0o640)))
	return path
}

// holds wants a file to have some contents, and its folder so many entries.
func holds(t *testing.T, path, want string, entries int) {
	t.Helper()
	got, err := os.ReadFile(path)
	if all, _ := os.ReadDir(filepath.Dir(path)); err != nil || string(got) != want || len(all) != entries {
		t.Errorf("%s has %q (%v), want %q; its folder has %v", path, got, err, want, all)
	}
}

func writeNew(w io.Writer) error {
	_, err := io.WriteString(w, "new")
	return err
}

func TestOnlyAWholeFileReplacesAnother(t *testing.T) {
	path := oldFile(t)
	for _, target := range []string{path, path + ".absent"} {
		err := Write(target, nil, func(w io.Writer) error {
			check(t, writeNew(w))
			return &os.PathError{Op: "write", Path: w.(*os.File).Name(), Err: syscall.ENOSPC}
		})
		if want := "write " + target + ": no space left on device"; fmt.Sprint(err) != want {
			t.Errorf("got %v, want %s", err, want)
		}
		holds(t, path, "old", 1)
	}
	check(t, Write(path, nil, writeNew))
	holds(t, path, "new", 1)
	if info, _ := os.Stat(path); info.Mode() != 0o640 {
		t.Errorf("mode %v", info.Mode())
	}
	if err := Write("/dev/full", nil, writeNew); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("/dev/full: %v", err)
	}
}

func TestLinksAndPipesStay(t *testing.T) {
	path, dir := oldFile(t), t.TempDir()
	link, dangling, fifo := filepath.Join(dir, "link"), filepath.Join(dir, "dangling"), filepath.Join(dir, "fifo")
	check(t, errors.Join(os.Symlink(path, link), os.Symlink("made", dangling), syscall.Mkfifo(fifo, 0o600)))
	if !Overwrites(link, path) || !Overwrites(link, filepath.Dir(path)) || Overwrites(link, dir) || Overwrites(dangling, path) {
		t.Error("inputs are mistaken")
	}
	reader, err := os.OpenFile(fifo, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	check(t, err)
	defer reader.Close()
	check(t, errors.Join(Write(link, nil, writeNew), Write(dangling, nil, writeNew), Write(fifo, nil, writeNew)))
	holds(t, path, "new", 1)
	holds(t, filepath.Join(dir, "made"), "new", 4)
	if got, _ := io.ReadAll(reader); string(got) != "new" {
		t.Errorf("the pipe has %q", got)
	}
}

func writer(t *testing.T, path string) *exec.Cmd {
	// A test that runs in the background would pass on that SIGINT is ignored.
	cmd := exec.CommandContext(t.Context(), "env", "--default-signal", os.Args[0])
	cmd.Env = append(os.Environ(), "OUTFILE_TEST_PATH="+path)
	return cmd
}

func TestDescriptorsKeepWhatTheyHold(t *testing.T) {
	for _, name := range []string{"/dev/stdout", "/dev/fd/3"} {
		path := oldFile(t)
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		check(t, err)
		cmd := writer(t, name)
		if cmd.ExtraFiles = []*os.File{file}; name == "/dev/stdout" {
			cmd.Stdout = file
		}
		check(t, errors.Join(cmd.Run(), file.Close()))
		holds(t, path, "oldnew", 1)
	}
}

func TestSignalsLeaveNothingBehind(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE} {
		path := oldFile(t)
		cmd := writer(t, path)
		stdin, errIn := cmd.StdinPipe()
		stderr, errOut := cmd.StderrPipe()
		check(t, errors.Join(errIn, errOut, cmd.Start()))
		_, err := stderr.Read(make([]byte, 100))
		check(t, err)
		if sig == syscall.SIGPIPE {
			check(t, errors.Join(stderr.Close(), stdin.Close(), cmd.Wait()))
			holds(t, path, "new", 1)
			continue
		}
		check(t, cmd.Process.Signal(sig))
		if err := cmd.Wait(); cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != sig {
			t.Errorf("after %v: %v", sig, err)
		}
		holds(t, path, "old", 1)
	}
}
