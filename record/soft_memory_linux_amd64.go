package record

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/ptrace"
	"github.com/backtrail/backtrail/internal/translate"
)

// A softMemory is an address space, which threads and vfork children share.
type softMemory struct {
	space     *space
	cache     *translate.Cache
	shared    []sharedMemory
	spare     []sharedMemory // the states of threads that have ended
	threads   int
	hooked    []mapping // those that hooks have been placed for
	abandoned bool      // its threads are let go at their next stop
}

// sharedMemory is System V shared memory. Unlike a memfd it takes no descriptor,
// which another thread of the program could notice.
type sharedMemory struct {
	addr  uint64 // in the program
	bytes []byte
}

// equip gives a thread what it needs to run translated code.
func (s *translator) equip(t *softThread) (err error) {
	if t.log != nil {
		return nil
	}
	if t.memory == nil {
		space, err := openSpace(s.out, t.process.pid, t.id)
		if err != nil {
			return fmt.Errorf("its memory is closed to us (%w)", err)
		}
		m := &softMemory{space: space, threads: 1}
		space.hidden = func(start uint64) bool { return m.holdsOurs(span{start, start + 1}) }
		t.memory = m
		if err = s.checkSequences(space); err == nil {
			m.cache, err = translate.NewCache(guest{s, t}, watchedSyscalls)
		}
		if err == nil {
			err = s.placeHooks(t)
		}
		if err != nil {
			return err
		}
	}
	m := t.memory
	if n := len(m.spare) - 1; n >= 0 {
		t.state, m.spare = m.spare[n], m.spare[:n]
	} else if t.state, err = s.share(t, translate.ThreadSize(s.logSize()), 0, 0); err != nil {
		return err
	}
	t.log = m.cache.NewThread(t.state.addr, t.state.bytes, s.out.ticks())
	return nil
}

// logSize trades memory for time: a thread stops whenever its log is full, which
// with 1 MiB costs a tenth more than with 4. If only the end of a trace is kept, most
// of a log that is larger than that need never be read.
func (s *translator) logSize() int {
	const fewThreads = 4
	switch {
	case len(s.threads) > fewThreads:
		return 1 << 20
	case len(s.threads) == 1:
		return int(max(4<<20, 4*min(s.options.Last, 16<<20)&^(pageSize-1)))
	}
	return 4 << 20
}

// unequip takes the rest of a thread's log, and parts the thread from its address space.
func (s *translator) unequip(t *softThread) {
	m := t.memory
	if t.log != nil {
		s.collect(t)
		t.log.Close()
		m.spare = append(m.spare, t.state)
	}
	t.log, t.memory, t.pace = nil, nil, pace{}
	if m == nil {
		return
	}
	if m.threads--; m.threads == 0 {
		m.space.close()
		for _, shared := range m.shared {
			_ = unix.SysvShmDetach(shared.bytes) // it fails only for memory that is not attached
		}
	}
}

// Flags of shmget and shmat that package unix lacks.
const (
	shmNoReserve = 0o10000
	shmExec      = 0o100000
)

// share maps new memory into us and into a thread's address space, if possible
// at the hint.
func (s *translator) share(t *softThread, size int, hint uint64, flags uint64) (shared sharedMemory, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("no memory can be shared with it (%w)", err)
		}
	}()
	if !t.id.SharesIPC() {
		return shared, errors.New("it is in another IPC namespace")
	}
	id, err := unix.SysvShmGet(unix.IPC_PRIVATE, size, unix.IPC_CREAT|shmNoReserve|0o700)
	if err != nil {
		return shared, os.NewSyscallError("shmget", err)
	}
	shared.bytes, err = unix.SysvShmAttach(id, 0, 0)
	// Linux lets the program attach it even so, and frees it with its last user.
	_, _ = unix.SysvShmCtl(id, unix.IPC_RMID, nil)
	if err != nil {
		return shared, os.NewSyscallError("shmat", err)
	}
	var site uint64
	if t.memory.cache != nil {
		site = t.memory.cache.SyscallSite()
	} else if t.attached {
		if site = findSyscall(t.memory.space); site == 0 {
			return shared, errors.Join(errors.New("its code has no system call to borrow"), unix.SysvShmDetach(shared.bytes))
		}
	}
	err = s.tracer.Borrow(t.id, site, func(c *ptrace.Caller) (err error) {
		shared.addr, err = c.Call(unix.SYS_SHMAT, uint64(id), hint, flags)
		if _, refused := errors.AsType[*ptrace.CallError](err); refused {
			// The hint may be taken by now, or the program may have become another user.
			giveTo(t.id, id)
			shared.addr, err = c.Call(unix.SYS_SHMAT, uint64(id), 0, flags)
		}
		for _, advice := range []uint64{unix.MADV_DONTFORK, unix.MADV_DONTDUMP} {
			if err == nil {
				_, err = c.Call(unix.SYS_MADVISE, shared.addr, uint64(size), advice)
			}
		}
		return err
	})
	if err != nil {
		_ = unix.SysvShmDetach(shared.bytes)
		return shared, err
	}
	t.memory.shared = append(t.memory.shared, shared)
	return shared, nil
}

// giveTo makes a thread's user the owner of shared memory. If that fails, so does attaching it.
func giveTo(thread ptrace.Thread, id int) {
	var info unix.SysvShmDesc
	status, err := thread.Status()
	if _, statErr := unix.SysvShmCtl(id, unix.IPC_STAT, &info); err == nil && statErr == nil {
		info.Perm.Uid = status.EffectiveUID
		_, _ = unix.SysvShmCtl(id, unix.IPC_SET, &info)
	}
}

func (m *softMemory) holdsOurs(s span) bool {
	return slices.ContainsFunc(m.shared, func(shared sharedMemory) bool { return s.overlaps(spanOf(shared.addr, uint64(len(shared.bytes)))) })
}

func (m *softMemory) holdsCode(s span) bool {
	return slices.ContainsFunc(m.space.mappings, func(code mapping) bool { return s.overlaps(span{code.Start, code.End}) })
}

// update follows a change of mappings.
func (s *translator) update(t *softThread, changed []span) error {
	m := t.memory
	for _, span := range changed {
		m.cache.Invalidate(span.start, span.end)
	}
	m.space.refresh(t.id)
	m.cache.Resync()
	return cmp.Or(s.checkSequences(m.space), s.placeHooks(t))
}

func (m *softMemory) readWord(addr uint64) (uint64, bool) {
	var word [8]byte
	n := len(m.space.read(word[:], addr))
	return binary.LittleEndian.Uint64(word[:]), n == len(word)
}

// A guest is a program, as the translator reaches it through a stopped thread.
type guest struct {
	*translator
	thread *softThread
}

func (g guest) Page(start uint64) translate.Page {
	space := g.thread.memory.space
	m := space.find(start)
	if m == nil {
		return translate.Page{}
	}
	// Shared memory can be written through another mapping.
	page := translate.Page{Volatile: m.Perms[1] == 'w' || m.Perms[3] == 's'}
	page.Bytes, page.Generated = space.snapshot(g.thread.id, start)
	return page
}

func (g guest) Share(size int, near uint64) (uint64, []byte, error) {
	var hint uint64
	if near != 0 {
		hint = g.thread.id.FreeBelow(near, uint64(size))
	}
	shared, err := g.share(g.thread, size, hint, shmExec|unix.SHM_RDONLY)
	return shared.addr, shared.bytes, err
}
