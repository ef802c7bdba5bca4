// Package jitdump reads the files in which JIT compilers log their code for perf.
package jitdump

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/backtrail/backtrail/image"
)

const (
	magic      = 0x4a695444
	headerSize = 40
	prefixSize = 16 // of every record
	fieldsSize = 40 // what is used of a load or a move

	flagArchTime = 1

	recordLoad = 0
	recordMove = 1

	maxNameSize = 4096
)

// A Dump is the index of a file. The code stays in the file.
type Dump struct {
	// Machine is the ELF number of the instruction set.
	Machine uint32
	// CounterTime means that times are the processor's counter, and not CLOCK_MONOTONIC.
	CounterTime bool
	Functions   []Function
	Placements  []Placement // in file order
	// Damage says why the file could not be read to its end, or is nil.
	Damage error
}

// A Function is a piece of code, and its place in the file.
type Function struct {
	Name         string
	Offset, Size uint64
}

// A Placement says that a function was loaded at an address, or moved there.
type Placement struct {
	Time, Addr uint64
	Function   int // an index of Dump.Functions
}

type parser struct {
	*Dump
	in      *bufio.Reader
	order   binary.ByteOrder
	byIndex map[uint64]int
}

// Parse reads a file of the given size, in either byte order.
func Parse(file io.Reader, size int64) (*Dump, error) {
	p := parser{Dump: &Dump{}, in: bufio.NewReaderSize(file, 64<<10), order: binary.LittleEndian, byIndex: map[uint64]int{}}
	header, _ := p.in.Peek(headerSize)
	if len(header) == headerSize && binary.BigEndian.Uint32(header) == magic {
		p.order = binary.BigEndian
	}
	if len(header) < headerSize || p.order.Uint32(header) != magic {
		return nil, errors.New("is not a jitdump file")
	}
	version, length := p.order.Uint32(header[4:]), int64(p.order.Uint32(header[8:]))
	if version > 2 || length < headerSize {
		return nil, fmt.Errorf("is a jitdump file of version %d with a header of %d bytes, which is not supported", version, length)
	}
	p.Machine, p.CounterTime = p.order.Uint32(header[12:]), p.order.Uint64(header[32:])&flagArchTime != 0
	for offset := length; offset < size && p.Damage == nil; offset += length {
		if _, p.Damage = p.in.Discard(int(length)); p.Damage == nil {
			length, p.Damage = p.record(offset, size-offset)
		}
	}
	return p.Dump, nil
}

// record looks at the record at offset, and returns its length.
func (p *parser) record(offset, left int64) (length int64, err error) {
	data, _ := p.in.Peek(prefixSize + fieldsSize + maxNameSize)
	if len(data) >= prefixSize {
		length = int64(p.order.Uint32(data[4:]))
	}
	if len(data) < prefixSize || length > left {
		return 0, fmt.Errorf("is cut short in the record at offset %#x", offset)
	}
	kind, time := p.order.Uint32(data), p.order.Uint64(data[8:])
	data = data[:min(int64(len(data)), length)]
	field := func(i int) uint64 { return p.order.Uint64(data[prefixSize+8*i:]) }
	valid := length >= prefixSize
	switch kind {
	case recordLoad:
		// The fields are process and thread, two addresses, size and index. A name follows.
		const nameAt = prefixSize + fieldsSize
		if valid = length > nameAt && len(data) > nameAt && field(3) < uint64(length-nameAt); valid {
			end := uint64(length) - field(3)
			name, _, ended := bytes.Cut(data[nameAt:min(uint64(len(data)), end)], []byte{0})
			if ended {
				end = nameAt + uint64(len(name)) + 1 // some compilers pad the record after the code
			}
			p.byIndex[field(4)] = len(p.Functions)
			p.Placements = append(p.Placements, Placement{time, field(2), len(p.Functions)})
			p.Functions = append(p.Functions, Function{string(name), uint64(offset) + end, field(3)})
		}
	case recordMove:
		// The fields are process and thread, an address, the old and the new one, size and index.
		if valid = len(data) >= prefixSize+fieldsSize+8; valid {
			if function, ok := p.byIndex[field(5)]; ok {
				p.Placements = append(p.Placements, Placement{time, field(3), function})
			}
		}
	}
	if !valid {
		return 0, fmt.Errorf("is damaged at offset %#x", offset)
	}
	return length, nil
}

// Names returns the functions at the addresses that they have had, oldest first.
func (d *Dump) Names() (list []image.Symbol) {
	for _, p := range d.Placements {
		f := d.Functions[p.Function]
		list = append(list, image.Symbol{Start: p.Addr, End: p.Addr + f.Size, Name: f.Name})
	}
	return list
}
