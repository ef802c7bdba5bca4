package perfetto

import (
	"bufio"
	"encoding/binary"
	"iter"
	"math"
	"math/bits"

	"github.com/backtrail/backtrail/internal/wire"
)

// rank says how much a slice is worth keeping. It grows with the logarithm of its
// duration, and is never below that of a slice within it.
type rank uint16

const (
	favour   rank = 1024 // is added for slices that tell more than their length
	always   rank = 2 * favour
	unranked rank = math.MaxUint16 // the slice is still open
)

// rankOf has 16 ranks for each doubling.
func rankOf(duration uint64) rank {
	shift := max(bits.Len64(duration)-5, 0)
	return rank(16*shift) + rank(duration>>shift)
}

// shortest is the least duration that has a rank.
func (r rank) shortest() uint64 {
	if r > rankOf(math.MaxUint64) {
		return math.MaxUint64
	}
	shift := max(int(r)/16-1, 0)
	return uint64(int(r)-16*shift) << shift
}

// A tag is the rank that is stored before a packet.
type tag [2]byte

func (t *tag) rank() rank { return rank(binary.LittleEndian.Uint16(t[:])) }
func (t *tag) set(r rank) { binary.LittleEndian.PutUint16(t[:], uint16(r)) }

// A definition gives a name or a track its number. It is written only if a slice that needs it is.
type definition struct {
	packet wire.Message
	rank   rank // the highest of those slices
	needed bool
}

const (
	chunkSize = 256 << 10
	// spillSize is how much is held before writing begins, if there is no budget.
	spillSize = 16 << 20
)

// A store holds packets until it is known which of them fit a budget. As more come,
// the cutoff rises, and those of a lower rank are let go.
type store struct {
	out    *bufio.Writer
	budget uint64 // 0 for none
	cutoff rank

	sizes [always + 1]uint64 // bytes by rank
	kept  uint64             // bytes from the cutoff up

	definitions []*definition
	// first holds the beginnings of slices that were learnt of after those within them.
	// Perfetto sorts by time, and then by place in the file.
	first   []wire.Message
	chunks  [][]byte // of tags and packets
	spare   [][]byte
	held    uint64
	spilled bool
}

func (s *store) need(d *definition, r rank) {
	if !d.needed || r > d.rank {
		s.raise(d, r)
	}
}

func (s *store) raise(d *definition, r rank) {
	switch size := uint64(len(d.packet)); {
	case !d.needed:
		d.needed, s.definitions = true, append(s.definitions, d)
	case d.rank >= s.cutoff:
		s.sizes[d.rank] -= size
		s.kept -= size
	}
	d.rank = r
	s.charge(r, len(d.packet))
}

// charge counts bytes against the budget.
func (s *store) charge(r rank, size int) {
	if r < s.cutoff {
		return
	}
	s.sizes[r] += uint64(size)
	s.kept += uint64(size)
	for ; s.kept > s.budget && s.budget != 0 && s.cutoff < always; s.cutoff++ {
		s.kept -= s.sizes[s.cutoff]
	}
}

// add stores a packet. Its tag stays where it is until [store.compact] or [store.spill].
func (s *store) add(r rank, packet wire.Message) *tag {
	n, size := len(s.chunks)-1, len(tag{})+len(packet)
	if n < 0 || cap(s.chunks[n])-len(s.chunks[n]) < size {
		n, s.chunks = n+1, append(s.chunks, s.newChunk(size))
	}
	at := len(s.chunks[n])
	s.chunks[n] = append(binary.LittleEndian.AppendUint16(s.chunks[n], uint16(r)), packet...)
	s.held += uint64(size)
	return (*tag)(s.chunks[n][at:])
}

func (s *store) newChunk(size int) []byte {
	if n := len(s.spare) - 1; n >= 0 && size <= chunkSize {
		chunk := s.spare[n]
		s.spare = s.spare[:n]
		return chunk[:0]
	}
	return make([]byte, 0, max(size, chunkSize))
}

// drain empties the store, and yields the packets that make the cutoff.
func (s *store) drain(yield func(*tag, wire.Message)) {
	chunks := s.chunks
	s.chunks, s.held = nil, 0
	for _, chunk := range chunks {
		for rest := chunk; len(rest) > 0; {
			const lengthAt = len(tag{}) + 1
			length, n := binary.Uvarint(rest[lengthAt:])
			end := lengthAt + n + int(length)
			if t := (*tag)(rest); t.rank() >= s.cutoff {
				yield(t, rest[len(t):end])
			}
			rest = rest[end:]
		}
		s.spare = append(s.spare, chunk)
	}
}

// isFull reports whether it is time to compact or, with no budget, to spill.
func (s *store) isFull() bool {
	if s.budget == 0 {
		return s.held > spillSize
	}
	return s.held > s.budget+s.budget/4+chunkSize
}

// compact lets go of what is below the cutoff. open yields where the tags of open slices are remembered.
func (s *store) compact(open iter.Seq[**tag]) {
	owners := map[*tag]**tag{}
	for owner := range open {
		owners[*owner] = owner
	}
	s.drain(func(t *tag, packet wire.Message) {
		if moved := s.add(t.rank(), packet); t.rank() == unranked {
			*owners[t] = moved
		}
	})
}

// spill writes all that is held.
func (s *store) spill() error {
	write := func(packet wire.Message) { _, _ = s.out.Write(packet) } // Flush gives the error
	s.spilled = true
	for _, d := range s.definitions {
		if d.rank >= s.cutoff {
			write(d.packet)
		}
	}
	for _, packet := range s.first {
		write(packet)
	}
	s.definitions, s.first = nil, nil
	s.drain(func(_ *tag, packet wire.Message) { write(packet) })
	return s.out.Flush()
}
