// Package tracee is a process tree under ptrace. It starts a program or attaches to
// one, follows its threads, forks, execs and exits, makes system calls in it, and lets
// it go. It also hides what tracing would do to a program: see [Thread.FinishCall] and
// [Thread.NeedsUntraced].
//
// All calls but [Tree.Wake] must come from the goroutine that [OnOwnThread] provides.
//
// A process that was attached to outlives the tracer, which may be killed between any
// two requests. So every state in which its threads are left here is one that they
// can run on from by themselves.
package tracee
