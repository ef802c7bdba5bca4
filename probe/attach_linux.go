package probe

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/ptrace"
)

// attach probes a running process. It stops a thread only if it has to ask the
// program something, since a stop makes some system calls fail.
func (s *session) attach() error {
	status, err := ptrace.Thread(s.PID).Status()
	if err != nil {
		return fmt.Errorf("attaching to process %d: %w", s.PID, unix.ESRCH)
	}
	tracer, ids, err := ptrace.Attach(status.PID)
	if err != nil {
		return err
	}
	sp, err := s.openSpace(ids[0])
	if err != nil {
		return err
	}
	s.tracer, s.underway = tracer, true
	k := newTask(status.PID, sp)
	for _, id := range ids {
		own, _ := id.Status()
		t := s.addThread(id, k)
		t.mask, t.home = own.Blocked, sleepingSP(id)
	}
	t := s.threads[ids[0]]
	if status.Ignored.Has(unix.SIGTRAP) {
		k.trapHandler = ignoreSignal
	}
	t.home = cmp.Or(mainStack(t.id, status.PID), t.home)
	added, err := s.findModules(t)
	s.fail(err)
	s.fail(s.question(t, added, status.Caught.Has(unix.SIGTRAP)))
	for _, p := range s.catalog.unmatched() {
		if s.failure == nil {
			s.warn("no function matches %s yet; waiting for a library that has one", p.Function)
		}
	}
	return nil
}

// sleepingSP returns the stack pointer of a thread that is in a system call, or 0.
func sleepingSP(id ptrace.Thread) uint64 {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", id))
	fields := strings.Fields(string(line))
	if len(fields) < 3 {
		return 0
	}
	sp, _ := strconv.ParseUint(fields[len(fields)-2], 0, 64)
	return sp
}

func mainStack(id ptrace.Thread, pid int) uint64 {
	maps, _ := id.Mappings()
	if i := slices.IndexFunc(maps, func(m ptrace.Mapping) bool { return m.Name == "[stack]" }); i >= 0 && int(id) == pid {
		return maps[i].End
	}
	return 0
}

// question finds out what we would have seen from the start, and places the
// modules: the handler of SIGTRAP, and what indirect functions resolve to.
func (s *session) question(t *thread, added []module, caught bool) (err error) {
	var resolvers []placement
	for _, m := range added {
		for _, f := range m.functions {
			if f.resolves && m.Start <= f.start+m.bias && f.start+m.bias < m.End {
				resolvers = append(resolvers, placement{f, []uint64{f.start + m.bias}})
			}
		}
	}
	var chosen []uint64
	if caught || len(resolvers) > 0 {
		if err := s.halt(t); err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, s.resume(t)) }()
		err = s.borrow(t, func(b *borrowed) (err error) {
			if caught {
				t.task.trapHandler, _, err = b.queryAction()
			}
			if err == nil && len(resolvers) > 0 {
				chosen, err = b.resolve(resolvers)
			}
			return err
		})
	}
	for _, m := range added {
		if err == nil {
			err = s.placeModule(t, &m)
		}
	}
	for i, addr := range chosen {
		if err == nil && addr != 0 { // else the dynamic linker has yet to call it
			err = s.resolved(t, resolvers[i].function, addr)
		}
	}
	return err
}

// halt stops a running thread, and handles whatever it reports before.
func (s *session) halt(t *thread) error {
	for {
		if err := t.id.Interrupt(); err != nil {
			return err
		}
		stop, err := s.tracer.WaitFor(t.id)
		if err != nil {
			return err
		}
		if stop.Kind != ptrace.Paused && stop.Kind != ptrace.Suspended {
			s.handle(stop)
			continue
		}
		t.stop, t.signal, t.loaded = stop.Kind, 0, false
		if err := t.load(); err != nil {
			return err
		}
		t.changed = stop.Kind == ptrace.Paused && t.regs.RetryWait()
		return nil
	}
}

// resolve calls resolvers. They return to the program's entry point, which never runs again.
func (b *borrowed) resolve(resolvers []placement) (chosen []uint64, err error) {
	sp := b.task.space
	entry, err := sp.auxiliary(b.id, auxEntry)
	if err != nil {
		return nil, err
	}
	entry = sp.target.Arch.Address(entry)
	features, _ := sp.auxiliary(b.id, auxHWCap)
	original := sp.read(make([]byte, len(sp.target.Trap)), entry)
	err = sp.write(sp.target.Trap, entry)
	for _, r := range resolvers {
		if err == nil {
			var addr uint64
			addr, err = b.call(r.points[0], features, entry)
			chosen = append(chosen, addr)
		}
	}
	return chosen, cmp.Or(err, sp.write(original, entry))
}
