// Two goroutines take turns on a channel.
package main

func main() {
	turn := make(chan int)
	go func() {
		for n := range turn {
			turn <- n
		}
	}()
	for i := range 1_000_000 {
		turn <- i
		<-turn
	}
}
