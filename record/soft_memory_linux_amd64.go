package record

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/translate"
)

// A softMemory is an address space, which threads and vfork children share.
type softMemory struct {
	pool
	space   *space
	cache   *translate.Cache
	spare   []sharedMemory // the states of threads that have ended
	threads map[*softThread]struct{}
	hooked  []mapping // those that hooks have been placed for

	limited bool            // by RLIMIT_AS
	exposed bool            // it has been opened for writing through /proc
	written map[uint64]bool // whether each file that code has run from can be written to, by inode
}

func (t *softThread) join(m *softMemory) { t.memory, m.threads[t] = m, struct{}{} }

// equip gives a thread what it needs to run translated code.
func (s *translator) equip(t *softThread) (err error) {
	if t.log != nil {
		return nil
	}
	if t.memory == nil {
		if err := s.openMemory(t); err != nil {
			return err
		}
	}
	m := t.memory
	if n := len(m.spare) - 1; n >= 0 {
		t.state, m.spare = m.spare[n], m.spare[:n]
	} else if t.state, err = m.share(t.traced, translate.ThreadSize(s.logSize()), 0, readWrite); err != nil {
		return err
	}
	t.log = m.cache.NewThread(t.state.addr, t.state.bytes, s.out.ticks())
	return nil
}

func (s *translator) openMemory(t *softThread) error {
	space, err := openSpace(s.out, t.pid(), t.id)
	if err != nil {
		return fmt.Errorf("its memory is closed to us (%w)", err)
	}
	m := &softMemory{space: space, threads: map[*softThread]struct{}{}, written: map[uint64]bool{}}
	space.hidden = func(start uint64) bool { return m.holds(span{start, start + 1}) }
	t.join(m)
	if err := s.checkSequences(space); err != nil {
		return err
	}
	outlives := s.options.PID != 0
	if m.cache, err = translate.NewCache(guest{s, t}, outlives); err != nil {
		return err
	}
	s.memories[m] = struct{}{}
	for number, when := range watchedSyscalls {
		m.cache.Watch(number, when)
	}
	if outlives {
		if err := s.lifelines.add(m.cache.Lifeline()); err != nil {
			return err
		}
	}
	if t.watchAddressLimit(); t.traced.Process == s.tree.Root {
		for _, path := range writableFiles(t.id) {
			s.noteWriter(t, path)
		}
	}
	return s.placeHooks(t)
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
	if delete(m.threads, t); len(m.threads) > 0 {
		return
	}
	if delete(s.memories, m); m.cache != nil {
		s.lifelines.remove(m.cache.Lifeline())
	}
	m.space.close()
	m.close()
}

// leavesMemory reports whether a thread is the last that needs our memory in its process.
func (t *softThread) leavesMemory() bool {
	m := t.memory
	if m == nil || m.takenBack || len(m.pieces) == 0 || t.regs.CodeBits() != 64 {
		return false
	}
	for other := range m.threads {
		if !other.releasing() || other.errand == translated {
			return false
		}
	}
	return true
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

// recheck follows a change of code whose extent is not known.
func (s *translator) recheck(t *softThread) error {
	err := s.update(t, nil)
	t.memory.cache.Recheck(guest{s, t})
	return err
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
	var page translate.Page
	page.Bytes, page.Generated = space.snapshot(g.thread.id, start)
	page.Volatile = g.isVolatile(g.thread, m) // it may wait for the reading that the snapshot begins
	return page
}

func (g guest) Share(size int, near uint64) (uint64, []byte, error) {
	var hint uint64
	if near != 0 {
		hint = g.thread.id.FreeBelow(near, uint64(size))
	}
	shared, err := g.thread.memory.share(g.thread.traced, size, hint, unix.PROT_READ|unix.PROT_EXEC)
	return shared.addr, shared.bytes, err
}
