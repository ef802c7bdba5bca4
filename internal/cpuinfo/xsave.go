package cpuinfo

import (
	"fmt"

	"github.com/backtrail/backtrail/xsave"
)

// XSave describes the processor's XSAVE area. The sizes are [xsave.CPU]'s.
type XSave struct {
	Supported bool   `json:"supported"`
	Reason    string `json:"reason,omitempty"`
	*XSaveFacts
}

// XSaveFacts is what there is to say if XSAVE is supported.
type XSaveFacts struct {
	Instructions []string `json:"instructions"`
	XCR0         hex      `json:"xcr0"`
	// The bits that XCR0 and IA32_XSS allow.
	UserMask       hex `json:"user_mask"`
	SupervisorMask hex `json:"supervisor_mask"`

	UserSize       int `json:"user_size"`
	CurrentSize    int `json:"current_size"`
	SupervisorSize int `json:"supervisor_size"`
	PTSize         int `json:"pt_size"`

	SavesPT    bool        `json:"saves_pt"`
	WhyNotPT   string      `json:"saves_pt_reason,omitempty"`
	Components []Component `json:"components"`
}

// A Component is one bit of XCR0 or IA32_XSS.
type Component struct {
	Bit        int    `json:"bit"`
	Name       string `json:"name"`
	Supervisor bool   `json:"supervisor"`
	// Enabled is nil for a supervisor component: only the kernel sees IA32_XSS.
	Enabled *bool `json:"enabled,omitempty"`
	Size    int   `json:"size"`
	// Offset is in the standard form, which has no supervisor components.
	Offset  *int `json:"offset,omitempty"`
	Aligned bool `json:"aligned"`
}

// hex is a number that JSON shows as "0x…".
type hex uint64

func (h hex) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%#x", uint64(h)), nil }

func describeXSave(cpu *xsave.CPU, err error) XSave {
	if err != nil {
		return XSave{Reason: reasonOf(err)}
	}
	x := &XSaveFacts{
		XCR0: hex(cpu.Enabled), UserMask: hex(cpu.User), SupervisorMask: hex(cpu.Supervisor),
		UserSize: cpu.UserSize, CurrentSize: cpu.CurrentSize, SupervisorSize: cpu.SupervisorSize,
		PTSize: cpu.Layout.Slots[xsave.PT].Size, SavesPT: true,
	}
	if err := cpu.CanSavePT(); err != nil {
		x.SavesPT, x.WhyNotPT = false, err.Error()
	}
	for i, has := range []bool{true, cpu.XSAVEOPT, cpu.XSAVEC, cpu.XGETBV1, cpu.XSAVES, cpu.XFD} {
		if has {
			x.Instructions = append(x.Instructions, [...]string{"xsave", "xsaveopt", "xsavec", "xgetbv1", "xsaves", "xfd"}[i])
		}
	}
	slots := cpu.Layout.Slots
	slots[xsave.X87], slots[xsave.SSE] = xsave.Slot{Size: 160}, xsave.Slot{Offset: 160, Size: 256}
	for c := range (cpu.User | cpu.Supervisor).All() {
		row := Component{Bit: int(c), Name: c.String(), Supervisor: cpu.Supervisor.Has(c), Size: slots[c].Size, Aligned: slots[c].Aligned}
		if !row.Supervisor {
			row.Enabled, row.Offset = new(cpu.Enabled.Has(c)), new(slots[c].Offset)
		}
		x.Components = append(x.Components, row)
	}
	return XSave{Supported: true, XSaveFacts: x}
}
