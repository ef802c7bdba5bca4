package foreign

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"

	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
)

// BundleName is the file that describes a folder from LLDB's "trace save".
const BundleName = "trace.json"

// Bundle is what LLDB saved.
type Bundle struct {
	CPU       pt.CPU
	Clock     perfdata.Clock
	Buffers   []Buffer
	Processes []Process
	Kernel    *Module // nil unless the kernel was traced, and then nothing else was
}

// Process is a traced process as it was at the end.
type Process struct {
	PID     int32
	Modules []Module
}

// Module is a binary and the address of its lowest segment.
type Module struct {
	Path    string // where it was
	Copy    string // where it should be now
	BuildID []byte
	Addr    uint64
}

// description is trace.json. LLDB 14 has the header under "trace", and says
// traceFile; versions between that and 15 say traceBuffer.
type description struct {
	header
	Trace     *header
	Processes []struct {
		PID     *number
		Threads []struct {
			TID                              *number
			IPTTrace, TraceBuffer, TraceFile string
		}
		Modules []struct {
			SystemPath, File, UUID string
			LoadAddress            *number
		}
	}
	CPUs []struct {
		ID                           *number
		IPTTrace, ContextSwitchTrace string
	}
	TSCPerfZeroConversion *struct{ TimeMult, TimeShift, TimeZero number }
	Kernel                *struct {
		File        string
		LoadAddress *number
	}
}

type header struct {
	Type    string
	CPUInfo struct {
		Vendor                  string
		Family, Model, Stepping number
	}
}

// number is an integer, or a string with one in decimal or hex.
type number uint64

func (n *number) UnmarshalJSON(data []byte) error {
	text := strings.Trim(string(data), `"`)
	value, err := strconv.ParseUint(text, 10, 64)
	if strings.HasPrefix(strings.ToLower(text), "0x") {
		value, err = parseHex(text)
	} else if signed, signedErr := strconv.ParseInt(text, 10, 64); signedErr == nil {
		value, err = uint64(signed), nil // LLVM's JSON once had only signed integers
	}
	if err != nil {
		return &json.UnmarshalTypeError{Value: fmt.Sprintf("%.40q", text), Type: reflect.TypeFor[number]()}
	}
	*n = number(value)
	return nil
}

// IsBundleFolder reports whether dir has a bundle's description.
func IsBundleFolder(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, BundleName))
	return err == nil
}

// IsBundle reports whether a file that starts with head describes a bundle.
func IsBundle(head []byte) bool {
	rest, isObject := strings.CutPrefix(strings.TrimSpace(Text(head)), "{")
	for _, key := range []string{"cpuInfo", "cpus", "kernel", "processes", "trace", "tscPerfZeroConversion", "type"} {
		if isObject && strings.HasPrefix(strings.TrimSpace(rest), `"`+key+`"`) {
			return true
		}
	}
	return isObject && strings.Contains(rest, `"intel-pt"`)
}

// ReadBundle reads a bundle's description.
func ReadBundle(path string) (*Bundle, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	return ParseBundle(text, filepath.Dir(path))
}

// ParseBundle reads a description whose relative paths start from dir.
func ParseBundle(text, dir string) (*Bundle, error) {
	var d description
	if err := json.Unmarshal([]byte(text), &d); err != nil {
		return nil, explainJSON(text, err)
	}
	if d.Trace != nil {
		d.header = *d.Trace
	}
	switch d.Type {
	case "intel-pt":
	case "":
		return nil, errors.New(`this is JSON, but no bundle from LLDB's 'trace save': it lacks "type": "intel-pt"`)
	default:
		return nil, fmt.Errorf("this describes a trace of type %.40q; only LLDB's intel-pt bundles can be decoded", d.Type)
	}
	r := bundleReader{dir: dir}
	if cpu := d.CPUInfo; cpu.Vendor == "GenuineIntel" || cpu.Vendor == "intel" {
		r.CPU = intelCPU(uint64(cpu.Family), uint64(cpu.Model), uint64(cpu.Stepping))
	}
	if c := d.TSCPerfZeroConversion; c != nil {
		if c.TimeMult == 0 || c.TimeMult > math.MaxUint32 || c.TimeShift > 63 {
			return nil, errors.New("tscPerfZeroConversion has an impossible timeMult or timeShift")
		}
		r.Clock = perfdata.Clock{Valid: true, Mult: uint64(c.TimeMult), Shift: uint64(c.TimeShift), Zero: uint64(c.TimeZero)}
	}
	r.addProcesses(&d)
	r.addCPUs(&d)
	if r.err == nil && len(r.Buffers) == 0 {
		r.err = errors.New("the bundle names no trace: no thread or CPU has an iptTrace")
	}
	if r.err != nil {
		return nil, r.err
	}
	return &r.Bundle, nil
}

func explainJSON(text string, err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d is not valid JSON: %w", 1+strings.Count(text[:min(syntax.Offset, int64(len(text)))], "\n"), err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("this is no bundle as LLDB's 'trace save' writes it: %s can't be %s",
			strings.TrimPrefix(cmp.Or(wrong.Field, "the description"), "header."), wrong.Value)
	}
	return err
}

// bundleReader keeps the first thing that is wrong with a description.
type bundleReader struct {
	Bundle
	dir string
	err error
}

func (r *bundleReader) require(ok bool, format string, args ...any) {
	if !ok && r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

func (r *bundleReader) id(n *number, where string) int32 {
	ok := n != nil && *n <= math.MaxInt32
	if r.require(ok, "%s is missing or too large", where); !ok {
		return 0
	}
	return int32(*n)
}

// place returns where a file of the bundle is. Bundles come from Linux.
func (r *bundleReader) place(name string) string {
	if name == "" || path.IsAbs(name) || filepath.IsAbs(name) {
		return name
	}
	return r.dir + string(os.PathSeparator) + filepath.FromSlash(name) // Join would undo ".." after a link
}

func (r *bundleReader) addProcesses(d *description) {
	for i, p := range d.Processes {
		process := Process{PID: r.id(p.PID, fmt.Sprintf("processes[%d].pid", i))}
		for j, thread := range p.Threads {
			tid := r.id(thread.TID, fmt.Sprintf("processes[%d].threads[%d].tid", i, j))
			if file := cmp.Or(thread.IPTTrace, thread.TraceBuffer, thread.TraceFile); file != "" {
				r.Buffers = append(r.Buffers, Buffer{Path: r.place(file), CPU: -1, PID: process.PID, TID: tid})
			}
		}
		for j, m := range p.Modules {
			name := cmp.Or(m.SystemPath, m.File)
			if r.require(name != "" && m.LoadAddress != nil, "processes[%d].modules[%d] lacks a systemPath or a loadAddress", i, j); r.err == nil {
				process.Modules = append(process.Modules, Module{name, r.place(cmp.Or(m.File, name)), buildID(m.UUID), uint64(*m.LoadAddress)})
			}
		}
		r.Processes = append(r.Processes, process)
	}
}

// buildID returns nil for the checksum that LLDB gives a file without one.
func buildID(uuid string) []byte {
	id, err := hex.DecodeString(strings.ReplaceAll(uuid, "-", ""))
	if err != nil || len(id) <= 4 {
		return nil
	}
	return id
}

func (r *bundleReader) addCPUs(d *description) {
	r.require(len(d.CPUs) == 0 || len(r.Buffers) == 0, "the bundle has traces of both threads and CPUs")
	if k := d.Kernel; k != nil {
		r.require(k.File != "", "kernel.file is missing")
		r.require(len(d.Processes) == 0, "the bundle has both a kernel and processes")
		r.Kernel = &Module{Path: k.File, Copy: r.place(k.File), Addr: 0xffffffff81000000} // without KASLR
		if k.LoadAddress != nil {
			r.Kernel.Addr = uint64(*k.LoadAddress)
		}
	}
	seen := map[int32]bool{}
	for i, cpu := range d.CPUs {
		buffer := cpuBuffer(r.place(cpu.IPTTrace), r.id(cpu.ID, fmt.Sprintf("cpus[%d].id", i)))
		r.require(cpu.IPTTrace != "", "cpus[%d].iptTrace is missing", i)
		r.require(!seen[buffer.CPU], "cpus[%d] repeats CPU %d", i, buffer.CPU)
		if seen[buffer.CPU] = true; d.Kernel == nil {
			r.require(cpu.ContextSwitchTrace != "", "cpus[%d].contextSwitchTrace is missing", i)
			r.require(r.Clock.Valid, "tscPerfZeroConversion is missing, so the threads on a CPU can't be told apart")
			buffer.Switches = r.place(cpu.ContextSwitchTrace)
		}
		r.Buffers = append(r.Buffers, buffer)
	}
}
