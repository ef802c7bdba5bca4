package trace

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/backtrail/backtrail/perfdata"
)

// perfFile builds the kind of perf.data that only PT hardware gives: a buffer
// for each CPU, with context switches. A TSC tick is half a nanosecond.
type perfFile struct {
	wide      bool // trace all threads on the CPUs
	snapshots bool
	kernel    bool
	records   []byte
	offsets   [4]uint64
}

const (
	testPMU     = 8
	testEventID = 77
	miscUser    = 2
	miscExec    = 1 << 13
	miscOut     = 1 << 13
)

func encode(fields ...any) (data []byte) {
	for _, field := range fields {
		if s, ok := field.(string); ok {
			data = append(append(data, s...), make([]byte, 8-len(s)%8)...)
		} else {
			data, _ = binary.Append(data, binary.LittleEndian, field)
		}
	}
	return data
}

func (f *perfFile) record(kind perfdata.Type, misc uint16, body []byte) {
	f.records = append(f.records, encode(uint32(kind), misc, uint16(8+len(body)), body)...)
}

// where is the thread, time and CPU that end each of the kernel's records.
type where struct {
	pid, tid int32
	time     uint64
	cpu      uint64
}

func (f *perfFile) event(kind perfdata.Type, misc uint16, at where, fields ...any) {
	f.record(kind, misc, encode(append(fields, at.pid, at.tid, at.time, at.cpu, uint64(testEventID))...))
}

func (f *perfFile) exec(at where, name string) {
	f.event(perfdata.TypeComm, miscExec, at, at.pid, at.tid, name)
}

func (f *perfFile) fork(parent where, pid, tid int32) {
	f.event(perfdata.TypeFork, 0, parent, pid, parent.pid, tid, parent.tid, parent.time)
}

func (f *perfFile) mmap(at where, addr, offset uint64, path string) {
	f.event(perfdata.TypeMmap, miscUser, at, at.pid, at.tid, addr, uint64(0x1000), offset, path)
}

func (f *perfFile) enter(at where) {
	f.event(perfdata.TypeItraceStart, 0, at, at.pid, at.tid)
	f.event(perfdata.TypeSwitch, 0, at)
}

func (f *perfFile) leave(at where) { f.event(perfdata.TypeSwitch, miscOut, at) }

func (f *perfFile) handOver(at where, pid, tid int32) {
	f.event(perfdata.TypeSwitchCPUWide, miscOut, at, pid, tid)
	f.event(perfdata.TypeSwitchCPUWide, 0, where{pid, tid, at.time + 1, at.cpu}, at.pid, at.tid)
}

func (f *perfFile) trace(cpu uint32, packets []byte) {
	padded := append(bytes.Clone(packets), make([]byte, -len(packets)&7)...)
	f.record(perfdata.TypeAuxtrace, 0, encode(uint64(len(padded)), f.offsets[cpu], uint64(1), cpu, int32(-1), cpu, uint32(0)))
	f.records = append(f.records, padded...)
	f.offsets[cpu] += uint64(len(packets))
}

func (f *perfFile) truncated(at where) {
	f.event(perfdata.TypeAux, 0, at, uint64(0), f.offsets[at.cpu], uint64(1))
}

func (f *perfFile) bytes() []byte {
	const (
		headerSize, attrSize = 104, 128
		tscBit, noRetCompBit = 1 << 10, 1 << 11
		sampleType           = 1<<0 | 1<<1 | 1<<2 | 1<<7 | 1<<16 // IP, TID, TIME, CPU, IDENTIFIER
	)
	flags := uint64(1<<18 | 1<<26) // sample_id_all, context_switch
	if !f.kernel {
		flags |= 1 << 5 // exclude_kernel
	}
	switches := uint64(2)
	if f.wide {
		switches = 3
	}
	var snapshots uint64
	if f.snapshots {
		snapshots = 1
	}
	var info perfFile
	info.record(perfdata.TypeAuxtraceInfo, 0, encode(uint64(1), []uint64{testPMU, 1, 1, 0, 1, tscBit, noRetCompBit, switches, snapshots, 1}))
	data := slices.Concat(info.records, f.records)

	attr := make([]byte, attrSize)
	copy(attr, encode(uint32(testPMU), uint32(attrSize), []uint64{tscBit, 1, sampleType, 0, flags}))
	const idsAt, attrsAt = headerSize, headerSize + 8
	const dataAt = attrsAt + attrSize + 16
	return encode([]byte("PERFILE2"), []uint64{headerSize, attrSize + 16, attrsAt, attrSize + 16, dataAt, uint64(len(data)), 0, 0, 0, 0, 0, 0},
		uint64(testEventID), attr, []uint64{idsAt, 8}, data)
}
