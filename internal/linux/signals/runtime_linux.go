package signals

import (
	"encoding/binary"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"unsafe"
)

// The Go runtime replaces handlers and unblocks signals before any of our code
// runs. It keeps what it found in variables that the linker lets no package name,
// so we get their addresses from the runtime's functions that use them.
// TestEveryBuild in package standin fails if a release of Go changes those.
type runtimeVariables struct {
	formerHandlers *[Last + 1]uintptr // runtime.fwdSig
	threadMask     *Set               // runtime.initSigmask, with which each thread begins
	table          *[Last + 1]struct {
		flags int32
		name  string
	} // runtime.sigtable
}

// runtimeVars returns nil unless each variable is found beyond doubt.
var runtimeVars = sync.OnceValue(func() *runtimeVariables {
	used := addressesUsedBy("runtime.schedinit", "runtime.newm", "runtime.sigfwdgo", "runtime.raisebadsignal", "runtime.sighandler")
	schedinit, newm, sigfwdgo, raisebadsignal, sighandler := used[0], used[1], used[2], used[3], used[4]
	masks, tables := shared(schedinit, newm), shared(sigfwdgo, raisebadsignal)
	table := shared(tables, sighandler)
	if len(masks) != 1 || len(tables) != 2 || len(table) != 1 {
		return nil
	}
	var vars runtimeVariables
	point(&vars.threadMask, masks[0])
	point(&vars.table, table[0])
	point(&vars.formerHandlers, tables[1-slices.Index(tables, table[0])])
	const namePrefix = "signal "
	if name := vars.table[FirstRealTime].name; len(name) != len(namePrefix)+2 || name[:len(namePrefix)] != namePrefix {
		return nil
	}
	return &vars
})

// point sets a pointer to memory that is not the heap's.
func point[T any](pointer **T, addr uintptr) { *(*uintptr)(unsafe.Pointer(pointer)) = addr }

func shared(a, b []uintptr) []uintptr {
	both := slices.DeleteFunc(slices.Clone(a), func(addr uintptr) bool { return !slices.Contains(b, addr) })
	slices.Sort(both)
	return slices.Compact(both)
}

// addressesUsedBy finds functions of the runtime, which stripping leaves named.
func addressesUsedBy(names ...string) [][]uintptr {
	used := make([][]uintptr, len(names))
	// The functions are laid out by the names of their files, and this one's comes after theirs.
	end := reflect.ValueOf(runtime.CallersFrames).Pointer()
	for missing := len(names); missing > 0; {
		f := runtime.FuncForPC(end - 1)
		if f == nil {
			break
		}
		entry := f.Entry()
		if i := slices.Index(names, runtime.FuncForPC(entry).Name()); i >= 0 && used[i] == nil {
			var code *byte
			point(&code, entry)
			used[i] = addressesIn(unsafe.Slice(code, end-entry), entry)
			missing--
		}
		end = entry
	}
	return used
}

// addressesIn returns the addresses that code at pc forms, loads 64 bits from or
// stores them to. Bytes that only look like such instructions add others.
func addressesIn(code []byte, pc uintptr) (addrs []uintptr) {
	word := binary.NativeEndian.Uint32
	for ; len(code) >= 8; code, pc = code[1:], pc+1 {
		switch runtime.GOARCH {
		case "amd64": // lea or mov, relative to rip
			if code[0]&0xfb == 0x48 && (code[1] == 0x8d || code[1]&0xfd == 0x89) && code[2]&0xc7 == 5 {
				addrs = append(addrs, pc+7+uintptr(int32(word(code[3:]))))
			}
		case "arm64": // adrp, then add, ldr or str
			if adrp, next := word(code), word(code[4:]); pc%4 == 0 && adrp&0x9f000000 == 0x90000000 {
				pages := int32(adrp>>5<<13)>>11 | int32(adrp>>29&3)
				page, offset := pc&^0xfff+uintptr(pages)<<12, uintptr(next>>10&0xfff)
				if next&0xffc00000 == 0x91000000 {
					addrs = append(addrs, page+offset)
				} else if next&0xff800000 == 0xf9000000 {
					addrs = append(addrs, page+8*offset)
				}
			}
		case "s390x": // larl, lgrl or stgrl
			if op := uint16(code[0])<<4 | uint16(code[1]&0xf); pc%2 == 0 && (op == 0xc00 || op == 0xc48 || op == 0xc4b) {
				addrs = append(addrs, pc+2*uintptr(int32(word(code[2:]))))
			}
		}
	}
	return addrs
}

// blockInNewThreads makes the threads that Go starts from now on block these signals.
func blockInNewThreads(set Set) (undo func()) {
	vars := runtimeVars()
	if vars == nil {
		return func() {}
	}
	first := &vars.table[FirstRealTime]
	mask, flags := *vars.threadMask, first.flags
	// Go unblocks the first real-time signal, which musl uses, unless it is marked like the rest.
	*vars.threadMask, first.flags = mask|set, vars.table[Last].flags
	return func() { *vars.threadMask, first.flags = mask, flags }
}
