package record

import (
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/translate"
)

// lifelines is the tracing thread's list of robust futexes, with one for each address space
// that outlives us. When the thread dies, the kernel marks them all.
type lifelines struct {
	head    *robustHead // nil until there is one
	entries []*translate.Lifeline
}

// robustHead is the kernel's robust_list_head. The list is a ring through it.
type robustHead struct {
	translate.Lifeline // only Next; the kernel takes the next word for an offset
	pending            uintptr
}

// maxLifelines is how many entries the kernel looks at.
const maxLifelines = 2048

func (l *lifelines) add(entry *translate.Lifeline) error {
	if len(l.entries) == maxLifelines {
		return errors.New("too many processes are being recorded to keep it safe from our death")
	}
	if l.head == nil {
		l.head = &robustHead{}
		l.head.Next, l.head.Owner = uintptr(unsafe.Pointer(l.head)), uint32(unsafe.Offsetof(entry.Owner))
		if err := l.register(); err != nil {
			l.head = nil
			return err
		}
	}
	entry.Next, entry.Owner = l.head.Next, uint32(unix.Gettid())
	atomic.StoreUintptr(&l.head.Next, uintptr(unsafe.Pointer(entry)))
	l.entries = append(l.entries, entry)
	return nil
}

func (l *lifelines) remove(entry *translate.Lifeline) {
	i := slices.Index(l.entries, entry)
	if i < 0 {
		return
	}
	before := &l.head.Lifeline
	if l.entries = slices.Delete(l.entries, i, i+1); i < len(l.entries) {
		before = l.entries[i]
	}
	atomic.StoreUintptr(&before.Next, entry.Next)
}

// close keeps the kernel from following the list once its memory is used otherwise. Any
// address space that is left is told that we are gone.
func (l *lifelines) close() {
	const ownerDied = 1 << 30
	for _, entry := range l.entries {
		atomic.StoreUint32(&entry.Owner, ownerDied)
	}
	if l.head != nil {
		l.head = nil
		_ = l.register()
	}
}

func (l *lifelines) register() error {
	if _, _, errno := unix.RawSyscall(unix.SYS_SET_ROBUST_LIST, uintptr(unsafe.Pointer(l.head)), unsafe.Sizeof(robustHead{}), 0); errno != 0 {
		return os.NewSyscallError("set_robust_list", errno)
	}
	return nil
}
