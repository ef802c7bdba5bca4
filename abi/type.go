package abi

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Type is the type of an argument or a result.
type Type uint8

// The types. Long, ULong, Ptr and Str have the program's word size. Under Go's
// conventions so have Int and UInt, and Str is a Go string.
const (
	Int Type = iota + 1
	UInt
	Long
	ULong
	LongLong
	ULongLong
	S8
	U8
	S16
	U16
	S32
	U32
	S64
	U64
	Bool
	Ptr
	Str
	Float32 // float
	Float64 // double
)

type typeFacts struct {
	name   string
	size   int // 0 for a word
	signed bool
}

var types = [...]typeFacts{
	0:   {name: "invalid"},
	Int: {"int", 4, true}, UInt: {"uint", 4, false},
	Long: {"long", 0, true}, ULong: {"ulong", 0, false},
	LongLong: {"longlong", 8, true}, ULongLong: {"ulonglong", 8, false},
	S8: {"s8", 1, true}, U8: {"u8", 1, false},
	S16: {"s16", 2, true}, U16: {"u16", 2, false},
	S32: {"s32", 4, true}, U32: {"u32", 4, false},
	S64: {"s64", 8, true}, U64: {"u64", 8, false},
	Bool: {"bool", 1, false},
	Ptr:  {"ptr", 0, false}, Str: {"str", 0, false},
	Float32: {"float", 4, false}, Float64: {"double", 8, false},
}

func (t Type) valid() bool { return t != 0 && int(t) < len(types) }

func (t Type) facts() *typeFacts {
	if !t.valid() {
		t = 0
	}
	return &types[t]
}

func (t Type) String() string { return t.facts().name }

func (t Type) isFloat() bool { return t == Float32 || t == Float64 }

// parseType returns the type that has the name.
func parseType(name string) (Type, error) {
	switch name {
	case "pointer":
		return Ptr, nil
	case "string":
		return Str, nil
	case "":
		return 0, errors.New("a type is missing")
	}
	if i := slices.IndexFunc(types[:], func(t typeFacts) bool { return t.name == name }); i > 0 {
		return Type(i), nil
	}
	var names []string
	for _, t := range types[1:] {
		names = append(names, t.name)
	}
	return 0, fmt.Errorf("unknown type %q: the types are %s", name, strings.Join(names, " "))
}

// ParseTypes parses a list such as "int, str". A blank list, or "void", is empty.
func ParseTypes(list string) ([]Type, error) {
	if list = strings.TrimSpace(list); list == "" || list == "void" {
		return nil, nil
	}
	var parsed []Type
	for name := range strings.SplitSeq(list, ",") {
		t, err := parseType(strings.TrimSpace(name))
		if err != nil {
			return nil, err
		}
		parsed = append(parsed, t)
	}
	return parsed, nil
}
