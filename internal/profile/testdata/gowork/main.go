// Gowork spends its time in the collector, which runs on the system stack.
package main

import "runtime"

type node struct{ next *node }

func main() {
	var list *node
	for range 1 << 20 {
		list = &node{list}
	}
	for range 10 {
		runtime.GC()
	}
	runtime.KeepAlive(list)
}
