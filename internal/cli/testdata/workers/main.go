// Three goroutines take turns on whichever threads are free.
package main

import (
	"sync"
	"time"
)

//go:noinline
func fib(n int) int {
	if n < 2 {
		return n
	}
	return fib(n-1) + fib(n-2)
}

func worker() {
	for range 10 {
		fib(10)
		time.Sleep(time.Millisecond)
	}
}

func main() {
	var workers sync.WaitGroup
	for range 3 {
		workers.Go(worker)
	}
	workers.Wait()
}
