package cpuinfo

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/backtrail/backtrail/internal/text"
)

// WriteJSON writes the report as one object on one line.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r)
}

// WriteText writes the report for people.
func (r *Report) WriteText(w io.Writer) error {
	var out bytes.Buffer
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	if p := r.Processor; p != nil {
		fmt.Fprintf(table, "Processor\t%s (%s %d/%d/%d)%s\n", text.Printable(p.Brand), text.Printable(p.Vendor),
			p.Family, p.Model, p.Stepping, choose(p.Virtual, ", in a virtual machine", ""))
	}
	fmt.Fprintf(table, "System\t%s\n", strings.TrimSpace(r.Platform+" "+text.Printable(r.Kernel)))
	fmt.Fprint(table, "\nEngines, sampling and probes\n")
	for _, c := range slices.Concat(r.Engines, r.Facilities) {
		fmt.Fprintf(table, "  %s\t%s\t%s\n", c.Name, choose(c.Works, "works", "no"), text.Printable(c.Reason))
		if c.Fix != "" {
			fmt.Fprintf(table, "\t\tfix: %s\n", text.Printable(c.Fix))
		}
	}
	r.PT.write(table)
	r.XSave.write(table)
	_ = table.Flush()
	_, err := out.WriteTo(w)
	return err
}

func choose(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func (p *PT) write(table io.Writer) {
	fmt.Fprintf(table, "\nIntel PT: %s by the processor, %s by the kernel\n",
		choose(p.InProcessor, "offered", "not offered"), choose(p.InKernel, "offered", "not offered"))
	if len(p.CPUID)+len(p.Sysfs) == 0 {
		return
	}
	show := func(values map[string]uint64, name string) string {
		value, ok := values[name]
		return choose(ok, fmt.Sprintf(choose(value > 9, "%#x", "%d"), value), "-")
	}
	fmt.Fprint(table, "  CAPABILITY\tCPUID\tSYSFS\tMEANING\n")
	for _, c := range ptCapabilities {
		fmt.Fprintf(table, "  %s\t%s\t%s\t%s\n", c.name, show(p.CPUID, c.name), show(p.Sysfs, c.name), c.meaning)
	}
}

func (x *XSave) write(table io.Writer) {
	if !x.Supported {
		fmt.Fprintf(table, "\nXSAVE: %s\n", x.Reason)
		return
	}
	fmt.Fprintf(table, "\nXSAVE: %s\n", strings.Join(x.Instructions, " "))
	fmt.Fprintf(table, "  XCR0\t%#x of %#x allowed\n", uint64(x.XCR0), uint64(x.UserMask))
	fmt.Fprintf(table, "  IA32_XSS\t%#x allowed\n", uint64(x.SupervisorMask))
	fmt.Fprintf(table, "  user area\t%d bytes: standard form, all that XCR0 allows\n", x.UserSize)
	fmt.Fprintf(table, "  current area\t%d bytes: standard form, what XCR0 enables\n", x.CurrentSize)
	fmt.Fprintf(table, "  supervisor area\t%d bytes: compacted form, what XCR0 and IA32_XSS enable\n", x.SupervisorSize)
	fmt.Fprintf(table, "  PT area\t%s\n", choose(x.SavesPT, fmt.Sprintf("%d bytes", x.PTSize), "none: "+x.WhyNotPT))
	fmt.Fprint(table, "\n  BIT\tCOMPONENT\tSIZE\tOFFSET\tSTATE\n")
	for _, c := range x.Components {
		offset, state := "-", "supervisor"
		if !c.Supervisor {
			offset, state = strconv.Itoa(*c.Offset), choose(*c.Enabled, "enabled", "disabled")
		}
		fmt.Fprintf(table, "  %d\t%s\t%d\t%s\t%s%s\n", c.Bit, c.Name, c.Size, offset, state, choose(c.Aligned, ", aligned when compacted", ""))
	}
}
