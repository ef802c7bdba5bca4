package record

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/engine/leftover"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/tracee"
)

// A pool is the memory that we share with one address space: pieces of a large, sparse file.
//
// Neither side keeps a descriptor of it, which the program could notice. Instead each piece
// has a spare page at its end, and mremap makes the next piece as a longer copy of that. So
// it also works once the program has closed itself to us, and mlockall leaves it alone.
type pool struct {
	pieces    []piece
	size      uint64 // of them all
	takenBack bool
}

// A piece is a mapping, in the program and here.
type piece struct {
	span
	ours unsafe.Pointer
}

// sharedMemory is the usable part of a piece.
type sharedMemory struct {
	addr  uint64 // in the program
	bytes []byte
}

const readWrite = unix.PROT_READ | unix.PROT_WRITE

// share maps new memory into us and into a thread's address space, if possible at the hint.
func (p *pool) share(thread *tracee.Thread, size int, hint uint64, protection uint64) (shared sharedMemory, err error) {
	err = thread.Borrow(func(c *tracee.Caller) error {
		if len(p.pieces) == 0 {
			if err := p.open(c, thread); err != nil {
				return err
			}
		}
		// The first page is the last piece's spare one again.
		last, whole := p.pieces[len(p.pieces)-1], uint64(size)+2*pageSize
		ours, err := unix.MremapPtr(unsafe.Add(last.ours, last.end-last.start-pageSize), 0, nil, uintptr(whole), unix.MREMAP_MAYMOVE)
		if err != nil {
			return os.NewSyscallError("mremap", err)
		}
		addr, err := copyMapping(c, last.end-pageSize, whole, hint)
		if err != nil {
			return errors.Join(err, unix.MunmapPtr(ours, uintptr(whole)))
		}
		p.add(addr, whole, ours)
		shared = sharedMemory{addr + pageSize, unsafe.Slice((*byte)(unsafe.Add(ours, pageSize)), size)}
		_, err = c.Call(unix.SYS_MPROTECT, addr, whole, protection)
		return err
	})
	if errors.Is(err, unix.ENOMEM) {
		err = yield{errors.New("it has no room for the memory that recording needs")}
	} else if err != nil {
		err = fmt.Errorf("no memory can be shared with it (%w)", err)
	}
	return shared, err
}

func (p *pool) add(addr, size uint64, ours unsafe.Pointer) {
	p.pieces, p.size = append(p.pieces, piece{spanOf(addr, size), ours}), p.size+size
}

func copyMapping(c *tracee.Caller, from, size, hint uint64) (uint64, error) {
	// Only mmap takes a hint, which another thread may have used by now.
	if hint != 0 {
		if place, err := c.Call(unix.SYS_MMAP, hint, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS, ^uint64(0), 0); err == nil {
			return c.Call(unix.SYS_MREMAP, from, 0, size, unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED, place)
		}
	}
	return c.Call(unix.SYS_MREMAP, from, 0, size, unix.MREMAP_MAYMOVE)
}

// open maps the file's first page. No other thread is running: the process is new,
// or has just been attached to.
func (p *pool) open(c *tracee.Caller, thread *tracee.Thread) error {
	// A limit on file sizes or descriptors rules a memfd out. System V segments are
	// the last resort, since the whole machine has only a few thousand.
	addr, ours, err := mapMemfd(c, thread.ID)
	if err != nil && !ptrace.IsGone(err) {
		addr, ours, err = mapSegment(c, thread.ID)
	}
	if err != nil {
		return err
	}
	p.add(addr, pageSize, ours)
	for _, advice := range []uint64{unix.MADV_DONTFORK, unix.MADV_DONTDUMP} {
		if _, err := c.Call(unix.SYS_MADVISE, addr, pageSize, advice); err != nil {
			return err
		}
	}
	if thread.Attached { // it may have called mlockall
		_, err = c.Call(unix.SYS_MUNLOCK, addr, pageSize)
	}
	return err
}

func mapMemfd(c *tracee.Caller, id ptrace.Thread) (addr uint64, ours unsafe.Pointer, err error) {
	const size = 1 << 40
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_FSIZE, &limit) != nil || limit.Cur < size {
		return 0, nil, unix.EFBIG // trying would raise SIGXFSZ
	}
	name, err := c.Scratch([]byte(leftover.PoolName + "\x00"))
	if err != nil {
		return 0, nil, err
	}
	theirs, err := c.Call(unix.SYS_MEMFD_CREATE, name, unix.MFD_CLOEXEC)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _, _ = c.Call(unix.SYS_CLOSE, theirs) }()
	fd, err := unix.Open(id.Path("fd/"+strconv.FormatUint(theirs, 10)), unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, nil, fmt.Errorf("opening its memfd: %s", err.Error())
	}
	defer unix.Close(fd)
	if err = unix.Ftruncate(fd, size); err == nil {
		ours, err = unix.MmapPtr(fd, 0, nil, pageSize, readWrite, unix.MAP_SHARED)
	}
	if err != nil {
		return 0, nil, err
	}
	if addr, err = c.Call(unix.SYS_MMAP, 0, pageSize, unix.PROT_READ, unix.MAP_SHARED, theirs, 0); err != nil {
		_ = unix.MunmapPtr(ours, pageSize)
	}
	return addr, ours, err
}

func mapSegment(c *tracee.Caller, id ptrace.Thread) (addr uint64, ours unsafe.Pointer, err error) {
	const size, shmNoReserve, shmExec = 16 << 30, 0o10000, 0o100000
	if !id.SharesIPC() {
		return 0, nil, errors.New("it is in another IPC namespace")
	}
	segment, err := unix.SysvShmGet(unix.IPC_PRIVATE, size, unix.IPC_CREAT|shmNoReserve|0o700)
	if err != nil {
		return 0, nil, os.NewSyscallError("shmget", err)
	}
	all, err := unix.SysvShmAttach(segment, 0, 0)
	// Linux lets the program attach it even so, and frees it with its last user.
	_, _ = unix.SysvShmCtl(segment, unix.IPC_RMID, nil)
	if err != nil {
		return 0, nil, os.NewSyscallError("shmat", err)
	}
	ours = unsafe.Pointer(&all[0])
	_ = unix.MunmapPtr(unsafe.Add(ours, pageSize), size-pageSize)
	// The program may have become another user.
	var info unix.SysvShmDesc
	status, _ := id.Status()
	if _, err := unix.SysvShmCtl(segment, unix.IPC_STAT, &info); err == nil {
		info.Perm.Uid = status.EffectiveUID
		_, _ = unix.SysvShmCtl(segment, unix.IPC_SET, &info)
	}
	if addr, err = c.Call(unix.SYS_SHMAT, uint64(segment), 0, shmExec); err == nil {
		_, err = c.Call(unix.SYS_MUNMAP, addr+pageSize, size-pageSize)
	}
	if err != nil {
		_ = unix.MunmapPtr(ours, pageSize)
	}
	return addr, ours, err
}

func (p *pool) holds(s span) bool {
	return slices.ContainsFunc(p.pieces, func(piece piece) bool { return s.overlaps(piece.span) })
}

// takeBack unmaps it all from the program. The thread must not be entering a system call.
func (p *pool) takeBack(thread *tracee.Thread) error {
	p.takenBack = true
	return thread.Borrow(func(c *tracee.Caller) (err error) {
		for _, piece := range p.pieces {
			// What stays does no harm.
			if _, callErr := c.Call(unix.SYS_MUNMAP, piece.start, piece.end-piece.start); !tracee.Refused(callErr) {
				err = cmp.Or(err, callErr)
			}
		}
		return err
	})
}

func (p *pool) close() {
	for _, piece := range p.pieces {
		_ = unix.MunmapPtr(piece.ours, uintptr(piece.end-piece.start)) // it fails only for a bad range
	}
}
