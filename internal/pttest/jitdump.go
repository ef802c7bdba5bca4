package pttest

import "encoding/binary"

// JITDump builds the log of a JIT compiler for x86-64.
type JITDump struct {
	Order binary.ByteOrder
	Data  []byte
	loads uint64
}

// NewJITDump starts a log. counterTime says that its times are TSC values.
func NewJITDump(order binary.ByteOrder, pid uint32, counterTime bool) *JITDump {
	d := &JITDump{Order: order}
	var flags uint64
	if counterTime {
		flags = 1
	}
	d.Data = d.pack([]uint32{0x4a695444, 1, 40, 62, 0, pid}, []uint64{0, flags})
	return d
}

func (d *JITDump) pack(fields ...any) (data []byte) {
	for _, field := range fields {
		data, _ = binary.Append(data, d.Order, field)
	}
	return data
}

// Record adds a record of any kind.
func (d *JITDump) Record(kind uint32, time uint64, fields ...any) {
	body := d.pack(fields...)
	d.Data = append(d.Data, d.pack(kind, uint32(16+len(body)), time, body)...)
}

// Load adds a function, and returns its index.
func (d *JITDump) Load(time, addr uint64, name string, code []byte) uint64 {
	d.loads++
	d.Record(0, time, d.Data[20:24], d.Data[20:24], []uint64{addr, addr, uint64(len(code)), d.loads}, []byte(name+"\x00"), code)
	return d.loads
}

// Move moves a function.
func (d *JITDump) Move(time, index, from, to, size uint64) {
	d.Record(1, time, d.Data[20:24], d.Data[20:24], []uint64{to, from, to, size, index})
}
