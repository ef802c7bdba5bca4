// Package core reads Linux core files of x86-64, i386, arm64, s390x and 31-bit
// s390 programs, on any host.
//
// [Open] reads the headers and notes, which give the threads and their registers.
// [File.Load] joins the core with the program's binaries. Memory is read on
// demand, no length field is trusted, and a core that was cut short gives what it holds.
package core

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"sort"
	"time"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/filekind"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/internal/memcap"
	"github.com/backtrail/backtrail/internal/text"
)

// File is a core. Its methods are safe for concurrent use.
type File struct {
	Arch abi.Arch
	PID  int
	// Name and Command are the process's name and the start of its command line.
	Name, Command string
	// Threads has at least one thread. The first is the one that got Signal.
	Threads []Thread
	Signal  Signal
	// XSaveLayout is the note that says where XSAVE components lie, or nil.
	XSaveLayout []byte
	// Warnings says what is missing or damaged.
	Warnings []string

	data     contents
	closer   io.Closer
	written  time.Time // zero if unknown
	segments []segment // sorted
	files    []loaded.Region
	auxv     map[uint64]uint64
}

// contents are the bytes of a core, unpacked.
type contents interface {
	io.ReaderAt
	// lengthUpTo returns how many there are, or end if that is less.
	lengthUpTo(end int64) int64
}

type uncompressed struct{ *io.SectionReader }

func (u uncompressed) lengthUpTo(end int64) int64 { return min(end, u.Size()) }

// Thread is a thread's state when the core was written.
type Thread struct {
	TID     int
	Regsets abi.Regsets
}

// A segment is a mapping, of which the first saved bytes are in the core.
type segment struct {
	start, end    uint64
	offset, saved uint64
	exec          bool
}

// ErrCut means that the address was in the part of the core that is missing.
var ErrCut = errors.New("the core is cut short before that address")

// Open reads the core at path, which may be compressed with zstd or gzip.
func Open(path string) (*File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return nil, fmt.Errorf("%s is a folder; name the core in it", path)
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f, err := New(file, info.Size())
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	f.closer, f.written = file, info.ModTime()
	return f, nil
}

// New is like [Open] for the size bytes of r.
func New(r io.ReaderAt, size int64) (*File, error) {
	stream, err := decompress(io.NewSectionReader(r, 0, size))
	if err != nil {
		return nil, err
	}
	f := &File{data: uncompressed{io.NewSectionReader(r, 0, size)}}
	if stream != nil {
		f.data = stream
	}
	notes, end, err := f.readHeaders()
	if err == nil {
		err = f.readNotes(notes)
	}
	if stream != nil {
		if err == nil {
			size, err = stream.survey(f.neededParts(), end)
		}
		if damage := stream.damage(); damage != nil && err != nil {
			err = fmt.Errorf("%w (%w)", err, damage)
		} else if damage != nil {
			f.warnf("%v", damage)
		}
	}
	if err != nil {
		return nil, err
	}
	if uint64(size) < end {
		f.warnf("the core is cut short: it has %s of %s bytes", text.Count(uint64(size)), text.Count(end))
	}
	return f, nil
}

// Close releases the file that [Open] opened.
func (f *File) Close() error {
	if f.closer == nil {
		return nil
	}
	return f.closer.Close()
}

func (f *File) warnf(format string, args ...any) {
	f.Warnings = append(f.Warnings, fmt.Sprintf(format, args...))
}

// read returns the bytes at offset that the core has, up to size. What it
// allocates follows what is there.
func (f *File) read(offset, size uint64) ([]byte, error) {
	if offset > math.MaxInt64-size {
		return nil, nil
	}
	if size > 1<<20 {
		size = max(uint64(f.data.lengthUpTo(int64(offset+size))), offset) - offset
	}
	if err := memcap.Check(size); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	n, err := f.data.ReadAt(data, int64(offset))
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}

func (f *File) notACore() error {
	const advice = "gdb's gcore and 'coredumpctl dump' write one"
	head, _ := f.read(0, filekind.HeadSize)
	if kind, ok := filekind.Guess(head); ok {
		return kind.Instead("a core", advice)
	}
	return errors.New("is not a core file; " + advice)
}

// readHeaders fills in the segments. It returns the notes' headers, and the size
// that the core should have.
func (f *File) readHeaders() (notes []elf.ProgHeader, end uint64, err error) {
	head, err := f.read(0, loaded.FileHeaderSize)
	if err != nil {
		return nil, 0, err
	}
	h, ok := loaded.ParseFileHeader(head)
	switch {
	case !ok && bytes.HasPrefix(head, []byte(elf.ELFMAG)):
		return nil, 0, errors.New("is cut short in its ELF header")
	case !ok || h.Type != elf.ET_CORE:
		return nil, 0, f.notACore()
	case h.Arch == abi.UnknownArch:
		return nil, 0, fmt.Errorf("is the core of an unsupported target (%v, %v)", h.Machine, elf.Class(head[elf.EI_CLASS]))
	case h.ProgSize != loaded.ProgSize(h.Arch):
		return nil, 0, fmt.Errorf("has program headers of %d bytes, not %d", h.ProgSize, loaded.ProgSize(h.Arch))
	}
	f.Arch = h.Arch
	count := f.progCount(h)
	if count > maxSegments {
		return nil, 0, overLimit("segments", count, maxSegments)
	}
	size := count * h.ProgSize
	table, err := f.read(h.ProgsAt, size)
	if err != nil {
		return nil, 0, err
	} else if uint64(len(table)) < size {
		return nil, 0, errors.New("is cut short in its program headers")
	}
	for entry := range slices.Chunk(table, int(h.ProgSize)) {
		p := loaded.ParseProg(f.Arch, entry)
		if p.Filesz > math.MaxInt64 || p.Off > math.MaxInt64-p.Filesz {
			return nil, 0, fmt.Errorf("has a segment of %#x bytes at offset %#x", p.Filesz, p.Off)
		}
		if p.Filesz > 0 {
			end = max(end, p.Off+p.Filesz)
		}
		if size := min(p.Memsz, ^p.Vaddr); p.Type == elf.PT_LOAD && size > 0 {
			f.segments = append(f.segments, segment{p.Vaddr, p.Vaddr + size, p.Off, min(p.Filesz, size), p.Flags&elf.PF_X != 0})
		} else if p.Type == elf.PT_NOTE {
			if notes = append(notes, p); len(notes) > maxNoteSegments {
				return nil, 0, overLimit("segments of notes", uint64(len(notes)), maxNoteSegments)
			}
		}
	}
	slices.SortStableFunc(f.segments, func(a, b segment) int { return cmp.Compare(a.start, b.start) })
	return notes, end, nil
}

// progCount returns the number of program headers. One that is too large for the
// file header is kept in the first section header.
func (f *File) progCount(h loaded.FileHeader) uint64 {
	const extended = 0xffff
	if h.ProgCount != extended {
		return h.ProgCount
	}
	infoAt := 12 + 4*uint64(f.Arch.WordSize())
	if section, _ := f.read(h.SectionsAt, infoAt+4); h.SectionsAt != 0 && uint64(len(section)) == infoAt+4 {
		return uint64(f.Arch.ByteOrder().Uint32(section[infoAt:]))
	}
	// The kernel writes that header last, and the notes right after the program headers.
	if first, _ := f.read(h.ProgsAt, h.ProgSize); uint64(len(first)) == h.ProgSize {
		return (loaded.ParseProg(f.Arch, first).Off - h.ProgsAt) / h.ProgSize
	}
	return extended
}

// segmentFrom returns the segment that holds addr, or else the next one, or nil.
func (f *File) segmentFrom(addr uint64) *segment {
	i := sort.Search(len(f.segments), func(i int) bool { return f.segments[i].start > addr })
	if i > 0 && addr < f.segments[i-1].end {
		i--
	}
	if i == len(f.segments) {
		return nil
	}
	return &f.segments[i]
}

func (f *File) segmentAt(addr uint64) *segment {
	if s := f.segmentFrom(addr); s != nil && s.start <= addr {
		return s
	}
	return nil
}

// ReadMemory implements [abi.Memory] for what the core itself holds. The error
// is [abi.ErrNotSaved] or [ErrCut], unless the file can't be read.
func (f *File) ReadMemory(buf []byte, addr uint64) (done int, err error) {
	for done < len(buf) {
		at := addr + uint64(done)
		s := f.segmentAt(at)
		if s == nil || at-s.start >= s.saved {
			return done, abi.ErrNotSaved
		}
		size := min(uint64(len(buf)-done), s.saved-(at-s.start))
		n, err := f.data.ReadAt(buf[done:][:size], int64(s.offset+at-s.start))
		done += n
		if uint64(n) < size {
			if errors.Is(err, io.EOF) {
				err = ErrCut
			}
			return done, err
		}
	}
	return done, nil
}

// neededParts lists the parts of the file that unwinding will ask for: the
// newest frames of each stack, the small segments, which hold headers and the link
// map, and then the rest of the stacks.
func (f *File) neededParts() (parts []part) {
	const below, maxStack, small = 4 << 10, 64 << 20, 256 << 10
	var stacks []part
	for _, thread := range f.Threads {
		registers, err := abi.FromRegsets(f.Arch, thread.Regsets)
		if err != nil {
			continue
		}
		// After an overflow, the stack pointer is below the stack.
		state := registers.State()
		sp := state.SP()
		for s, tries := f.segmentFrom(sp), 2; s != nil && tries > 0; s, tries = f.segmentFrom(s.end), tries-1 {
			from := min(max(sp-min(sp, below), s.start)-s.start, s.saved)
			stacks = append(stacks, part{s.offset + from, min(s.saved-from, maxStack)})
			if s.saved-from > small {
				break
			}
		}
	}
	slices.SortFunc(stacks, func(a, b part) int { return cmp.Compare(a.size, b.size) })
	for _, stack := range stacks {
		parts = append(parts, part{stack.offset, min(stack.size, chunkSize)})
	}
	for _, s := range f.segments {
		if s.saved <= small {
			parts = append(parts, part{s.offset, s.saved})
		}
	}
	return append(parts, stacks...)
}
