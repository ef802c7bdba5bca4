package explain

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// maxGapGroups bounds the lines about gaps. Missing files are always all named.
const maxGapGroups = 10

// WriteGaps says what could not be decoded in a trace, and what would help. It
// writes nothing if the trace was whole.
func WriteGaps(w io.Writer, t *trace.Trace, summary *trace.Summary) error {
	if len(summary.Gaps) == 0 {
		return nil
	}
	out := bufio.NewWriter(w)
	var missing, others []*trace.GapGroup
	for _, group := range summary.Gaps {
		if group.Err != nil {
			missing = append(missing, group)
		} else {
			others = append(others, group)
		}
	}
	gaps, _ := summary.Count()
	fmt.Fprintf(out, "The trace has %s:\n", text.Counted(gaps, "gap"))
	for i, group := range others {
		if i == maxGapGroups {
			fmt.Fprintf(out, "  and %s; 'decode --show branches' lists each gap\n", text.Counted(uint64(len(others)-i), "more kind"))
			break
		}
		fmt.Fprintf(out, "  %s\n    %s\n", describe(group), advise(group, t))
	}
	if len(missing) > 0 {
		writeMissing(out, missing)
	}
	return out.Flush()
}

func describe(group *trace.GapGroup) string {
	s := fmt.Sprintf("%s × %s", text.Count(group.Count), group.Cause)
	if group.Module != nil {
		s += " in " + text.Printable(group.Module.Name())
	}
	return s + ", " + whereFirst(group)
}

func whereFirst(group *trace.GapGroup) string {
	s := fmt.Sprintf("at offset %#x of %s", group.Offset, group.Buffer)
	if group.Count > 1 {
		s = "first " + s
	}
	if group.Addr != 0 {
		s += fmt.Sprintf(" (address %#x)", group.Addr)
	}
	return s
}

func advise(group *trace.GapGroup, t *trace.Trace) string {
	switch {
	case group.Cause == pt.NoCode && group.Module != nil:
		return "the file ends before this address; probably the wrong or a cut binary"
	case group.Cause == pt.NoCode && t.IsRaw():
		return "no image covers this address; add the code with --image FILE@0xADDR"
	case group.Cause == pt.NoCode:
		return "the recording names no mapping here; add the code with --image FILE@0xADDR"
	case group.Module != nil && group.Module.BuildID == nil && !t.IsRaw():
		return group.Cause.Explanation() + "\n    (the recording has no build ID to check this file against)"
	}
	return group.Cause.Explanation()
}

func writeMissing(w *bufio.Writer, groups []*trace.GapGroup) {
	fmt.Fprintf(w, "  The code of %s is missing:\n", text.Counted(uint64(len(groups)), "module"))
	files, others := false, false
	for _, group := range groups {
		id := "no build ID recorded"
		if group.Module.BuildID != nil {
			id = fmt.Sprintf("build ID %x", group.Module.BuildID)
		}
		reason := group.Err.Error()
		if mismatch, ok := errors.AsType[*image.MismatchError](group.Err); ok {
			reason = fmt.Sprintf("%s is another build (%x)", mismatch.Path, mismatch.Found)
		} else if _, ok := errors.AsType[*image.NotFoundError](group.Err); ok {
			reason = "not found"
		}
		noFile := errors.Is(group.Err, trace.ErrKernel) || errors.Is(group.Err, trace.ErrGenerated)
		files, others = files || !noFile, others || noFile
		fmt.Fprintf(w, "    %s, %s\n      %s\n      %s, %s\n",
			text.Printable(group.Module.Path), id, text.Printable(reason), text.Counted(group.Count, "gap"), whereFirst(group))
	}
	if files {
		fmt.Fprintln(w, "  Copy the files from the machine that recorded into a folder, and add --binaries DIR.")
	}
	if others {
		fmt.Fprintln(w, "  Kernel and generated code can be given as a memory dump: --image FILE@0xADDR.")
	}
}
