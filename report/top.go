package report

import (
	"bufio"
	"fmt"
	"unicode/utf8"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/text"
)

const (
	// maxAlignedName keeps one long name from pushing every module off the screen.
	maxAlignedName = 48
	maxModuleWidth = 20
)

func writeTop(w *bufio.Writer, tree *calls.Tree, options Options) {
	all := tree.Costs()
	costs := all
	if options.Limit > 0 {
		costs = all[:min(options.Limit, len(all))]
	}
	if options.JSON {
		for _, c := range costs {
			fmt.Fprintf(w, `{%s,"calls":%d,"self":%d,"total":%d}`+"\n", jsonIdentity(c.Function), c.Calls, c.Self, c.Total)
		}
		return
	}
	writeHeadline(w, tree)
	if len(costs) == 0 {
		return
	}
	selfWidth, callsWidth, nameWidth, moduleWidth := len("self"), len("calls"), len("function"), len("module")
	for _, c := range costs {
		selfWidth = max(selfWidth, len(text.Count(c.Self)))
		callsWidth = max(callsWidth, len(text.Count(c.Calls)))
		nameWidth = max(nameWidth, utf8.RuneCountInString(text.Fit(c.Function, 0)))
		moduleWidth = max(moduleWidth, utf8.RuneCountInString(text.Printable(c.Function.Module.Name())))
	}
	header := fmt.Sprintf("%6s  %*s  %6s  %s", "self%", selfWidth, "self", "total%", callsColumn(tree, callsWidth, "calls"))
	room := 0
	if options.Width > 0 {
		moduleWidth = min(moduleWidth, maxModuleWidth)
		room = max(options.Width-len(header)-2-moduleWidth, text.MinNameWidth)
		nameWidth = min(nameWidth, room)
	} else {
		nameWidth = min(nameWidth, maxAlignedName)
	}
	fmt.Fprintf(w, "%s%s  module\n", header, pad("function", nameWidth))
	for _, c := range costs {
		fmt.Fprintf(w, "%5.1f%%  %*s  %5.1f%%  %s%s  %s\n",
			percent(c.Self, tree.Root.Total), selfWidth, text.Count(c.Self), percent(c.Total, tree.Root.Total),
			callsColumn(tree, callsWidth, text.Count(c.Calls)), pad(text.Fit(c.Function, room), nameWidth),
			text.Shorten(text.Printable(c.Function.Module.Name()), moduleWidth))
	}
	if rest := all[len(costs):]; len(rest) > 0 {
		var self uint64
		for _, c := range rest {
			self += c.Self
		}
		fmt.Fprintf(w, "%5.1f%%  in %s; --limit 0 lists all\n", percent(self, tree.Root.Total), text.Counted(uint64(len(rest)), "more function"))
	}
	listed := make([]*calls.Function, len(costs))
	for i, c := range costs {
		listed[i] = c.Function
	}
	writeSharing(w, listed)
}
