// Package remark defines what backtrail's software engines say in a trace
// besides control flow. A remark is a run of MNT packets, which other decoders
// skip: a header, and then its words.
package remark

import "encoding/binary"

// Kind says what a remark's words mean.
type Kind uint8

// The kinds of remark.
const (
	// Stack gives the stack pointer.
	Stack Kind = iota + 1
	// Move is a Stack remark after an instruction that may have switched stacks.
	// It follows a TSC packet, which orders it among other threads' moves.
	Move
	// Callers gives an address and a stack pointer for each frame, innermost first.
	Callers
	// Arguments gives a probe's number and its values, at a function's first instruction.
	Arguments
	// Result gives the registers that may hold a result, at a return address.
	Result
	// Trigger marks where a snapshot was asked for.
	Trigger
	// Rounds gives the number of rounds that the rep instruction at its address has made.
	// One that is interrupted has a remark for each part.
	Rounds
	// SelfBranch has no words. It says that the direct branch at its address, which
	// leads to itself, has run once.
	SelfBranch
)

// A Header is the payload of a remark's first packet: from the top, the kind,
// the number of words and an address.
type Header uint64

const (
	// MaxWords is the most that a remark holds.
	MaxWords = 1<<12 - 1
	// PacketSize is the number of bytes that the header, and each word, takes in a trace.
	PacketSize = len(Prefix) + 8
	// Prefix is the opcode of an MNT packet.
	Prefix = "\x02\xc3\x88"
	// CountShift places the number of words in a header.
	CountShift = 48

	kindShift = 60
)

// NewHeader returns the header of a remark that applies before the instruction
// at addr or, if that is 0, right where the last packet has left the flow.
func NewHeader(kind Kind, words int, addr uint64) Header {
	return Header(uint64(kind)<<kindShift | uint64(words)<<CountShift | addr&(1<<CountShift-1))
}

// Kind returns the remark's kind.
func (h Header) Kind() Kind { return Kind(h >> kindShift) }

// Words returns how many packets follow the header.
func (h Header) Words() int { return int(h >> CountShift & MaxWords) }

// Addr returns the instruction before which the remark applies, or 0.
func (h Header) Addr() uint64 { return uint64(h) & (1<<CountShift - 1) }

// Append appends the packets of a remark with at most [MaxWords] words.
func Append(dst []byte, kind Kind, addr uint64, words ...uint64) []byte {
	dst = binary.LittleEndian.AppendUint64(append(dst, Prefix...), uint64(NewHeader(kind, len(words), addr)))
	for _, word := range words {
		dst = binary.LittleEndian.AppendUint64(append(dst, Prefix...), word)
	}
	return dst
}
