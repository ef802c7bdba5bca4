package trace

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/pt/packet"
)

const (
	// ringUnit divides the size of every ring buffer.
	ringUnit = 4096
	// maxPadding is how many zeros perf may add to a piece of trace.
	maxPadding = 7
	// maxTail is how much of a snapshot's end is looked for in the next.
	maxTail = 128 << 10
	// maxGuesses bounds the places at which that is tried.
	maxGuesses = 1024
)

// A snapshot is a copy of the ring buffer that the processor writes to.
type snapshot struct {
	*perfdata.Auxtrace
	data *io.SectionReader

	// tail is the last bytes before end. What follows end may be padding.
	tail []byte
	end  int64
	// lastPSB is where in tail the last whole PSB+ starts, or -1. tsc is its time, or 0.
	lastPSB int
	tsc     uint64
}

func readSnapshot(file io.ReaderAt, piece *perfdata.Auxtrace) (*snapshot, error) {
	s := &snapshot{Auxtrace: piece, data: io.NewSectionReader(file, piece.DataOffset, piece.DataSize)}
	s.tail = make([]byte, min(piece.DataSize, maxTail))
	if _, err := s.data.ReadAt(s.tail, piece.DataSize-int64(len(s.tail))); err != nil {
		return nil, err
	}
	zeros := min(len(s.tail)-len(bytes.TrimRight(s.tail, "\x00")), maxPadding)
	s.tail, s.end = s.tail[:len(s.tail)-zeros], piece.DataSize-int64(zeros)
	s.findLastPSB()
	return s, nil
}

// follow lengthens the tail of a short snapshot with that of the one it continues at end.
func (s *snapshot) follow(previous *snapshot, end int64) {
	if len(s.tail) < maxTail-maxPadding {
		s.tail = slices.Concat(previous.tail, make([]byte, end-previous.end), s.tail)
		s.tail = s.tail[max(len(s.tail)-maxTail, 0):]
		s.findLastPSB()
	}
}

func (s *snapshot) findLastPSB() {
	s.lastPSB, s.tsc = -1, 0
	for at := 0; ; at += packet.PSBSize {
		next := packet.IndexPSB(s.tail[at:])
		if next < 0 {
			return
		}
		at += next
		if tsc, whole := headerTime(s.tail[at+packet.PSBSize:]); whole {
			s.lastPSB, s.tsc = at, tsc
		}
	}
}

// headerTime returns the time in the packets that follow a PSB, or 0.
func headerTime(data []byte) (tsc uint64, whole bool) {
	var decoder packet.Decoder
	var p packet.Packet
	for ; decoder.Decode(data, &p) == nil && p.Kind != packet.PSB; data = data[p.Size:] {
		switch p.Kind {
		case packet.TSC:
			tsc = p.Payload
		case packet.PSBEnd:
			return tsc, true
		}
	}
	return 0, false
}

// addSnapshots adds of each snapshot what the one before it did not have.
func (b *bufferBuilder) addSnapshots(pieces []*perfdata.Auxtrace) error {
	var previous *snapshot
	var from int64 // where the new part of previous starts
	for _, piece := range pieces {
		if piece.DataSize == 0 {
			continue
		}
		next, err := readSnapshot(b.file, piece)
		if err != nil {
			return err
		}
		joint := joint{apart: true}
		if previous != nil {
			if joint, err = previous.jointWith(next); err != nil {
				return err
			}
			if joint.start == next.DataSize && joint.apart {
				continue // it is all older
			}
			if joint.start == 0 && !joint.apart {
				next.follow(previous, joint.end)
			}
			joint.start += max(from-joint.end, 0)
			b.extend(previous.Auxtrace, previous.AuxOffset+uint64(from), previous.AuxOffset+uint64(max(joint.end, from)))
		}
		if previous, from = next, min(joint.start, next.DataSize); joint.apart {
			b.startStream(piece)
		}
	}
	if previous == nil {
		b.startStream(pieces[0])
	} else {
		b.extend(previous.Auxtrace, previous.AuxOffset+uint64(from), previous.AuxOffset+uint64(previous.DataSize))
	}
	return nil
}

// A joint is where the trace leaves one snapshot and goes on in the next.
type joint struct {
	end, start int64
	apart      bool // trace was lost between them
}

func (s *snapshot) jointWith(next *snapshot) (joint, error) {
	// Positions in the ring tell the overlap at once, if the bytes bear them out.
	expected := int64(s.AuxOffset-next.AuxOffset) + s.end
	for ring := int64(0); ring < 1<<40; ring = max(2*ring, ringUnit) {
		for _, size := range []int64{expected - ring, expected + ring} {
			if (ring == 0 || ring >= max(s.DataSize, next.DataSize)) && s.isRepeatedIn(next, size) {
				return joint{end: s.end, start: size}, nil
			}
		}
	}
	candidates, firstNew, err := s.search(next)
	if err != nil {
		return joint{}, err
	}
	for _, size := range slices.Backward(candidates) {
		if s.isRepeatedIn(next, size) {
			return joint{end: s.end, start: size}, nil
		}
	}
	// Until the ring is full, perf saves only what is new.
	for end := s.end; end <= s.DataSize && firstNew == 0; end++ {
		if ring := s.AuxOffset + uint64(end) - next.AuxOffset; ring == 0 || ring&(ring-1) == 0 && ring > uint64(max(next.DataSize, ringUnit-1)) {
			return joint{end: end}, nil
		}
	}
	return joint{s.DataSize, firstNew, true}, nil
}

// isRepeatedIn reports whether the first size bytes of next end as s does.
func (s *snapshot) isRepeatedIn(next *snapshot, size int64) bool {
	if size <= 0 || size > next.DataSize {
		return false
	}
	want := s.tail
	if s.tsc != 0 {
		want = want[s.lastPSB:] // a time occurs once
	}
	want = want[max(int64(len(want))-size, 0):]
	if !isTelling(want) {
		return false
	}
	found := make([]byte, len(want))
	_, err := next.data.ReadAt(found, size-int64(len(want)))
	return err == nil && bytes.Equal(found, want)
}

// isTelling reports whether bytes are unlikely to match by chance, as padding or a loop's would.
func isTelling(data []byte) bool {
	const enough = 12
	var seen []byte
	for _, b := range data {
		if !slices.Contains(seen, b) {
			if seen = append(seen, b); len(seen) == enough {
				return true
			}
		}
	}
	return packet.IndexPSB(data) >= 0
}

// search goes through the PSBs of next. It returns the sizes that the overlap
// would have if one of them were the last of s, and where those later than s begin.
func (s *snapshot) search(next *snapshot) (candidates []int64, firstNew int64, err error) {
	if s.lastPSB < 0 {
		return nil, 0, nil
	}
	done := errors.New("done")
	psb, passedOld := int64(-1), false
	err = pt.Packets(pt.Stream{Data: next.data, Size: next.DataSize}, pt.CPU{}, func(p *pt.Located) error {
		switch {
		case p.Gap != 0 || p.Kind == packet.PSBEnd && s.tsc != 0:
			psb = -1
		case p.Kind == packet.PSB:
			psb = p.Offset
		case psb < 0:
		case p.Kind == packet.TSC && s.tsc != 0 && isLater(p.Payload, s.tsc):
			if passedOld {
				firstNew = psb
			}
			return done
		case p.Kind == packet.TSC && s.tsc != 0 && p.Payload != s.tsc:
			passedOld = true
		case p.Kind == packet.TSC && s.tsc != 0, p.Kind == packet.PSBEnd:
			passedOld = s.tsc != 0
			candidates = append(candidates[max(len(candidates)-maxGuesses, 0):], psb+int64(len(s.tail)-s.lastPSB))
		}
		return nil
	})
	if errors.Is(err, done) {
		return candidates, firstNew, nil
	}
	if passedOld {
		firstNew = next.DataSize
	}
	return candidates, firstNew, err
}

// isLater compares the values of TSC packets, which wrap at 56 bits.
func isLater(a, b uint64) bool { return int64((a-b)<<8) > 0 }
