package record

import (
	"cmp"
	"fmt"
	"syscall"
)

// String says how the program died, as in "was killed by SIGSEGV …".
func (d *Death) String() string {
	s := fmt.Sprintf("was killed by %s (%s)", signalName(d.Signal), d.Signal)
	if d.TID != 0 {
		s += fmt.Sprintf(" at %#x in thread %d", d.PC, d.TID)
	}
	if d.HasAddr {
		s += fmt.Sprintf(", fault address %#x", d.Addr)
	}
	return s
}

// signalNames holds the signals that end a process, by their numbers on Linux.
var signalNames = map[syscall.Signal]string{
	1: "SIGHUP", 2: "SIGINT", 3: "SIGQUIT", 4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE",
	9: "SIGKILL", 10: "SIGUSR1", 11: "SIGSEGV", 12: "SIGUSR2", 13: "SIGPIPE", 14: "SIGALRM", 15: "SIGTERM",
	24: "SIGXCPU", 25: "SIGXFSZ", 26: "SIGVTALRM", 27: "SIGPROF", 29: "SIGIO", 31: "SIGSYS",
}

func signalName(signal syscall.Signal) string {
	return cmp.Or(signalNames[signal], fmt.Sprintf("signal %d", int(signal)))
}
