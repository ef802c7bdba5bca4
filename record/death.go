package record

import "github.com/backtrail/backtrail/core"

// String says how the program died, as in "was killed by SIGSEGV …".
func (d *Death) String() string {
	return "was killed by " + core.Signal{Number: int(d.Signal), Code: d.Code, Addr: d.Addr, HasAddr: d.HasAddr}.String()
}
