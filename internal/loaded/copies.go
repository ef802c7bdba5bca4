package loaded

import (
	"debug/elf"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
)

// To get huge pages, some programs copy their code to other memory, and move that
// over the original. The mapping then names no file, but it lies where a loaded
// file's code belongs, and holds that code.

// FindCopies returns the parts of regions that are such copies, as regions of
// their files. regions is in address order, and includes anonymous memory.
// program is the path of the executable, of which no mapping may be left, or "".
// open returns the file behind a region, or nil.
func FindCopies(regions []Region, memory abi.Memory, program string, open func(Region, *Header) *image.File) (copies []Region) {
	hasCode, hasData := map[string]bool{}, map[string]bool{}
	for _, r := range regions {
		hasCode[r.Path], hasData[r.Path] = hasCode[r.Path] || r.Exec, hasData[r.Path] || !r.Exec
	}
	// Unlike a copy in a deleted file, a deleted library has data too.
	isLoaded := func(r Region) bool { return !IsTemporary(r.Path) || hasData[r.Path] && MayBeFile(r.Path) }
	try := func(gap []Region, owner Region, headerAt uint64) {
		h := ReadHeader(memory, headerAt)
		for _, r := range gap {
			if c, ok := h.codeAt(r); ok {
				if file := open(owner, h); file != nil && h.Check(file) == nil && resembles(file, memory, c) {
					c.Path, c.Inode = owner.Path, owner.Inode
					copies = append(copies, c)
				}
			}
		}
	}
	const maxPieces = 4    // between a header and the data
	var first, last Region // of the file before the gap
	for rest := regions; len(rest) > 0; {
		size := slices.IndexFunc(rest, isLoaded)
		var next Region
		gap := rest
		if rest = nil; size >= 0 {
			gap, next, rest = gap[:size], gap[size], gap[size+1:]
		}
		found := len(copies)
		if slices.ContainsFunc(gap, Region.MayBeCopy) && first.Path != "" && first.Offset == 0 && (next.Path == first.Path || last == first) {
			try(gap, first, first.Start)
		}
		// The header is copied too if it shares the code's segment. The file's data then follows.
		for i := len(gap) - 1; i >= 0 && len(copies) == found; i-- {
			if !gap[i].MayBeCopy() && (i == len(gap)-1 || !gap[i+1].MayBeCopy()) {
				continue
			}
			if len(gap)-i <= maxPieces && next.Path != "" && next.Path != first.Path && (next.Offset != 0 || !hasCode[next.Path]) {
				try(gap, next, gap[i].Start)
			}
			if len(copies) == found && program != "" && !hasCode[program] && !hasData[program] {
				try(gap, Region{Path: program}, gap[i].Start)
			}
		}
		if last = next; next.Path != first.Path {
			first = next
		}
	}
	return copies
}

// MayBeCopy reports whether r is code in memory that the program may have filled.
func (r Region) MayBeCopy() bool {
	return r.Exec && IsTemporary(r.Path) && r.Path != VDSO && r.Path != "[vsyscall]" && r.Path != "[uprobes]"
}

// IsTemporary reports whether a mapping's name is that of memory or of a deleted file.
func IsTemporary(path string) bool {
	return !strings.HasPrefix(path, "/") || IsMemory(path) || strings.HasSuffix(path, DeletedSuffix)
}

// codeAt returns the part of r that lies where an executable segment belongs, with
// the offset in the file. h may be nil.
func (h *Header) codeAt(r Region) (Region, bool) {
	if h != nil && r.MayBeCopy() {
		for p := range h.Loads(elf.PF_X) {
			addr := h.Bias + p.Vaddr
			start, end := max(r.Start, addr&^(pageSize-1)), min(r.End, (addr+p.Filesz+pageSize-1)&^(pageSize-1))
			if start < end && start+p.Off >= addr {
				return Region{Start: start, End: end, Offset: start + p.Off - addr, Exec: true}, true
			}
		}
	}
	return Region{}, false
}

// resembles compares some pages from all over r. Like code that is patched in
// place, a copy with a few changes is still the file's.
func resembles(file *image.File, memory abi.Memory, r Region) bool {
	const samples, tolerance = 16, 16
	var differing, compared uint64
	page := make([]byte, pageSize)
	for at := uint64(0); at < r.End-r.Start; at += ((r.End-r.Start)/pageSize/samples + 1) * pageSize {
		n, _ := memory.ReadMemory(page, r.Start+at)
		d, c := compareCode(file, r.Offset+at, page[:n])
		differing, compared = differing+d, compared+c
	}
	return compared > 0 && differing <= compared/tolerance
}
