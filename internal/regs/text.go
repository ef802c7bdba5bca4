package regs

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/xsave"
)

// Format says how to print threads.
type Format struct {
	JSON  bool
	Lanes Lanes
}

// Write prints threads.
func (f Format) Write(w io.Writer, threads ...*Thread) error {
	for i, t := range threads {
		var out bytes.Buffer
		if f.JSON {
			out.Write(t.json(f.Lanes))
		} else {
			if i > 0 {
				out.WriteByte('\n')
			}
			t.writeText(&out, f.Lanes)
		}
		if _, err := out.WriteTo(w); err != nil {
			return err
		}
	}
	return nil
}

func (t *Thread) writeText(out *bytes.Buffer, lanes Lanes) {
	if t.Arch != abi.UnknownArch {
		fmt.Fprintf(out, "thread %d%s, %v%s%s\n", t.TID, optional(" (%s)", t.name), t.Arch, optional(", %s", t.signal), optional(", at %s", t.place))
	}
	if t.args != nil {
		t.args.writeText(out)
	}
	if a := t.area; a != nil {
		fmt.Fprintf(out, "xsave: %v form, %d bytes, layout: %s\n  saved   %v\n  in use  %v\n", a.Form, a.Size, a.layout, a.components, a.InUse)
	}
	if t.xss != nil {
		fmt.Fprintf(out, "IA32_XSS: %#x (%v)\n", uint64(*t.xss), *t.xss)
	}
	shown := narrowest(t.registers)
	for _, group := range []string{generalGroup, floatGroup, vectorGroup, otherGroup, ptGroup} {
		writeGroup(out, group, slices.DeleteFunc(slices.Clone(shown), func(r register) bool { return r.group != group }), lanes)
	}
	if p := t.pt; p != nil {
		fmt.Fprintf(out, "  control  %s\n  status   %s\n  output   %v\n", describeFields(p.CtlFields()), describeFields(p.StatusFields()), p.Output())
	}
}

func optional(format, value string) string {
	if value == "" {
		return ""
	}
	return fmt.Sprintf(format, text.Printable(value))
}

// narrowest keeps, of registers that overlap, the narrowest that has all the
// set bits: xmm0 if the rest of zmm0 is zero. If all is zero, it keeps the widest.
func narrowest(all []register) []register {
	var kept []register
	position := map[string]int{}
	for _, r := range all {
		i, overlaps := position[r.widens]
		if !overlaps {
			i, kept = len(kept), append(kept, r)
		} else if added := len(r.value) - len(kept[i].value); isZero(r.value) || !isZero(r.value[:added]) {
			kept[i] = r
		}
		position[r.name] = i
	}
	return kept
}

// writeGroup puts scalars in columns, and each other register on a line. To keep
// it short, it only names vectors that are zero and x87 registers that are empty.
func writeGroup(out *bytes.Buffer, group string, registers []register, lanes Lanes) {
	if len(registers) == 0 {
		return
	}
	fmt.Fprintf(out, "%s:\n", group)
	var scalars, wide []register
	var zero, empty []string
	nameWidth := 0
	for _, r := range registers {
		switch {
		case r.kind == emptyX87 && isZero(r.value):
			empty = append(empty, r.name)
			continue
		case (r.kind != scalar && r.kind != extended || group == vectorGroup) && isZero(r.value):
			zero = append(zero, r.name)
			continue
		case r.kind == scalar:
			scalars = append(scalars, r)
		default:
			wide = append(wide, r)
		}
		nameWidth = max(nameWidth, len(r.name))
	}
	for row := range slices.Chunk(scalars, 100/(nameWidth+22)) {
		line := ""
		for _, r := range row {
			line += fmt.Sprintf("  %-*s %-19s", nameWidth, r.name, r.digits())
		}
		fmt.Fprintln(out, strings.TrimRight(line, " "))
	}
	for _, r := range wide {
		fmt.Fprintf(out, "  %-*s %s\n", nameWidth, r.name, r.text(lanes))
	}
	out.WriteString(optional("  zero: %s", ranges(zero)))
	out.WriteString(optional("  empty: %s", ranges(empty)))
	if len(zero)+len(empty) > 0 {
		out.WriteByte('\n')
	}
}

func (r *register) text(lanes Lanes) string {
	switch {
	case r.kind == extended, r.kind == double:
		return r.digits() + "  " + r.number()
	case r.kind == emptyX87:
		return r.digits() + "  empty"
	case r.kind == vector && lanes.size != 0:
		var parts []string
		for _, value := range lanes.split(r) {
			parts = append(parts, value.String())
		}
		return "[" + strings.Join(parts, ", ") + "]"
	}
	return r.digits()
}

// ranges shortens k1 k2 k3 to k1-k3.
func ranges(names []string) string {
	follows := func(a, b string) bool {
		prefix := strings.TrimRight(a, "0123456789")
		n, err := strconv.Atoi(a[len(prefix):])
		return err == nil && b == prefix+strconv.Itoa(n+1)
	}
	var parts []string
	for first := 0; first < len(names); {
		last := first
		for last+1 < len(names) && follows(names[last], names[last+1]) {
			last++
		}
		if last == first {
			parts = append(parts, names[first])
		} else {
			parts = append(parts, names[first]+"-"+names[last])
		}
		first = last + 1
	}
	return strings.Join(parts, " ")
}

// describeFields lists the fields that are not zero.
func describeFields(fields []xsave.Field) string {
	var parts []string
	for _, f := range fields {
		switch {
		case f.Value == 0:
		case f.Width == 1:
			parts = append(parts, f.Name)
		case f.Width == 64:
			parts = append(parts, fmt.Sprintf("%s=%#x", f.Name, f.Value))
		default:
			parts = append(parts, fmt.Sprintf("%s=%d%s", f.Name, f.Value, optional(" (%s)", f.Meaning)))
		}
	}
	if parts == nil {
		return "all zero"
	}
	return strings.Join(parts, ", ")
}
