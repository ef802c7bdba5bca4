package tracee

import (
	"bytes"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/regset"
)

// The system calls of x86-64 that an interruption changes.
const (
	sysRead, sysWrite, sysPoll, sysReadv, sysWritev        = 0, 1, 7, 19, 20
	sysSendfile, sysConnect, sysAccept, sysAccept4         = 40, 42, 43, 288
	sysSendto, sysRecvfrom, sysSendmsg, sysRecvmsg         = 44, 45, 46, 47
	sysSemop, sysSemtimedop, sysSigtimedwait               = 65, 220, 128
	sysIOGetevents, sysIOPgetevents, sysIOUringEnter       = 208, 333, 426
	sysEpollWait, sysEpollPwait, sysEpollPwait2            = 232, 281, 441
	sysSplice, sysRecvmmsg, sysSendmmsg, sysGetrandom      = 275, 299, 307, 318
	sysPread, sysPreadv, sysPreadv2, sysPwritev2, sysTotal = 17, 295, 327, 328, 442
)

// A timeoutArg says which argument limits a wait, unless that is 0.
type timeoutArg struct {
	arg          int
	milliseconds bool // or else it points to a timespec
	ring         bool // or to a ringWait
}

// ringWait is the kernel's io_uring_getevents_arg.
type ringWait struct{ Mask, Sizes, Timespec uint64 }

// A shape says how a call names the data that it moves.
type shape uint8

const (
	noData   shape = iota
	buffer         // an address and a length, in arguments 1 and 2
	iovecs         // likewise, a list of those
	message        // a msghdr in argument 1
	messages       // a list of mmsghdrs, which the result counts
	fromFile       // a length in argument 3
	spliced        // two descriptors, in arguments 0 and 2, and a length in argument 4
	random         // an address and a length, in arguments 0 and 1
)

// A fragileCall is one that an interruption changes.
type fragileCall struct {
	timeout timeoutArg
	events  int16 // what it waits for on the descriptor in its first argument
	shape   shape
	flags   int // the argument with its MSG_ flags, or 0
}

var fragileCalls = [sysTotal]*fragileCall{
	sysEpollWait: {timeout: timeoutArg{arg: 3, milliseconds: true}}, sysEpollPwait: {timeout: timeoutArg{arg: 3, milliseconds: true}},
	sysEpollPwait2: {timeout: timeoutArg{arg: 3}}, sysIOUringEnter: {timeout: timeoutArg{arg: 4, ring: true}},
	sysSigtimedwait: {timeout: timeoutArg{arg: 2}}, sysSemtimedop: {timeout: timeoutArg{arg: 3}},
	sysIOGetevents: {timeout: timeoutArg{arg: 4}}, sysIOPgetevents: {timeout: timeoutArg{arg: 4}},
	sysSemop: {}, sysGetrandom: {shape: random}, sysSplice: {events: unix.POLLIN, shape: spliced},

	sysAccept: {events: unix.POLLIN}, sysAccept4: {events: unix.POLLIN},
	sysRead: {events: unix.POLLIN, shape: buffer}, sysReadv: {events: unix.POLLIN, shape: iovecs},
	sysPread: {events: unix.POLLIN, shape: buffer}, sysPreadv: {events: unix.POLLIN, shape: iovecs}, sysPreadv2: {events: unix.POLLIN, shape: iovecs},
	sysRecvfrom: {events: unix.POLLIN, shape: buffer, flags: 3}, sysRecvmsg: {events: unix.POLLIN, shape: message, flags: 2},
	sysRecvmmsg: {events: unix.POLLIN, shape: messages, flags: 3},

	sysConnect: {events: unix.POLLOUT}, sysSendfile: {events: unix.POLLOUT, shape: fromFile},
	sysWrite: {events: unix.POLLOUT, shape: buffer}, sysWritev: {events: unix.POLLOUT, shape: iovecs}, sysPwritev2: {events: unix.POLLOUT, shape: iovecs},
	sysSendto: {events: unix.POLLOUT, shape: buffer, flags: 3}, sysSendmsg: {events: unix.POLLOUT, shape: message, flags: 2},
	sysSendmmsg: {events: unix.POLLOUT, shape: messages, flags: 3},
}

func fragile(number int64) *fragileCall {
	if uint64(number) >= sysTotal {
		return nil
	}
	return fragileCalls[number]
}

func mayTimeOut(number int64) bool {
	c := fragile(number)
	return c != nil && (c.timeout.arg != 0 || c.events != 0)
}

// mayBeCut reports whether the registers of an x86-64 thread show a call that an
// interruption may have changed.
func mayBeCut(regs *regset.Regs) bool {
	c, result := fragile(regs.Signed(regs.Target.Restart)), regs.Signed(regs.Target.Result)
	switch {
	case c == nil:
		return false
	case result > 0:
		return c.shape != noData && (c.shape != buffer || uint64(result) < regs.SyscallArgs()[2])
	}
	return result == -int64(unix.EINTR) || result == -restartUnlessHandled
}

// A rest is what remains to be done of a call.
type rest struct {
	fragileCall
	fd           int32 // the one that it waits for
	ring         ringWait
	done         uint64
	number       uint64
	args         [6]uint64
	left, vector uint64 // the iovecs of further pieces, which take the place of arguments 1 and 2
	deadline     moment
	filtered     bool
	expired      unix.Errno
}

// restOf returns nil if nothing remains of the call, or if it can simply start again.
func (t *Thread) restOf(regs *regset.Regs) *rest {
	number := regs.Signed(regs.Target.Restart)
	r := &rest{fragileCall: *fragile(number), number: uint64(number), args: regs.SyscallArgs(), expired: unix.EAGAIN}
	r.done = uint64(max(regs.Signed(regs.Target.Result), 0))
	if !bytes.Equal(t.Process.read(regs.PC()-syscallSize, syscallSize), regs.Target.Syscall) {
		return nil // int 0x80 has other numbers
	}
	var file file
	if r.fd = int32(r.args[0]); r.events != 0 {
		file = t.describe(int(r.fd), r.events)
	}
	if r.shape == spliced && file.pipe {
		// It waits for a pipe only while that is empty, and ends when it has emptied it.
		if r.done > 0 {
			r.args[4] = min(r.args[4], r.done+file.queued)
		}
		if r.done > 0 || file.queued > 0 {
			r.fd, r.events = int32(r.args[2]), unix.POLLOUT
			file = t.describe(int(r.fd), r.events)
		}
	}
	if r.done > 0 && !t.goesOn(r, &file) {
		return nil
	}
	if r.done > 0 && r.flagBits()&unix.MSG_PEEK != 0 { // nothing has been taken
		r.done = 0
		regs.Set(regs.Target.Result, ^uint64(unix.EINTR-1))
	}
	// A filter may kill it for a call of another sort than its own, such as poll.
	if r.filtered = (file.stream || file.timeout > 0) && t.HasOwnFilter(); r.filtered {
		file.timeout = 0
	}
	if timeout := max(t.timeoutOf(r), file.timeout); timeout > 0 {
		r.deadline = t.deadlineOf(timeout)
	}
	if number == sysConnect && !file.local {
		r.expired = unix.EINPROGRESS
	}
	if r.done == 0 && r.deadline == 0 || r.done > 0 && !t.advance(r, &file) {
		return nil
	}
	return r
}

func (r *rest) flagBits() uint64 {
	if r.flags == 0 {
		return 0
	}
	return r.args[r.flags]
}

func (t *Thread) timeoutOf(r *rest) time.Duration {
	const extended, absolute, registered = 1 << 3, 1 << 5, 1 << 6 // flags of io_uring_enter
	switch arg := r.args[r.timeout.arg]; {
	case r.timeout.milliseconds:
		return time.Duration(int32(arg)) * time.Millisecond
	case r.timeout.ring:
		if r.args[3]&(extended|absolute|registered) == extended && t.Process.load(arg, &r.ring) {
			return t.durationAt(r.ring.Timespec)
		}
	case r.timeout.arg != 0:
		return t.durationAt(arg)
	}
	return 0
}

// durationAt reads a timespec. It returns 0 if there is none.
func (t *Thread) durationAt(addr uint64) time.Duration {
	const forever = math.MaxInt32 // seconds
	var timespec [2]int64
	if !t.Process.load(addr, &timespec) || timespec[0] >= forever {
		return 0
	}
	return time.Duration(timespec[0])*time.Second + time.Duration(timespec[1])
}

// goesOn reports whether a call that has moved some data would have moved more, had
// nothing interrupted it.
func (t *Thread) goesOn(r *rest, f *file) bool {
	flags := r.flagBits()
	switch {
	case r.shape == random:
		return true
	case r.shape == spliced:
		return r.events == unix.POLLOUT && f.stream && !f.nonblocking && !f.broken
	case r.number == sysSendmmsg && (f.stream || !f.known) && !t.sentWhole(r):
		return false // the next message would follow a part of this one
	case !f.known:
		// Writing the rest is harmless wherever the call was surely interrupted.
		return r.events == unix.POLLOUT && r.shape != fromFile && t.stop.kind != Syscall && flags&unix.MSG_DONTWAIT == 0
	case f.endless:
		return true
	case f.nonblocking || flags&unix.MSG_DONTWAIT != 0:
		return false
	case r.number == sysRecvmmsg: // an interruption leaves an error in its socket, and the time that is left
		return flags&unix.MSG_WAITFORONE == 0 && (r.args[4] == 0 || t.durationAt(r.args[4]) > 0)
	case f.broken:
		return false
	case r.events == unix.POLLIN:
		return flags&(unix.MSG_OOB|unix.MSG_ERRQUEUE) == 0 && (f.stream && flags&unix.MSG_WAITALL != 0 || r.done < f.least && flags&unix.MSG_PEEK == 0)
	}
	return f.stream || r.shape == messages || f.pipe && r.shape != fromFile
}

// msghdr is the kernel's struct.
type msghdr struct{ _, _, Vector, Count, Control, _, _ uint64 }

type mmsghdr struct {
	Header    msghdr
	Length, _ uint32
}

const mmsghdrSize = 64

type iovec struct{ Addr, Length uint64 }

func (t *Thread) iovecsAt(vector, count uint64) []iovec {
	const maxCount = 1024
	list := make([]iovec, min(count, maxCount))
	if !t.Process.load(vector, list) {
		return nil
	}
	return list
}

// sentWhole reports whether the last message that sendmmsg has counted was sent to its end.
func (t *Thread) sentWhole(r *rest) bool {
	var m mmsghdr
	if !t.Process.load(r.args[1]+(r.done-1)*mmsghdrSize, &m) {
		return false
	}
	var size uint64
	for _, v := range t.iovecsAt(m.Header.Vector, m.Header.Count) {
		size += v.Length
	}
	return size == uint64(m.Length)
}

// advance turns a call into the one that moves its remaining data, if there is any.
func (t *Thread) advance(r *rest, f *file) bool {
	skip := func(addr, length int, size uint64) bool {
		r.args[addr], r.args[length] = r.args[addr]+r.done*size, r.args[length]-r.done
		return int64(r.args[length]) > 0
	}
	flags := r.flagBits()
	switch r.shape {
	case random:
		return skip(0, 1, 1)
	case fromFile:
		return skip(0, 3, 0)
	case spliced:
		return skip(0, 4, 0)
	case messages:
		return skip(1, 2, mmsghdrSize)
	case buffer:
		if !skip(1, 2, 1) {
			return false
		}
	case iovecs:
		if !t.skipIovecs(r, r.args[1], r.args[2]) {
			return false
		}
	case message:
		// Descriptors that are passed with later data would be lost.
		var m msghdr
		if !t.Process.load(r.args[1], &m) || r.events == unix.POLLIN && f.local && m.Control != 0 || !t.skipIovecs(r, m.Vector, m.Count) {
			return false
		}
	}
	if r.events == unix.POLLIN && !f.endless && flags&unix.MSG_WAITALL == 0 {
		// Asking for more than is missing would wait for the whole least amount again.
		if missing := f.least - r.done; missing <= r.args[2] {
			r.args[2], r.left = missing, 0
		} else if r.left > 0 {
			return false
		}
	}
	switch isSocket := f.stream && !r.filtered || r.flags != 0; {
	case r.events == unix.POLLIN && isSocket:
		r.number = sysRecvfrom
	case r.events == unix.POLLIN:
		r.number = sysRead
	case isSocket: // a call that has sent something raises no SIGPIPE
		r.number, flags = sysSendto, flags&^unix.MSG_FASTOPEN|unix.MSG_NOSIGNAL
	default:
		r.number = sysWrite
	}
	r.args[3], r.args[4], r.args[5] = flags, 0, 0
	return true
}

// skipIovecs makes the first buffer that is not full the next piece.
func (t *Thread) skipIovecs(r *rest, vector, count uint64) bool {
	const size = 16
	list, done := t.iovecsAt(vector, count), r.done
	for i, v := range list {
		if done < v.Length {
			r.args[1], r.args[2] = v.Addr+done, v.Length-done
			r.left, r.vector = uint64(len(list)-i-1), vector+uint64(i+1)*size
			return true
		}
		done -= v.Length
	}
	return false
}
