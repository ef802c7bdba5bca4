package pt

import (
	"io"

	"github.com/backtrail/backtrail/pt/packet"
)

// TimedPackets is like [Packets] for the bytes between the stream's From and To.
// It also gives the best estimate of the time stamp counter, or 0.
func TimedPackets(stream Stream, config *Config, visit func(at *Located, tsc uint64) error) error {
	from, size := stream.From, stream.end()-stream.From
	part := Stream{Data: io.NewSectionReader(stream.Data, from, size), Size: size, Offset: stream.Offset + from, Lost: stream.Lost && from == 0}
	clock := timer{Clock: config.Clock, reference: stream.Reference}
	return Packets(part, config.CPU, func(at *Located) error {
		switch {
		case at.Gap == 0:
			clock.update(&at.Packet)
		case at.Gap == NoSync && from > 0:
			return nil
		case at.Gap == CutPacket && stream.end() < stream.Size && at.Offset+packet.PSBSize > part.Offset+size:
			return nil
		}
		return visit(at, clock.now)
	})
}

// ChunkStart returns where a [Reader] begins if its stream's From is offset.
func ChunkStart(offset int64) int64 { return offset - offset%chunkSize }

func (s *Stream) end() int64 {
	if s.To > 0 {
		return min(s.To, s.Size)
	}
	return s.Size
}

// Resumable returns, if the last batch from Next began a chunk, the [Stream.From]
// with which another reader would begin with that batch.
func (r *Reader) Resumable() (from int64, ok bool) {
	if len(r.jobs) == 0 {
		return 0, false
	}
	return r.jobs[0].start, r.jobs[0].taken == 1
}
