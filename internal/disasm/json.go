package disasm

import (
	"cmp"
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/mangled"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/x86"
)

// jsonFormat writes an object for each instruction.
type jsonFormat struct {
	syntax x86.Syntax
	tail   []byte      // the function's name and the end of the line
	flags  [256]string // by operation, filled on first use
}

func (*jsonFormat) section(dst []byte, _ image.Section) []byte { return dst }

func (j *jsonFormat) function(dst []byte, _ uint64, name string) []byte {
	j.tail = j.tail[:0]
	if name != "" {
		j.tail = text.AppendJSONString(append(j.tail, `,"function":`...), mangled.Demangle(name))
	}
	j.tail = append(j.tail, "}\n"...)
	return dst
}

func (j *jsonFormat) line(dst []byte, l *line) []byte {
	inst := &l.inst
	dst = text.AppendJSONAddr(append(dst, `{"addr":`...), l.addr)
	dst = strconv.AppendInt(append(dst, `,"len":`...), int64(len(l.bytes)), 10)
	dst = append(append(dst, `,"op":"`...), cmp.Or(l.problem, inst.Op.String())...)
	dst = append(append(append(dst, `","branch":"`...), inst.Branch.String()...), '"')
	if target, direct := inst.Target(l.addr); direct {
		dst = text.AppendJSONAddr(append(dst, `,"target":`...), target)
	}
	// Assembly text has no character that JSON escapes.
	dst = l.appendText(append(dst, `,"text":"`...), j.syntax)
	dst = hex.AppendEncode(append(dst, `","bytes":"`...), l.bytes)
	dst = append(append(dst, `","perf_flags":`...), j.perfFlags(inst.Op)...)
	return append(dst, j.tail...)
}

// perfFlags returns an operation's flags as a JSON array of names.
func (j *jsonFormat) perfFlags(op x86.Op) string {
	if j.flags[op] == "" {
		j.flags[op] = "[]"
		if flags := op.PerfFlags(); flags != 0 {
			j.flags[op] = `["` + strings.ReplaceAll(flags.String(), "|", `","`) + `"]`
		}
	}
	return j.flags[op]
}
