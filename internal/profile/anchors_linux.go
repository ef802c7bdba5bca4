package profile

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/unwind"
)

// A stack that is deeper than the kernel's copy cannot be finished from memory
// that was read at another time, unless something shows that its outer frames are
// the same. An anchor shows that. It is a hardware watchpoint on the slot of a
// return address, and the memory above, read after the watchpoint was set. Every
// call writes its slot. So if a later sample's stack runs through the slot, and
// nothing has written it, that call has been open all along, and its callers
// are those in the memory that was read.

const (
	maxAnchors = 3 // of x86's four debug registers
	// maxOuterStack is the most memory that an anchor reads.
	maxOuterStack = 16 << 20
	// savedArea covers the registers that a function saves below its return address.
	savedArea = 512
)

type anchor struct {
	watch  *perfevent.Event
	sp     uint64   // the caller's stack pointer, just above the slot
	memory abi.Span // from a little below the slot on
	// Nothing wrote the slot between these times, and the memory was read before them.
	from, until uint64
}

// A deepThread is one that has had a stack deeper than the copy.
type deepThread struct {
	anchors []*anchor
	wanted  *sample // the batch's latest sample that no anchor completed
	program *program
	// The next anchor waits the longer, the more of them have been of no use.
	attempts, useless int
	notBefore         uint64
}

type anchors struct {
	recorder *recorder
	copySize int
	threads  map[int32]*deepThread
	wanting  []*deepThread
	stack    unwind.Stack
}

func newAnchors(r *recorder, copySize int) anchors {
	return anchors{recorder: r, copySize: copySize, threads: map[int32]*deepThread{}}
}

// complete returns the whole stack of a sample whose copy held only the frames found.
func (a *anchors) complete(s *sample, p *program, found []unwind.Frame) ([]unwind.Frame, bool) {
	t := a.threads[s.tid]
	if t == nil {
		t = &deepThread{}
		a.threads[s.tid] = t
	}
	t.anchors = slices.DeleteFunc(t.anchors, func(an *anchor) bool { return !an.holdsAt(s.time) })
	for _, an := range t.anchors {
		if s.time > an.from && a.runsThrough(an, s, p, found) {
			t.useless = 0
			return a.stack.Frames, true
		}
	}
	if t.wanted == nil {
		a.wanting = append(a.wanting, t)
	}
	t.wanted, t.program = s, p
	return nil, false
}

// runsThrough walks a sample with an anchor's memory. The slot must be that of a
// frame that was found in the copy, though the last one's may lie beyond it.
func (a *anchors) runsThrough(an *anchor, s *sample, p *program, found []unwind.Frame) bool {
	above := func(frame unwind.Frame) bool { return frame.SP >= an.sp }
	i := slices.IndexFunc(found, above)
	if i < 0 {
		i = len(found)
	} else if found[i].SP != an.sp {
		return false
	}
	a.walk(s, p, &an.memory)
	if !a.stack.Complete() || i >= len(a.stack.Frames) {
		return false
	}
	// The watchpoint does not see the kernel write a signal frame over the slot.
	frame, word := a.stack.Frames[i], s.state.Arch.WordSize()
	return frame.SP == an.sp && frame.AfterCall &&
		bytes.HasPrefix(an.memory.Bytes[savedArea-word:], binary.LittleEndian.AppendUint64(nil, frame.PC)[:word])
}

// holdsAt reports false, and closes the anchor, if the slot may have been written by then.
func (an *anchor) holdsAt(time uint64) bool {
	if time <= an.until {
		return true
	}
	an.until = perfevent.Now()
	if writes, _ := an.watch.Values(); len(writes) == 1 && writes[0] == 0 {
		return true
	}
	_ = an.watch.Close()
	return false
}

func (a *anchors) walk(s *sample, p *program, beyond *abi.Span) {
	a.recorder.unwinder.Walk(&a.stack, p.space, &s.state, &sampleMemory{s, p, beyond})
}

// drop sets anchors for the samples to come of the threads that lacked one. It is
// due at the end of each batch.
func (a *anchors) drop() {
	const pause, perByte, maxDoublings = 2 * time.Millisecond, 10 * time.Nanosecond, 8
	for _, t := range a.wanting {
		if s := t.wanted; a.threads[s.tid] == t && s.time > t.notBefore {
			read := a.dropFor(t, s)
			t.notBefore = perfevent.Now() + uint64(pause+time.Duration(read)*perByte)<<min(t.useless, maxDoublings)
			t.attempts++
			t.useless++
		}
		t.wanted = nil
	}
	a.wanting = a.wanting[:0]
}

// dropFor returns how many bytes it has read.
func (a *anchors) dropFor(t *deepThread, s *sample) int {
	sp, arch := s.state.SP(), s.state.Arch
	top, slack := ownStack(s.pid, s.tid)
	if top-sp >= maxOuterStack { // another stack, or too large a one
		top, slack = sp+uint64(a.copySize), 0
	}
	// This read has a use of its own: the kernel's copy stops at a page that was
	// never touched, and there will be none from now on.
	size := top - sp + savedArea
	outer := abi.Span{Addr: sp, Bytes: make([]byte, size)}
	n, _ := liveMemory(s.tid).ReadMemory(outer.Bytes, sp)
	if arch != abi.AMD64 && arch != abi.I386 || size < uint64(a.copySize) || slack == 0 {
		return n
	}

	// This walk mixes two moments, so it only suggests a slot.
	a.walk(s, t.program, nil)
	i := len(a.stack.Frames)
	a.walk(s, t.program, &abi.Span{Addr: sp, Bytes: outer.Bytes[:n]})
	frames := a.stack.Frames
	// A watchpoint sees one thread's writes, so the stack must not be a coroutine's.
	if !a.stack.Complete() || i >= len(frames) || top-frames[len(frames)-1].SP > slack {
		return n
	}
	// The oldest call lasts longest, but a younger one is within reach of deeper samples.
	if t.attempts%2 == 1 {
		i = slices.IndexFunc(frames[:i+1], func(f unwind.Frame) bool { return f.SP-sp >= uint64(a.copySize)*3/4 })
	}
	if i <= 0 || frames[i].SP > top || slices.ContainsFunc(t.anchors, func(an *anchor) bool { return an.sp == frames[i].SP }) {
		return n
	}
	if len(t.anchors) == maxAnchors {
		_ = t.anchors[0].watch.Close()
		t.anchors = slices.Delete(t.anchors, 0, 1)
	}
	if an := newAnchor(s.tid, frames[i].SP, arch, top); an != nil {
		t.anchors = append(t.anchors, an)
	}
	return 2 * n
}

// newAnchor returns nil if the thread has ended, or the kernel refuses.
func newAnchor(tid int32, sp uint64, arch abi.Arch, top uint64) *anchor {
	const onWrite = 2
	word := uint64(arch.WordSize())
	watch, err := perfevent.Open(&unix.PerfEventAttr{
		Type: unix.PERF_TYPE_BREAKPOINT, Bp_type: onWrite, Ext1: sp - word, Ext2: word, Sample: 1,
		Bits: unix.PerfBitDisabled | unix.PerfBitPinned | unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv,
	}, int(tid), perfevent.AnyCPU)
	if err != nil {
		return nil
	}
	an := &anchor{watch: watch, sp: sp, memory: abi.Span{Addr: sp - savedArea, Bytes: make([]byte, top-sp+2*savedArea)}}
	n := 0
	if watch.EnableFor(1) == nil { // so the program pays for one trap at most
		n, _ = liveMemory(tid).ReadMemory(an.memory.Bytes, an.memory.Addr)
	}
	if n < savedArea {
		_ = watch.Close()
		return nil
	}
	an.memory.Bytes, an.from = an.memory.Bytes[:n], perfevent.Now()
	an.until = an.from
	return an
}

// ownStack returns an address at the top of the stack that a thread began on, or
// 0, and how far below it the first frame may be.
func ownStack(pid, tid int32) (top, slack uint64) {
	if pid == tid {
		return ptrace.Thread(pid).StackStart(), 4 << 10
	}
	// glibc keeps a thread's list of robust mutexes above its stack and thread-local data.
	var head, size uintptr
	_, _, _ = unix.Syscall(unix.SYS_GET_ROBUST_LIST, uintptr(tid), uintptr(unsafe.Pointer(&head)), uintptr(unsafe.Pointer(&size)))
	return uint64(head), 256 << 10
}

// forget is due when a thread ends or calls exec.
func (a *anchors) forget(tid int32) {
	if t := a.threads[tid]; t != nil {
		for _, an := range t.anchors {
			_ = an.watch.Close()
		}
		delete(a.threads, tid)
	}
}

// close forgets all threads.
func (a *anchors) close() {
	for tid := range a.threads {
		a.forget(tid)
	}
}
