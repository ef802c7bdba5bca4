// Package perfdata reads and writes perf.data, the recording format of Linux
// perf.
//
// A [Reader] takes the file and pipe formats, compressed or not, in either byte
// order, and gives typed records in file order. It steps over trace payloads
// and reports where they lie, so a scan costs little however long the trace is.
// A damaged or unfinished file gives what it holds, and a warning.
//
// A [Writer] streams an Intel PT recording or a sampled profile that perf can
// read. Records such as [Recorder] and [Code] are backtrail's additions, which
// perf ignores.
package perfdata
