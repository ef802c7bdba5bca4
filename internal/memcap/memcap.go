// Package memcap keeps the program within the memory that the system allows it.
// Go can't recover from a failed allocation, so a refusal has to come before it.
package memcap

import (
	"fmt"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"
)

// A ceiling is how far the heap may grow, and which setting says so.
type ceiling struct {
	heap    uint64
	setting string
}

// lowest has a heap of math.MaxUint64 if nothing sets a limit. It falls as threads
// and mappings take their part.
func lowest() ceiling {
	low := ceiling{heap: math.MaxUint64}
	for _, c := range ceilings(measure("/memory/classes/total:bytes")) {
		if c.heap < low.heap {
			low = c
		}
	}
	return low
}

var lowestAtFirst = sync.OnceValue(lowest)

func measure(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// usable leaves room for garbage, and for the gaps between large blocks.
func (c ceiling) usable() uint64 { return c.heap / 20 * 17 }

func (c ceiling) String() string {
	return fmt.Sprintf("%s leaves %d MiB for data", c.setting, c.usable()>>20)
}

// Share returns want, or less if that is over an eighth of the memory allowed.
// It sizes what only saves time, such as a cache.
func Share(want uint64) uint64 { return min(want, lowestAtFirst().heap/8) }

// Check returns an error if there is no room for size more bytes. Call it before
// an allocation whose size comes from a file.
func Check(size uint64) error {
	const small = 16 << 20
	if size < small {
		return nil
	}
	c := lowest()
	fits := func() bool { return size <= c.usable()-min(c.usable(), measure("/memory/classes/heap/objects:bytes")) }
	if fits() {
		return nil
	}
	if runtime.GC(); fits() {
		return nil
	}
	return fmt.Errorf("no room for %d MiB more: %v", size>>20, c)
}

var (
	watcher   atomic.Pointer[func(error)]
	exhausted atomic.Pointer[error]
)

// Watch makes the collector work harder near the limit, and calls giveUp, from any
// goroutine, whenever there is too little room to go on. It does nothing before the
// first collection, and so costs a short run no time.
func Watch(giveUp func(error)) {
	watcher.Store(&giveUp)
	afterCollection(func() {
		if lowestAtFirst().heap != math.MaxUint64 {
			checkLive()
		}
	})
}

func afterCollection(f func()) {
	runtime.AddCleanup(new([64]byte), func(f func()) { f() }, f)
}

func checkLive() {
	afterCollection(checkLive)
	c := lowest()
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(int64(c.heap / 4 * 3))
	}
	if measure("/gc/heap/live:bytes") > c.usable() {
		runOut()
	}
}

// Foresee is [Check] for code that can't fail: [Watch] deals with a lack of room.
func Foresee(size uint64) {
	if watcher.Load() != nil && Exhausted() == nil && Check(size) != nil {
		runOut()
	}
}

func runOut() {
	err := fmt.Errorf("out of memory: %v, and this takes more", lowest())
	exhausted.Store(&err)
	(*watcher.Load())(err)
}

// Exhausted returns an error once [Watch] has seen the memory run out.
func Exhausted() error {
	if err := exhausted.Load(); err != nil {
		return *err
	}
	return nil
}
