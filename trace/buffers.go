package trace

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"sort"

	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
)

// assemble joins the pieces of trace in a perf.data into buffers, and divides
// those into streams wherever data is missing. In backtrail's own recordings a
// trace starts at position 0, so one that starts later has lost its beginning.
func assemble(file io.ReaderAt, pieces []*perfdata.Auxtrace, losses []*perfdata.Aux, snapshots, own bool) ([]*Buffer, error) {
	byIndex := map[uint32][]*perfdata.Auxtrace{}
	for _, piece := range pieces {
		byIndex[piece.Index] = append(byIndex[piece.Index], piece)
	}
	type owner struct{ cpu, tid int32 }
	breaks := map[owner][]uint64{}
	for _, loss := range losses {
		for _, o := range []owner{{loss.CPU, -1}, {-1, loss.TID}} {
			breaks[o] = append(breaks[o], loss.AuxOffset+loss.AuxSize)
		}
	}
	var buffers []*Buffer
	for _, index := range slices.Sorted(maps.Keys(byIndex)) {
		pieces := byIndex[index]
		b := bufferBuilder{file: file, Buffer: &Buffer{CPU: pieces[0].CPU, TID: pieces[0].TID}}
		if b.CPU >= 0 {
			b.TID = -1
		}
		if !snapshots {
			b.addPieces(pieces, breaks[owner{b.CPU, b.TID}])
		} else if err := b.addSnapshots(pieces); err != nil {
			return nil, fmt.Errorf("comparing snapshots: %w", err)
		}
		b.streams[0].Lost = own && pieces[0].AuxOffset > 0
		buffers = append(buffers, b.Buffer)
	}
	return buffers, nil
}

type bufferBuilder struct {
	*Buffer
	file   io.ReaderAt
	breaks []uint64 // positions in the trace after which the kernel lost data
	next   uint64   // the position after the last piece
	joined *joined  // the data of the last stream
	total  int64
}

func (b *bufferBuilder) addPieces(pieces []*perfdata.Auxtrace, breaks []uint64) {
	b.breaks = slices.Sorted(slices.Values(breaks))
	for i, piece := range pieces {
		size := uint64(piece.DataSize)
		// A piece is padded to eight bytes, but the next one's offset tells its length.
		if i+1 < len(pieces) {
			if length := pieces[i+1].AuxOffset - piece.AuxOffset; length < size && size-length <= maxPadding {
				size = length
			}
		}
		b.add(piece, size, i == 0 || piece.AuxOffset != b.next)
	}
}

func (b *bufferBuilder) add(piece *perfdata.Auxtrace, size uint64, apart bool) {
	if apart {
		b.startStream(piece)
	}
	position, end := piece.AuxOffset, piece.AuxOffset+size
	for ; len(b.breaks) > 0 && b.breaks[0] <= end; b.breaks = b.breaks[1:] {
		if cut := b.breaks[0]; cut > position {
			b.extend(piece, position, cut)
			b.startStream(piece)
			position = cut
		}
	}
	b.extend(piece, position, end)
	b.next = end
}

func (b *bufferBuilder) startStream(piece *perfdata.Auxtrace) {
	if n := len(b.streams); n > 0 && b.streams[n-1].Size == 0 {
		return
	}
	b.joined = &joined{file: b.file}
	b.streams = append(b.streams, pt.Stream{Data: b.joined, Offset: b.total, Lost: len(b.streams) > 0, Reference: piece.Reference})
}

// extend adds the part of a piece between two positions in the trace.
func (b *bufferBuilder) extend(piece *perfdata.Auxtrace, from, to uint64) {
	stream, size := &b.streams[len(b.streams)-1], int64(to-from)
	b.joined.parts = append(b.joined.parts, part{stream.Size, piece.DataOffset + int64(from-piece.AuxOffset), size})
	stream.Size += size
	b.total += size
}

// joined reads scattered parts of a file as one.
type joined struct {
	file  io.ReaderAt
	parts []part
}

type part struct{ start, fileOffset, size int64 }

func (j *joined) ReadAt(p []byte, offset int64) (n int, err error) {
	first := sort.Search(len(j.parts), func(i int) bool { return j.parts[i].start+j.parts[i].size > offset })
	for _, part := range j.parts[first:] {
		skip := offset + int64(n) - part.start
		want := int(min(int64(len(p)-n), part.size-skip))
		got, err := j.file.ReadAt(p[n:n+want], part.fileOffset+skip)
		if n += got; n == len(p) {
			return n, nil
		}
		if got < want {
			return n, err
		}
	}
	return n, io.EOF
}
