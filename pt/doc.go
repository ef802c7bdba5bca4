// Package pt rebuilds a program's control flow from an Intel Processor Trace
// and the program's code.
//
// A [Reader] gives the flow in batches. A [Batch] is a list of runs, each a few
// basic blocks that executed one after another, with events in between: tracing
// started or stopped, an interrupt came, part of the trace can't be decoded.
//
// # Why it is fast
//
// Each basic block is disassembled once, into a flat graph. The path that one
// TNT packet selects from one block is memoised as a run, along with its effect
// on the return stack, so a packet of up to six branches costs one hash look-up
// and adds four bytes to the output. A run ends at a compressed return whose
// call lies outside it, so return compression needs no slow path. Sequences of
// packets that come often are memoised as longer runs. Consumers can memoise
// their own work by run in the same way.
//
// A PSB packet restates all that a decoder must know, so a trace is cut into
// chunks at PSBs and those are decoded in parallel, each worker with a graph of
// its own. Where the cuts fall depends only on the trace, so the result is the
// same on any number of cores.
package pt
