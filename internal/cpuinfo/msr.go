package cpuinfo

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"syscall"

	"github.com/backtrail/backtrail/xsave"
)

// PTState is one CPU's Intel PT registers.
type PTState struct {
	// State has only the PT component.
	State *xsave.State
	// XSS is IA32_XSS, or nil if the processor has none.
	XSS      *xsave.Mask
	Warnings []string
}

// ReadPTState reads the registers of a CPU through Linux's msr device, or from
// device if that is not empty. It never writes to it.
func ReadPTState(cpu int, device string) (*PTState, error) {
	if device == "" {
		if !hasPT(xsave.HostCPUID) {
			return nil, errors.New("this processor offers no Intel PT, and so has no PT registers; 'backtrail regs --xsave FILE' reads those in a saved area")
		}
		if runtime.GOOS != "linux" {
			return nil, errors.New("reading the PT registers needs Linux's msr device")
		}
		device = fmt.Sprintf("/dev/cpu/%d/msr", cpu)
	}
	file, err := os.Open(device)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w (run 'sudo modprobe msr', and see that the CPU is online)", err)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w (the msr device needs root, with CAP_SYS_RAWIO)", err)
	case err != nil:
		return nil, err
	}
	defer file.Close()
	state, err := readPTRegisters(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", device, err)
	}
	return state, nil
}

// readPTRegisters takes a device whose offsets are the registers' numbers, and
// that answers EIO for one that the processor lacks.
func readPTRegisters(device io.ReaderAt) (*PTState, error) {
	read := func(number int64) (uint64, error) {
		var value [8]byte
		if n, err := device.ReadAt(value[:], number); n < len(value) {
			return 0, err
		}
		return binary.LittleEndian.Uint64(value[:]), nil
	}
	var p xsave.PTState
	result := &PTState{State: new(xsave.State)}
	for _, r := range []struct {
		name     string
		number   int64
		value    *uint64
		optional bool
	}{
		{"CTL", 0x570, &p.Ctl, false}, {"STATUS", 0x571, &p.Status, false},
		{"OUTPUT_BASE", 0x560, &p.OutputBase, true}, {"OUTPUT_MASK_PTRS", 0x561, &p.OutputMaskPtrs, true},
		{"CR3_MATCH", 0x572, &p.CR3Match, true},
		{"ADDR0_A", 0x580, &p.Addr0A, true}, {"ADDR0_B", 0x581, &p.Addr0B, true},
		{"ADDR1_A", 0x582, &p.Addr1A, true}, {"ADDR1_B", 0x583, &p.Addr1B, true},
	} {
		var err error
		if *r.value, err = read(r.number); r.optional && errors.Is(err, syscall.EIO) {
			result.Warnings = append(result.Warnings, fmt.Sprintf("the processor has no IA32_RTIT_%s; 0 stands in for it", r.name))
		} else if err != nil {
			return nil, fmt.Errorf("reading IA32_RTIT_%s (MSR %#x): %w", r.name, r.number, err)
		}
	}
	if p.Ctl&1 != 0 {
		result.Warnings = append(result.Warnings, "tracing is on: the status and the output pointers lag, and were read at different moments")
	}
	result.State.SetPT(p)
	if xss, err := read(0xda0); err == nil {
		result.XSS = new(xsave.Mask(xss))
	}
	return result, nil
}

// Save writes the state as XSAVES would if asked for the PT component alone.
func (p *PTState) Save(path string) error {
	layout := xsave.IntelLayout(0)
	if cpu, err := xsave.Host(); err == nil && cpu.CanSavePT() == nil {
		layout = &cpu.Layout
	}
	area, err := p.State.Marshal(xsave.Compacted, layout)
	if err != nil {
		return err
	}
	return os.WriteFile(path, area, 0o600) // it holds physical addresses
}
