// Package ptrace makes single ptrace requests, and reads what /proc says of a thread.
// Package tracee builds a process tree on them.
//
// The kernel ties a tracee to one thread of the tracer, so all requests must come from
// one goroutine that has locked its OS thread. A thread can be killed at any moment,
// even while stopped. Requests then fail with an error that [IsGone] recognises.
package ptrace
