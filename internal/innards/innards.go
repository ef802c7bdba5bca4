// Package innards gives our own packages what they need of an image.File beyond
// its public API: the tables that only an analysis of code reads, and a place for
// what they derive from the file.
package innards

import "sync"

// Reader reads the tables of one file. It is safe for concurrent use.
type Reader interface {
	// Relocatable reports whether it is an object file. The addresses in its tables
	// are not filled in yet.
	Relocatable() bool
	// ImageSize returns how much address space a PE file takes when it is loaded,
	// as Windows reports it. It is 0 for other files.
	ImageSize() uint64
	// MovedBytes is like the file's Bytes after it was loaded bias bytes above its
	// link addresses. That makes a difference only to a PE file, whose code the
	// loader patches.
	MovedBytes(offset, size, bias uint64) ([]byte, error)

	// Links reads the file's relocations. It leaves out what is damaged.
	Links() Links
	// SymbolKinds returns what the symbol tables say of some names. It loads the symbols.
	SymbolKinds() SymbolKinds
	// ObjectEnd returns the end of the variable that holds a link address, or 0. It reads the symbol table anew.
	ObjectEnd(addr uint64) uint64
	// Imports returns the names that the file takes from others.
	Imports() []string
	// FunctionTable returns the functions in the .pdata of an x86-64 PE file, sorted
	// and not overlapping. It is nil for other files. The caller must not change it.
	FunctionTable() []TableEntry
	// GoFunc returns the Go function that covers a link address, also in a stripped program.
	GoFunc(addr uint64) (GoFunc, bool)

	// DebugSection returns a section of the file or of its separate debug file.
	DebugSection(name string) DebugSection
	// DebugSupplement returns the path of the file into which dwz has moved the debug
	// information that this one shares with others. It is "", with no error, if there is none.
	DebugSupplement() (path string, err error)

	// Warn adds a problem with a part of the file to its warnings, once.
	Warn(part string, err error)
}

// Holder is embedded in image.File. It must export nothing, since that would be public there.
type Holder struct {
	reader Reader
	memos  sync.Map
}

func (h *Holder) holder() *Holder { return h }

// File is an *image.File, which this package can't import.
type File interface{ holder() *Holder }

// Attach gives a new file its reader.
func Attach(file File, reader Reader) { file.holder().reader = reader }

// Of returns the reader of a file's tables.
func Of(file File) Reader { return file.holder().reader }

// Memo returns what compute gave the first time that it was called with this
// key, so that what is derived from a file lives as long as the file. As with a
// context, the key should be of a private type.
func Memo[T any](file File, key any, compute func() T) T {
	memos := &file.holder().memos
	get, ok := memos.Load(key)
	if !ok {
		get, _ = memos.LoadOrStore(key, sync.OnceValue(compute))
	}
	return get.(func() T)()
}
