package innards

// Links is what the loader's tables say about the addresses in an x86 binary.
type Links struct {
	// Fixed means that the file loads at its link addresses, so that its code
	// and data hold addresses which no relocation marks.
	Fixed bool
	// Runs means that the file is a program, and so surely starts at its entry point.
	Runs bool
	// GOT is the address from which position-independent i386 code counts.
	GOT uint64
	// Init and Fini are the functions that the loader calls, or 0.
	Init, Fini uint64
	// Imports names the symbol that each slot of the global offset table holds.
	Imports map[uint64]string
	// Pointers lists the words that the loader points into the file, by Addr.
	Pointers []Pointer
}

// SymbolKinds lists, by address, the symbols that are not plain names of functions.
type SymbolKinds struct {
	// Indirect holds the GNU indirect functions. The code there only chooses the function that is to run.
	Indirect []Name
	// Weak holds the C names that are weak or obsolete, as those are that stand for another.
	Weak []Name
}

// Name is a symbol at a link address.
type Name struct {
	Addr uint64
	Name string
}

// Pointer is a word of data that holds a link address.
type Pointer struct{ Addr, Target uint64 }

// TableEntry is a function, or a part of one, in link addresses.
type TableEntry struct {
	Start, End uint64
	Parent     uint64 // for a part that lies apart from its function, the Start of that; else 0
}

// GoFunc is what a Go program's own table says of a function's frame.
type GoFunc struct {
	Start, End uint64
	Name       string
	// MovesSP marks assembly that changes the stack pointer in ways that Depths
	// doesn't follow, as in switching stacks. Before Go 1.17 it is never set.
	MovesSP bool
	// Depths covers the function from its start. It is empty for C code.
	Depths []GoDepth
}

// DepthAt returns by how many bytes the stack has grown at a link address, if the table says.
func (f GoFunc) DepthAt(addr uint64) (bytes int32, ok bool) {
	for _, d := range f.Depths {
		if addr < d.End {
			return d.Bytes, d.Bytes >= 0
		}
	}
	return 0, false
}

// GoDepth says by how many bytes the stack has grown since the function was
// entered, for the instructions up to End.
type GoDepth struct {
	End   uint64
	Bytes int32
}

// DebugSection is a .debug_* section that is read, and unpacked, only as far as
// it is needed. It is safe for concurrent use.
type DebugSection interface {
	// Exists reports whether the file has the section. One that it lacks is empty.
	Exists() bool
	// Size returns the section's length when unpacked.
	Size() uint64
	// Bytes returns size bytes at offset, or fewer at the end of the section. The
	// caller must not change the result.
	Bytes(offset, size uint64) ([]byte, error)
}
