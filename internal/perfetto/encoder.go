package perfetto

import (
	"encoding/binary"

	"github.com/backtrail/backtrail/internal/wire"
)

// An encoder makes the packets of events. Each is valid until the next. There are two for
// every call, so it writes them in place, and fills the lengths in afterwards.
type encoder struct {
	packet  wire.Message
	eventAt int // where the event's fields begin
}

// The tag of a field below 16 is one byte: its number, shifted, and one of these.
const (
	number = 0
	nested = 2
)

// begin takes the fields that name a slice, and its annotations.
func (e *encoder) begin(kind byte, track, time uint64, label, annotations wire.Message) wire.Message {
	return e.finish(append(e.start(kind, track, time), label...), annotations)
}

func (e *encoder) end(track, time, instructions uint64, annotations wire.Message) wire.Message {
	b := e.start(sliceEnd, track, time)
	if instructions != 0 {
		at := len(b) + 2
		b = append(b, byte(eventAnnotation<<3|nested), 0, byte(annotationNameID<<3|number), instructionsID, byte(annotationInt<<3|number))
		b = binary.AppendUvarint(b, instructions)
		b[at-1] = byte(len(b) - at)
	}
	return e.finish(b, annotations)
}

// start writes the packet's own fields, and the first of its event, which comes last.
func (e *encoder) start(kind byte, track, time uint64) []byte {
	b := e.packet[:0]
	b = append(b, byte(tracePacket<<3|nested), 0,
		byte(packetSequence<<3|number), 1, byte(packetFlags<<3|number), needsState, byte(packetTime<<3|number))
	b = binary.AppendUvarint(b, time)
	e.eventAt = len(b) + 2
	b = append(b, byte(packetEvent<<3|nested), 0, byte(eventType<<3|number), kind, byte(eventTrack<<3|number))
	return binary.AppendUvarint(b, track)
}

func (e *encoder) finish(b []byte, annotations wire.Message) wire.Message {
	if len(annotations) > 0 {
		b = append(b, annotations...)
	}
	const headSize, maxOneByte = 2, 127
	if e.packet = b; len(b)-headSize > maxOneByte {
		fields := append(wire.Message{}, b[headSize:e.eventAt-2]...).Nested(packetEvent, b[e.eventAt:])
		return wire.Message{}.Nested(tracePacket, fields)
	}
	b[headSize-1], b[e.eventAt-1] = byte(len(b)-headSize), byte(len(b)-e.eventAt)
	return b
}
