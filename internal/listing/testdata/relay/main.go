// Four goroutines pass a token round, so each call of pass is parked on the way.
package main

import "sync"

//go:noinline
func pass(from, to chan int) { to <- <-from }

func main() {
	var ring [4]chan int
	for i := range ring {
		ring[i] = make(chan int, 1)
	}
	var group sync.WaitGroup
	for i := range ring {
		group.Go(func() {
			for range 100 {
				pass(ring[i], ring[(i+1)%len(ring)])
			}
		})
	}
	ring[0] <- 0
	group.Wait()
}
