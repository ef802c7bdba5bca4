package regs

import (
	"fmt"
	"strconv"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/xsave"
)

// An object is a JSON object whose keys keep their order.
type object []byte

func (o *object) raw(key string, value []byte) {
	if len(*o) > 0 {
		*o = append(*o, ',')
	}
	*o = append(append(text.AppendJSONString(*o, key), ':'), value...)
}

// string leaves out an empty value.
func (o *object) string(key, value string) {
	if value != "" {
		o.raw(key, text.AppendJSONString(nil, value))
	}
}

func (o *object) hex(key string, value uint64)    { o.raw(key, text.AppendJSONAddr(nil, value)) }
func (o *object) number(key string, value uint64) { o.raw(key, strconv.AppendUint(nil, value, 10)) }
func (o *object) bool(key string, value bool)     { o.raw(key, strconv.AppendBool(nil, value)) }
func (o object) bytes() []byte                    { return fmt.Appendf(nil, "{%s}", []byte(o)) }

// object leaves out an empty value.
func (o *object) object(key string, value object) {
	if len(value) > 0 {
		o.raw(key, value.bytes())
	}
}

func array[T any](values []T, appendOne func(T, []byte) []byte) []byte {
	out := []byte{'['}
	for i, value := range values {
		if i > 0 {
			out = append(out, ',')
		}
		out = appendOne(value, out)
	}
	return append(out, ']')
}

func stringArray(values []string) []byte {
	return array(values, func(s string, dst []byte) []byte { return text.AppendJSONString(dst, s) })
}

func (t *Thread) json(lanes Lanes) []byte {
	var o, registers, floats, vectors object
	o.number("tid", uint64(t.TID))
	o.string("name", t.name)
	if t.Arch != abi.UnknownArch {
		o.string("arch", t.Arch.String())
	}
	if t.general != nil {
		o.string("context", t.general.Context().String())
	}
	o.string("signal", t.signal)
	o.string("function", t.place)
	for _, r := range t.registers {
		if r.kind == scalar {
			registers.hex(r.name, bits(r.value))
		} else {
			registers.string(r.name, r.digits())
		}
		if r.kind == extended || r.kind == double {
			floats.string(r.name, r.number()) // few JSON readers have room for an x87 number
		} else if r.kind == vector && lanes.size != 0 {
			vectors.raw(r.name, array(lanes.split(&r), abi.Value.AppendJSON))
		}
	}
	o.raw("registers", registers.bytes())
	o.object("floats", floats)
	o.object("vectors", vectors)
	var args []abi.Value
	if t.args != nil {
		args = t.args.values
		o.bool("at_entry", t.args.atEntry)
		o.string("doubt", t.args.doubt)
	}
	o.raw("args", array(args, abi.Value.AppendJSON))
	if t.area != nil {
		o.object("xsave", t.area.json())
	}
	if t.xss != nil {
		o.hex("xss", uint64(*t.xss))
	}
	if t.pt != nil {
		o.object("pt", ptJSON(t.pt))
	}
	if t.Warnings != nil {
		o.raw("warnings", stringArray(t.Warnings))
	}
	return append(o.bytes(), '\n')
}

func (a *area) json() (o object) {
	names := func(m xsave.Mask) []byte {
		var list []string
		for c := range m.All() {
			list = append(list, c.String())
		}
		return stringArray(list)
	}
	o.string("form", a.Form.String())
	o.number("size", uint64(a.Size))
	o.string("layout", a.layout)
	o.raw("components", names(a.components))
	o.raw("in_use", names(a.InUse))
	return o
}

func ptJSON(p *xsave.PTState) (o object) {
	fields := func(list []xsave.Field) (o object) {
		for _, f := range list {
			o.number(f.Name, f.Value)
		}
		return o
	}
	o.object("ctl", fields(p.CtlFields()))
	o.object("status", fields(p.StatusFields()))
	o.object("output_mask_ptrs", fields(p.MaskPtrsFields()))
	var output object
	switch out := p.Output(); {
	case out.Fabric:
		output.string("scheme", "fabric")
	case out.ToPA:
		output.string("scheme", "topa")
		output.hex("base", out.Base)
		output.number("entry", out.Entry)
		output.number("offset", out.Offset)
	default:
		output.string("scheme", "single_range")
		output.hex("base", out.Base)
		output.number("size", out.Size)
		output.number("offset", out.Offset)
	}
	o.object("output", output)
	return o
}
