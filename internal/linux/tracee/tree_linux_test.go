package tracee

import (
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/testenv"
)

// follow starts a shell script, and passes each event to see before it resumes the thread.
func follow(t *testing.T, script string, see func(Event)) (status unix.WaitStatus) {
	sh := testenv.Tool(t, "sh")
	err := OnOwnThread(func() error {
		tree, err := Start(sh, []string{"sh", "-c", script, sh}, [3]*os.File{os.Stdin, os.Stdout, os.Stderr})
		if err != nil {
			return err
		}
		defer tree.Close()
		for event, err := tree.Next(); !errors.Is(err, io.EOF); event, err = tree.Next() {
			if err != nil {
				return err
			}
			if see(event); event.Kind != Born && event.Kind != Gone {
				if err := event.Thread.ID.Resume(event.Signal); err != nil {
					t.Error(err)
				}
			}
		}
		status, err = tree.ExitStatus(nil)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return status
}

func TestFollowsAProgramAndLeavesOtherChildren(t *testing.T) {
	other := exec.Command(testenv.Tool(t, "sh"), "-c", ":")
	if err := other.Start(); err != nil {
		t.Fatal(err)
	}
	seen, known := map[Kind]int{}, map[*Thread]bool{}
	status := follow(t, `(exit 1); exec "$0" -c 'exit 5'`, func(event Event) {
		if seen[event.Kind]++; known[event.Thread] == (event.Kind == Born) || event.Parent != nil && !known[event.Parent] {
			t.Errorf("%+v comes out of turn", event)
		}
		known[event.Thread] = true
	})
	delete(seen, Signal)
	if want := map[Kind]int{Born: 2, Paused: 2, Clone: 1, Exec: 1, Exiting: 2, Gone: 2}; !maps.Equal(seen, want) || status.ExitStatus() != 5 {
		t.Errorf("events %v and status %#x, want %v and 5", seen, status, want)
	}
	if err := other.Wait(); err != nil {
		t.Errorf("the other child: %v", err)
	}
}

func TestBorrowedThreadMakesCallsAndRunsOn(t *testing.T) {
	borrowed := 0
	status := follow(t, `(exit 1); exec "$0" -c 'exit 5'`, func(event Event) {
		if event.Kind != Paused && event.Kind != Clone && event.Kind != Exec {
			return
		}
		borrowed++
		err := event.Thread.Borrow(func(c *Caller) error {
			if _, err := c.Call(unix.SYS_CLOSE, 1<<20); !Refused(err) || !errors.Is(err, unix.EBADF) {
				t.Errorf("closing a bad descriptor: %v", err)
			}
			pid, err := c.Call(unix.SYS_GETPID)
			if int(pid) != event.Thread.Process.PID {
				t.Errorf("process %d calls itself %d", event.Thread.Process.PID, pid)
			}
			return err
		})
		if err != nil {
			t.Error(err)
		}
	})
	if borrowed != 4 || status.ExitStatus() != 5 {
		t.Errorf("status %#x after %d stops", status, borrowed)
	}
}
