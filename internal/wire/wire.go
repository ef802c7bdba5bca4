// Package wire builds protocol buffer messages field by field, so that large ones can be streamed.
package wire

import "google.golang.org/protobuf/encoding/protowire"

// Field is a field's number.
type Field = protowire.Number

// Message is encoded fields. Its methods append one, as the built-in append does.
type Message []byte

// Uint adds an integer that is not negative, or the bits of one that is.
func (m Message) Uint(field Field, v uint64) Message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), v)
}

// Fixed adds 64 bits, such as those of a double.
func (m Message) Fixed(field Field, v uint64) Message {
	return protowire.AppendFixed64(protowire.AppendTag(m, field, protowire.Fixed64Type), v)
}

// Text adds a string, which must be UTF-8.
func (m Message) Text(field Field, s string) Message {
	return protowire.AppendString(protowire.AppendTag(m, field, protowire.BytesType), s)
}

// Nested adds a message, or a packed list.
func (m Message) Nested(field Field, inner Message) Message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), inner)
}

// Packed adds an element to a packed list.
func (m Message) Packed(v uint64) Message { return protowire.AppendVarint(m, v) }
