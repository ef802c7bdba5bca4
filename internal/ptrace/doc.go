// Package ptrace controls a Linux process tree: it starts a program or attaches
// to one, reports the stops of its threads, and reads their state. It holds no
// policy.
//
// The kernel ties a tracee to one thread of the tracer, so [Start] and all later
// requests must come from one goroutine that has locked its OS thread.
// [OnOwnThread] provides one.
//
// A thread can be killed at any moment, even while stopped. Requests then fail
// with an error that [IsGone] recognises, and [Tracer.Wait] still reports its
// end.
package ptrace
