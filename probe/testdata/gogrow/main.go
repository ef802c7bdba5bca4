// Grows and moves the stacks of goroutines under probed functions.
package main

import (
	"fmt"
	"runtime"
	"sync"
)

//go:noinline
func descend(id, n int) int {
	var room [64]int
	room[n%len(room)] = 1
	if n == 0 {
		runtime.GC()
		return id
	}
	runtime.Gosched()
	return descend(id, n-1) + room[n%len(room)]
}

//go:noinline
func greet(name string, x float64) (string, float64) { return "hello " + name, 2 * x }

//go:noinline
func risky(n int) int {
	if n < 2 {
		panic(n)
	}
	return n
}

//go:noinline
func safely(n int) (result int) {
	defer func() {
		if recover() != nil {
			result = -1
		}
	}()
	return risky(n)
}

func main() {
	var all sync.WaitGroup
	var results [4]int
	for id := range results {
		all.Go(func() { results[id] = descend(id*1000, 40) })
	}
	all.Wait()
	text, x := greet("go", 1.25)
	fmt.Println(results, text, x, safely(0), safely(1), safely(2))
}
