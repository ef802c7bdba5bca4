package loaded

import (
	"bytes"
	"debug/elf"
	"fmt"
	"slices"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/buildid"
)

// This file decides whether a file is the one that ran. A build ID settles that.
// Without one, the layout and all the code that is known must agree. A stripped
// or unstripped copy passes either way.

// SameBuild reports whether nothing in the headers of two files tells them apart.
// If they have no build IDs, only their code can: see [HoldsCode].
func SameBuild(a, b *image.File) bool {
	if a.BuildID != nil || b.BuildID != nil {
		return buildid.Same(a.BuildID, b.BuildID) || buildid.Same(b.BuildID, a.BuildID)
	}
	return a.Machine == b.Machine && a.Entry == b.Entry && slices.Equal(codeSegments(a), codeSegments(b))
}

func codeSegments(file *image.File) []image.Segment {
	return slices.DeleteFunc(slices.Clone(file.Segments), func(s image.Segment) bool { return !s.Exec })
}

// HoldsCode reports whether the instructions among the bytes that were mapped from
// an offset of some file are those of this one.
func HoldsCode(file *image.File, offset uint64, mapped []byte) bool {
	differing, _ := compareCode(file, offset, mapped)
	return differing == 0
}

// compareCode passes over breakpoints, and over the headers that may share a
// segment with the code, which stripping changes.
func compareCode(file *image.File, offset uint64, mapped []byte) (differing, compared uint64) {
	const int3 = 0xcc
	var parts []image.Segment
	for _, s := range file.Sections {
		if s.Exec {
			parts = append(parts, s.Segment)
		}
	}
	if parts == nil {
		parts = codeSegments(file)
	}
	for _, s := range parts {
		from, to := max(s.Offset, offset, FileHeaderSize), min(s.Offset+s.Size, offset+uint64(len(mapped)))
		if from >= to {
			continue
		}
		stored, _ := file.Bytes(from, to-from)
		seen := mapped[from-offset : to-offset]
		if compared += to - from; bytes.Equal(stored, seen) {
			continue
		}
		for i, b := range seen {
			if i >= len(stored) || b != stored[i] && b != int3 {
				differing++
			}
		}
	}
	return differing, compared
}

// Check returns an error if the header shows that file is not the one that it came from.
func (h *Header) Check(file *image.File) error {
	if arch := file.Machine.Arch(); file.Format != image.FormatELF {
		return fmt.Errorf("%s: is not an ELF file", file.Path)
	} else if arch != h.Arch {
		return fmt.Errorf("%s: is built for %v, not %v", file.Path, file.Machine, h.Arch)
	}
	if h.BuildID != nil {
		if !bytes.Equal(h.BuildID, file.BuildID) {
			return &image.MismatchError{Path: file.Path, Want: h.BuildID, Found: file.BuildID}
		}
		return nil
	}
	if other := HeaderOf(file); other == nil || !h.sameLayout(other) {
		return fmt.Errorf("%s: its first page differs from the one in memory", file.Path)
	}
	return nil
}

// Prove is like Check, and for want of a build ID compares all code with memory.
func (h *Header) Prove(file *image.File, memory abi.Memory) error {
	if err := h.Check(file); err != nil || h.BuildID != nil {
		return err
	}
	buf := make([]byte, 64<<10)
	for p := range h.Loads(elf.PF_X) {
		for done := uint64(0); done < p.Filesz; done += uint64(len(buf)) {
			part := buf[:min(uint64(len(buf)), p.Filesz-done)]
			if _, err := memory.ReadMemory(part, h.Bias+p.Vaddr+done); err != nil {
				return fmt.Errorf("%s: has no build ID, and cannot be compared with memory: %w", file.Path, err)
			} else if !HoldsCode(file, p.Off+done, part) {
				return fmt.Errorf("%s: its code differs from that in memory", file.Path)
			}
		}
	}
	return nil
}

// Shows reports whether the first page has a build ID, even one that no program
// header points to, as with Go's linker.
func (h *Header) Shows(buildID []byte) bool {
	return len(buildID) > 0 && bytes.Contains(h.page, buildID)
}

// sameLayout compares what stripping leaves alone.
func (h *Header) sameLayout(other *Header) bool {
	sameCode := func(a, b elf.ProgHeader) bool { return a.Vaddr == b.Vaddr && a.Memsz == b.Memsz }
	if h.Entry != other.Entry || !slices.EqualFunc(slices.Collect(h.Loads(elf.PF_X)), slices.Collect(other.Loads(elf.PF_X)), sameCode) {
		return false
	}
	first := h.Prog(elf.PT_LOAD)
	from := max(h.progsEnd(), other.progsEnd(), first.Off)
	to := min(uint64(len(h.page)), uint64(len(other.page)), first.Off+first.Filesz)
	if note := h.Prog(elf.PT_NOTE); note != nil && note.Off < to {
		from = max(from, note.Off) // Go's linker puts the section headers before it
	}
	return first.Flags&elf.PF_W != 0 || from >= to || bytes.Equal(h.page[from:to], other.page[from:to])
}
