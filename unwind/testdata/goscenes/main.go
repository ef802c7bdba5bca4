// Builds the stack that $SCENE names, says so, and keeps its thread there.
package main

import (
	"os"
	"runtime"
	"syscall"
	"time"
)

var nowhere *int

//go:noinline
func atRest() {
	ready := []byte("!")
	for {
		syscall.Write(1, ready)
		ready = nil
		syscall.Nanosleep(&syscall.Timespec{Sec: 100}, nil)
	}
}

//go:noinline
func atDepth(n int) {
	if n == 0 {
		atRest()
	}
	atDepth(n - 1)
}

//go:noinline
func atLeaf() { *nowhere = 1 }

//go:noinline
func atPanic() {
	defer atRest()
	atLeaf()
}

// atWork keeps the scheduler, the collector and the system stacks busy.
func atWork(turns chan []*int) {
	for {
		list := make([]*int, 10_000)
		for i := range list {
			list[i] = new(int)
		}
		select {
		case turns <- list:
		case <-turns:
		case <-time.After(time.Microsecond):
			runtime.GC()
		}
	}
}

func main() {
	switch os.Getenv("SCENE") {
	case "goroutine":
		go atDepth(1000)
		select {}
	case "panic":
		atPanic()
	case "busy":
		turns := make(chan []*int)
		go atWork(turns)
		go atWork(turns)
	}
	atDepth(3)
}
