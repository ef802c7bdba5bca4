package perfetto

import (
	"math"
	"strconv"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/internal/wire"
)

// The fields of Perfetto's messages, each named for its message first.
const (
	tracePacket wire.Field = 1

	packetTime     wire.Field = 8
	packetSequence wire.Field = 10
	packetEvent    wire.Field = 11
	packetInterned wire.Field = 12
	packetFlags    wire.Field = 13
	packetTrack    wire.Field = 60

	eventCategoryID wire.Field = 3
	eventAnnotation wire.Field = 4
	eventType       wire.Field = 9
	eventNameID     wire.Field = 10
	eventTrack      wire.Field = 11
	eventName       wire.Field = 23

	internedCategory       wire.Field = 1
	internedName           wire.Field = 2
	internedAnnotationName wire.Field = 3
	entryID                wire.Field = 1
	entryText              wire.Field = 2

	trackID      wire.Field = 1
	trackName    wire.Field = 2
	trackProcess wire.Field = 3
	trackThread  wire.Field = 4
	trackParent  wire.Field = 5
	processPID   wire.Field = 1
	processName  wire.Field = 6
	threadPID    wire.Field = 1
	threadTID    wire.Field = 2
	threadName   wire.Field = 5

	annotationNameID  wire.Field = 1
	annotationBool    wire.Field = 2
	annotationInt     wire.Field = 4
	annotationDouble  wire.Field = 5
	annotationText    wire.Field = 6
	annotationPointer wire.Field = 7
	annotationName    wire.Field = 10
)

// Values of eventType and of packetFlags.
const (
	sliceBegin = 1
	sliceEnd   = 2
	instant    = 3

	stateCleared = 1
	needsState   = 2
)

// instructionsID stands for the name of the annotation that every call has.
const instructionsID = 1

// packet wraps fields. All packets are of one sequence, which shares its interned names.
func packet(dst, fields wire.Message, flags uint64) wire.Message {
	return dst.Nested(tracePacket, fields.Uint(packetSequence, 1).Uint(packetFlags, flags))
}

func firstPacket() wire.Message {
	return packet(nil, interned(internedAnnotationName, instructionsID, "instructions"), stateCleared)
}

func interned(kind wire.Field, id uint64, name string) wire.Message {
	entry := wire.Message{}.Uint(entryID, id).Text(entryText, text.Printable(name))
	return wire.Message{}.Nested(packetInterned, wire.Message{}.Nested(kind, entry))
}

func trackPacket(id uint64, descriptor wire.Message) wire.Message {
	return packet(nil, wire.Message{}.Nested(packetTrack, descriptor.Uint(trackID, id)), 0)
}

func annotate(dst wire.Message, name string, value wire.Message) wire.Message {
	return dst.Nested(eventAnnotation, value.Text(annotationName, name))
}

func textValue(s string) wire.Message       { return wire.Message{}.Text(annotationText, text.Printable(s)) }
func pointerValue(addr uint64) wire.Message { return wire.Message{}.Uint(annotationPointer, addr) }

// annotateValues names a probe's values name0, name1 and so on.
func annotateValues(dst wire.Message, name string, values []abi.Value) wire.Message {
	for i, v := range values {
		dst = annotate(dst, name+strconv.Itoa(i), probeValue(v))
	}
	return dst
}

func probeValue(v abi.Value) wire.Message {
	shown := v.String()
	if n, err := strconv.ParseInt(shown, 10, 64); err == nil && v.Type != abi.Float32 && v.Type != abi.Float64 {
		return wire.Message{}.Uint(annotationInt, uint64(n))
	}
	switch {
	case v.Err != nil:
	case v.Type == abi.Ptr:
		return pointerValue(v.Bits)
	case (v.Type == abi.Float32 || v.Type == abi.Float64) && !math.IsNaN(v.Float()):
		return wire.Message{}.Fixed(annotationDouble, math.Float64bits(v.Float()))
	}
	// Perfetto's integers are signed, so the largest are exact only as text.
	return textValue(shown)
}
