// Package guardian lets a command that changes a running process clean up even
// after SIGKILL.
//
// The command only calls [Spawn]. That runs the same command line again in a
// session of its own, out of reach of signals to the process group. There [Enter]
// says to do the work, until the pipe from the command closes.
package guardian
