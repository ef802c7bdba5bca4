package perfwrite

import (
	"io"

	"github.com/backtrail/backtrail/internal/perfwire"
	"github.com/backtrail/backtrail/perfdata"
)

// A recording that is still being written can end in a tail: pieces of trace that
// later ones will replace. A jump record follows the last record that belongs with
// the tail, and points to it. Further records are written as usual, but the jump
// stands in for their first bytes and so hides them. Each change becomes visible by
// one small write, so the file is whole whenever its writer is killed.

const (
	jumpSize = perfwire.MinEventTypeSize
	// minTailGap is the room for records that is left before a tail.
	minTailGap = 4 << 20
)

// A TailFile is a file that can hold a tail.
type TailFile interface {
	io.ReaderAt
	io.WriterAt
	Truncate(size int64) error
}

// A TailPiece is the newest trace of a buffer. It is placed as by [Writer.WritePiece].
type TailPiece struct {
	perfdata.Auxtrace
	Packets [][]byte
}

// ThreadTail places the newest trace of a thread, after dropped bytes that were never written.
func (w *Writer) ThreadTail(index uint32, tid int32, dropped uint64, packets ...[]byte) TailPiece {
	return TailPiece{w.threadPiece(index, tid, dropped), packets}
}

// A tailedFile keeps writes clear of the jump and the tail.
type tailedFile struct {
	TailFile
	jumpAt      int64
	hidden      [jumpSize]byte // what belongs at jumpAt
	start, size int64          // of the tail; start is 0 if there is none
}

// WithTail prepares a file for a new [Writer] that uses [Writer.SetTail].
func WithTail(file TailFile) io.WriterAt { return &tailedFile{TailFile: file} }

// NewTailWriter is [NewWriter] for a file [WithTail].
func NewTailWriter(file TailFile, engine string, clock perfdata.Clock) (*Writer, error) {
	return NewWriter(WithTail(file), engine, clock)
}

// SetTail makes the file end in these pieces until the next call, or until it is
// finished. Records that are written meanwhile can't be read before then.
func (w *Writer) SetTail(tsc uint64, pieces []TailPiece) error {
	if w.Flush() != nil {
		return w.err
	}
	write := func(to io.Writer) *Writer {
		tail := &Writer{out: newBuffer(to)}
		for _, p := range pieces {
			p.Reference = tsc
			tail.writePiece(&p.Auxtrace, p.Packets)
		}
		tail.EndRound()
		return tail
	}
	end, size := int64(w.offset), int64(write(io.Discard).offset)
	start := w.tailed.findRoom(end, size)
	if write(io.NewOffsetWriter(w.tailed.TailFile, start)).Flush() == nil {
		w.err = w.tailed.jump(end, start, size)
	} else { // there may still be room for the recording itself
		w.err = w.tailed.dropTail(end)
	}
	return w.err
}

// findRoom returns a place for a tail that spares the present one. The records end at end.
func (f *tailedFile) findRoom(end, size int64) int64 {
	if end+minTailGap/2+size <= f.start {
		return f.start - size // whose pages an earlier tail has paid for
	}
	return max(end+minTailGap, f.start+f.size)
}

func jumpRecord(start, size int64) []byte {
	b := fields{}.u32(uint32(perfwire.TypeEventType)).u16(0).u16(jumpSize).addition(perfwire.AdditionJump).u64(uint64(start), uint64(size))
	return append(b, zeros[len(b):]...)
}

// jump puts a jump at the end of the records, and uncovers those.
func (f *tailedFile) jump(at, start, size int64) error {
	if _, err := f.writeBehindJump(jumpRecord(start, size), at); err != nil {
		return err
	}
	if err := f.uncover(); err != nil {
		return err
	}
	f.jumpAt, f.start, f.size = at, start, size
	return nil
}

func (f *tailedFile) uncover() (err error) {
	if f.start != 0 {
		_, err = f.TailFile.WriteAt(f.hidden[:], f.jumpAt)
	}
	return err
}

func (f *tailedFile) WriteAt(p []byte, offset int64) (int, error) {
	if end := offset + int64(len(p)); f.start != 0 && end+jumpSize > f.start {
		// With a gap as large as the tail, moving it never costs more than the records do.
		if f.moveTail(max(end, f.start)+max(f.size, minTailGap)) != nil {
			if err := f.dropTail(offset); err != nil {
				return 0, err
			}
		}
	}
	return f.writeBehindJump(p, offset)
}

func (f *tailedFile) writeBehindJump(p []byte, offset int64) (int, error) {
	var held int
	if at := offset - f.jumpAt; f.start != 0 && at >= 0 && at < jumpSize {
		held = copy(f.hidden[at:], p)
	}
	n, err := f.TailFile.WriteAt(p[held:], offset+int64(held))
	return held + n, err
}

func (f *tailedFile) moveTail(to int64) error {
	if _, err := io.Copy(io.NewOffsetWriter(f.TailFile, to), io.NewSectionReader(f.TailFile, f.start, f.size)); err != nil {
		return err
	}
	f.start = to
	_, err := f.TailFile.WriteAt(jumpRecord(f.start, f.size), f.jumpAt)
	return err
}

// dropTail leaves the file as if it never had one. The records end at end. f may be nil.
func (f *tailedFile) dropTail(end int64) error {
	if f == nil {
		return nil
	}
	if f.start != 0 { // what lies past the records must never be taken for more of them
		if err := f.jump(end, end+jumpSize, 0); err != nil {
			return err
		}
	}
	f.start = 0
	return f.Truncate(end)
}
