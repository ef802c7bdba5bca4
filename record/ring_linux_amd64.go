package record

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/pt/packet"
)

// A ring keeps the newest bytes of a trace. Its memory is mapped, so that a
// thread pays only for the pages that it fills.
type ring struct {
	memory []byte
	total  uint64 // bytes ever added
}

func newRing(size uint64) (*ring, error) {
	memory, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("no room for a thread's last %d bytes: %w", size, err)
	}
	return &ring{memory: memory}, nil
}

func (r *ring) close() { _ = unix.Munmap(r.memory) }

func (r *ring) add(packets []byte) {
	if excess := len(packets) - len(r.memory); excess > 0 {
		packets, r.total = packets[excess:], r.total+uint64(excess)
	}
	n := copy(r.memory[r.total%uint64(len(r.memory)):], packets)
	copy(r.memory, packets[n:])
	r.total += uint64(len(packets))
}

func (r *ring) overflowed() bool { return r.total > uint64(len(r.memory)) }

// size returns how many bytes are kept.
func (r *ring) size() uint64 { return min(r.total, uint64(len(r.memory))) }

// contents returns what is kept, from its first PSB on, and how much came before.
func (r *ring) contents() (older, newer []byte, dropped uint64) { return r.newest(r.size()) }

// newest is contents for at most limit bytes.
func (r *ring) newest(limit uint64) (older, newer []byte, dropped uint64) {
	if limit = min(limit, r.size()); limit == r.total {
		return r.memory[:r.total], nil, 0
	}
	if end := r.total % uint64(len(r.memory)); limit <= end {
		newer = r.memory[end-limit : end]
	} else {
		older, newer = r.memory[uint64(len(r.memory))-(limit-end):], r.memory[:end]
	}
	// A payload can end like a PSB begins, so a match at the very end may be misplaced.
	if i := packet.IndexPSB(older); i >= 0 && i+packet.PSBSize+2 <= len(older) {
		older = older[i:]
	} else if i = packet.IndexPSB(newer); i >= 0 {
		older, newer = nil, newer[i:]
	} else {
		older, newer = nil, nil
	}
	return older, newer, r.total - uint64(len(older)+len(newer))
}
