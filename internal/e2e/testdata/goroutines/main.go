// Two goroutines take turns on a channel. One grows its stack, which the
// collector shrinks again. Both call marker, as the constructs in C++ do.
package main

import (
	"os"
	"runtime"
	"strconv"
	"syscall"
	"unsafe"
)

//go:noinline
func marker() {
	tid := int32(syscall.Gettid())
	for _, call := range [][3]uintptr{{syscall.SYS_WRITE, 1, 4}, {syscall.SYS_READ, 0, 1}} {
		_, _, _ = syscall.RawSyscall(call[0], call[1], uintptr(unsafe.Pointer(&tid)), call[2])
	}
}

var turn = make(chan int)

//go:noinline
func grow(depth int) int {
	var ballast [500]byte
	if depth > 0 {
		ballast[depth%len(ballast)] = byte(grow(depth - 1))
		return int(ballast[0])
	}
	<-turn
	marker()
	turn <- 0
	return 0
}

//go:noinline
func grower(rounds int) {
	for i := range rounds {
		grow(i % 100 * (i / 100 % 2))
	}
	close(turn)
}

//go:noinline
func exchange() {
	turn <- 0
	<-turn
	marker()
}

func main() {
	rounds, _ := strconv.Atoi(os.Args[2])
	go grower(rounds)
	for i := range rounds {
		if exchange(); i%50 == 25 {
			runtime.GC()
		}
	}
	<-turn // the last calls have yet to return
}
