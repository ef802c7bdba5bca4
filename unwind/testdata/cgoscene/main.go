// Calls C, which calls Go, which calls C. There the main thread says so and waits.
package main

// void at_outer(void);
// void at_rest(void);
import "C"

import "runtime"

func init() { runtime.LockOSThread() }

//go:noinline
//export atCallback
func atCallback() { C.at_rest() }

//go:noinline
func atStart() { C.at_outer() }

func main() { atStart() }
