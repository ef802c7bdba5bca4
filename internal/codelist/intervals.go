package codelist

import (
	"fmt"
	"io"
	"strconv"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/cfi"
	"github.com/backtrail/backtrail/internal/flow"
	"github.com/backtrail/backtrail/internal/intervals"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/x86"
)

// ruleLister lists unwind rules, a function at a time.
type ruleLister struct {
	*lister
	arch    abi.Arch
	width   int
	code    intervals.Code
	current funcs.Func
	quoted  []byte // its name in JSON, or empty until its first line is written
	written bool
	tally
}

// Intervals writes to out the unwind rules that a file's code gives. With
// Check, it returns a line that sums up the comparison.
func Intervals(out io.Writer, file *image.File, opts Options) (summary string, err error) {
	if file.Format != image.FormatELF {
		return "", fmt.Errorf("%s: is not an ELF file", file.Path)
	}
	if err := flow.Of(file).Check(); err != nil {
		return "", err
	}
	if opts.Check && len(cfi.Open(file).Entries()) == 0 {
		return "", fmt.Errorf("%s: has no unwind tables to check", file.Path)
	}
	common, err := newLister(out, file, opts)
	if err != nil {
		return "", err
	}
	l := ruleLister{lister: common, arch: file.Machine.Arch(), width: common.addrWidth()}
	for _, f := range l.chosen {
		if opts.At == "" {
			l.code, err = intervals.Whole(file)
		} else {
			l.code, err = intervals.Around(file, f.Start)
		}
		if err != nil {
			return "", err
		}
		switch l.current, l.quoted = f, l.quoted[:0]; {
		case opts.Check:
			l.check()
		case opts.Explain:
			l.code.EachStep(f.Start, f.End, func(step *intervals.Step) { l.step(step, nil) })
		default:
			l.code.EachRow(f.Start, f.End, l.row)
		}
		if _, err := l.out.Write(nil); err != nil {
			return "", err
		}
	}
	if opts.Check {
		summary = l.summary()
	}
	return summary, l.out.Flush()
}

// begin starts a line about some addresses, after its function's heading if that is due.
func (l *ruleLister) begin(start, end uint64) []byte {
	if len(l.quoted) == 0 {
		l.quoted = text.AppendJSONString(l.quoted, l.name(l.current))
		if !l.JSON {
			if l.written {
				_ = l.out.WriteByte('\n')
			}
			fmt.Fprintf(l.out, "%s:\n", text.Printable(l.title(l.current)))
		}
		l.written = true
	}
	line := l.out.AvailableBuffer()
	if l.JSON {
		return appendRange(line, start, end)
	}
	if start <= l.mark && l.mark < end && l.mark != 0 {
		return fmt.Appendf(line, "> %*x", l.width, start)
	}
	return fmt.Appendf(line, "  %*x", l.width, start)
}

// finish ends a line with a rule and, if that is not nil, the table's.
func (l *ruleLister) finish(line []byte, rule, table *cfi.Rule) {
	if !l.JSON {
		line = intervals.AppendRule(append(line, "  "...), l.arch, rule)
		if table != nil {
			line = intervals.AppendRule(append(line, "  but the table has  "...), l.arch, table)
		}
		_, _ = l.out.Write(append(line, '\n'))
		return
	}
	line = l.appendJSONRule(append(line, ','), rule)
	if table != nil {
		line = append(l.appendJSONRule(append(line, `,"table":{`...), table), '}')
	}
	_, _ = l.out.Write(append(append(append(line, `,"function":`...), l.quoted...), "}\n"...))
}

// appendJSONRule gives a CFA that is no register plus an offset the register
// "expr" or "unknown", so that every line has the same keys and types.
func (l *ruleLister) appendJSONRule(dst []byte, rule *cfi.Rule) []byte {
	location := func(key string, at cfi.Location) {
		dst = append(append(append(dst, '"'), key...), `":"`...)
		dst = append(intervals.AppendLocation(dst, l.arch, at), '"', ',')
	}
	reg, offset := "expr", int32(0)
	switch rule.CFA.Kind {
	case cfi.IsReg:
		reg, offset = l.arch.RegName(rule.CFA.Reg), rule.CFA.Offset
	case cfi.Undefined:
		return append(dst, `"cfa_reg":"unknown","cfa_offset":0,"cfa":"unknown","return":"unknown","saved":{}`...)
	}
	dst = append(append(append(dst, `"cfa_reg":"`...), reg...), `","cfa_offset":`...)
	dst = append(strconv.AppendInt(dst, int64(offset), 10), ',')
	if location("cfa", rule.CFA); rule.Return.Kind == cfi.Undefined {
		dst = append(dst, `"return":"none",`...)
	} else {
		location("return", rule.Return)
	}
	dst = append(dst, `"saved":{`...)
	for reg, at := range rule.Regs {
		if name := l.arch.RegName(abi.Reg(reg)); at.Kind != cfi.Same && name != "" {
			location(name, at)
		}
	}
	if dst[len(dst)-1] == ',' {
		dst = dst[:len(dst)-1]
	}
	return append(dst, '}')
}

func (l *ruleLister) row(row *cfi.Row) { l.span(row.Start, row.End, &row.Rule, nil) }

func (l *ruleLister) span(start, end uint64, rule, table *cfi.Rule) {
	line := l.begin(start, end)
	if !l.JSON {
		line = fmt.Appendf(line, "-%-*x", l.width, end)
	}
	l.finish(line, rule, table)
}

func (l *ruleLister) step(step *intervals.Step, table *cfi.Rule) {
	inst := step.Inst
	line := l.begin(step.Addr, step.Addr+uint64(inst.Len))
	if l.JSON {
		line = text.AppendJSONAddr(append(line, `,"addr":`...), step.Addr)
		// Assembly text has no character that JSON escapes.
		line = fmt.Appendf(line, `,"len":%d,"op":"%v","text":"%s"`, inst.Len, inst.Op, inst.Text(step.Addr, x86.Intel))
	} else {
		line = fmt.Appendf(line, "  %2d  %-7v  %-40s", inst.Len, inst.Op, inst.Text(step.Addr, x86.Intel))
	}
	l.finish(line, step.Rule, table)
}
