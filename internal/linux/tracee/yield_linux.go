package tracee

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/regular"
)

// NeedsUntraced reports whether a system call, which the thread is about to make by its
// native numbers, does its job only if some process is not traced. If so it returns that
// process, and the reason.
func (t *Thread) NeedsUntraced(number uint64, args [6]uint64) (*Process, error) {
	var reason error
	switch number {
	case unix.SYS_PTRACE:
		switch args[0] {
		case unix.PTRACE_ATTACH, unix.PTRACE_SEIZE:
			return t.wantedProcess(int(int32(args[1])))
		case unix.PTRACE_TRACEME:
			reason = errors.New("it asks its parent to trace it")
		}
	case unix.SYS_CLONE, unix.SYS_CLONE3:
		// We would not see the new thread's call of ptrace.
		if t.CloneFlags(number, args)&unix.CLONE_UNTRACED != 0 {
			reason = errors.New("it is about to trace itself, as a leak checker or crash handler does")
		}
	case unix.SYS_EXECVE:
		reason = t.execNeedsRights(unix.AT_FDCWD, args[0])
	case unix.SYS_EXECVEAT:
		reason = t.execNeedsRights(int(int32(args[0])), args[1])
	}
	if reason == nil {
		return nil, nil
	}
	return t.Process, reason
}

// CloneFlags returns the flags of a call of clone or clone3.
func (t *Thread) CloneFlags(number uint64, args [6]uint64) uint64 {
	switch {
	case number == unix.SYS_CLONE3:
		var flags [8]byte
		copy(flags[:], t.Process.read(args[0], 8))
		return binary.NativeEndian.Uint64(flags[:])
	case runtime.GOARCH == "s390x":
		return args[1]
	}
	return args[0]
}

// wantedProcess finds the thread that has an ID in the caller's PID namespace.
func (t *Thread) wantedProcess(id int) (*Process, error) {
	own, _ := t.ID.Status()
	wanted := t.tree.threads[ptrace.Thread(id)]
	if own.Depth > 0 {
		wanted = nil
		for _, other := range t.tree.threads {
			if status, _ := other.ID.Status(); status.Depth == own.Depth && status.OwnID == id {
				wanted = other
			}
		}
	}
	if wanted == nil || wanted.Process == t.Process {
		return nil, nil
	}
	return wanted.Process, fmt.Errorf("process %d wants to trace it", t.Process.PID)
}

// keepsRights says that the kernel lets our tracees gain privileges.
var keepsRights = sync.OnceValue(func() bool {
	status, _ := ptrace.Thread(unix.Gettid()).Status()
	return status.Can(unix.CAP_SYS_PTRACE)
})

func (t *Thread) execNeedsRights(dir int, addr uint64) error {
	if keepsRights() {
		return nil
	}
	name, _, _ := bytes.Cut(t.Process.read(addr, unix.PathMax), []byte{0})
	from := "cwd"
	if filepath.IsAbs(string(name)) {
		from = "root"
	} else if dir != unix.AT_FDCWD {
		from = "fd/" + strconv.Itoa(dir)
	}
	path := t.ID.Path(from)
	if len(name) > 0 {
		path += "/" + string(name)
	}
	return needsRights(t.ID, path)
}

// programOf returns the file that the kernel loads when a thread runs path: for a script, its interpreter.
func programOf(id ptrace.Thread, path string) string {
	const maxScripts, maxLine = 5, 256
	for range maxScripts {
		file, _, err := regular.Open(path)
		if err != nil {
			break
		}
		head := make([]byte, maxLine)
		n, _ := file.Read(head)
		_ = file.Close()
		line, _, _ := strings.Cut(string(head[:n]), "\n")
		line, isScript := strings.CutPrefix(line, "#!")
		words := strings.Fields(line)
		if !isScript || len(words) == 0 {
			break
		}
		if path = id.Path("cwd") + "/" + words[0]; filepath.IsAbs(words[0]) {
			path = id.Path("root") + words[0]
		}
	}
	return path
}

// LostRights says, at an [Exec], which privilege the new program has not gained.
func (t *Thread) LostRights() error {
	if keepsRights() {
		return nil
	}
	path, _ := os.Readlink(t.ID.Path("exe"))
	return needsRights(t.ID, t.ID.Path("root")+path)
}

// needsRights says which privilege a thread would fail to gain from a program, if it were traced.
func needsRights(id ptrace.Thread, path string) error {
	var file unix.Stat_t
	if keepsRights() {
		return nil
	} else if path = programOf(id, path); unix.Stat(path, &file) != nil {
		return nil
	}
	const setGroup = unix.S_ISGID | unix.S_IXGRP
	capabilities, _ := unix.Getxattr(path, "security.capability", nil)
	if file.Mode&(unix.S_ISUID|unix.S_ISGID) == 0 && capabilities <= 0 {
		return nil
	}
	var system unix.Statfs_t
	var kind string
	switch status, err := id.Status(); {
	case err != nil || status.NoNewPrivs || unix.Statfs(path, &system) == nil && system.Flags&unix.ST_NOSUID != 0:
		return nil
	case file.Mode&unix.S_ISUID != 0 && file.Uid != status.EffectiveUID:
		kind = "is set-user-ID"
	case file.Mode&setGroup == setGroup && file.Gid != status.EffectiveGID:
		kind = "is set-group-ID"
	case capabilities > 0:
		kind = "has capabilities"
	default:
		return nil
	}
	return fmt.Errorf("%s %s, and would lose its rights if traced (only root can trace it)", filepath.Base(path), kind)
}
