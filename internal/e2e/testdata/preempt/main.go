// This program ends only if the Go runtime can preempt loops by signal, move
// stacks and turn faults into panics.
package main

import (
	"fmt"
	"io"
	"runtime"
	"runtime/pprof"
	"sync"
	"sync/atomic"
)

// descend keeps pointers into its stack, which must follow when that moves.
func descend(depth int, above *int) int {
	here := *above + 1
	if depth == 0 {
		runtime.GC()
		return here
	}
	return descend(depth-1, &here) + here
}

func dereference(p *int) (result any) {
	defer func() { result = recover() }()
	return *p
}

func main() {
	runtime.GOMAXPROCS(2)
	if err := pprof.StartCPUProfile(io.Discard); err != nil {
		panic(err)
	}
	defer pprof.StopCPUProfile()

	var stop atomic.Bool
	var spinners sync.WaitGroup
	for range 2 {
		spinners.Go(func() {
			for !stop.Load() { // has no call, so only a signal interrupts it
			}
		})
	}
	for depth := range 2 {
		result := make(chan int)
		go func() { result <- descend(20000<<depth, &depth) }()
		fmt.Println(<-result)
	}
	stop.Store(true)
	spinners.Wait()
	fmt.Println(dereference(nil))
}
