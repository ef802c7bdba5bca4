// Package perfdata reads perf.data, the recording format of Linux perf.
//
// A [Reader] takes the file and pipe formats, compressed or not, in either byte
// order, and gives typed records in file order. It steps over trace payloads
// and reports where they lie, so a scan costs little however long the trace is.
// A damaged or unfinished file gives what it holds, and a warning.
//
// [Recorder], [Binary], [Text], [Symbols], [Code], [Probe], [Crash], [Outcome] and [Ending] are
// backtrail's additions, which perf ignores. Later versions may give a struct to a
// record that is [Raw] today.
package perfdata
