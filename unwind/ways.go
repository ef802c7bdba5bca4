package unwind

import (
	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/internal/cfi"
	"github.com/backtrail/backtrail/internal/intervals"
)

// way is a rule that may lead from a site to its caller.
type way struct {
	rule     *rule
	method   Method
	guess    bool // nothing says that the rule holds here
	switches bool // the caller may be on another stack
}

// stage counts the sources that have been asked for a site's ways. Each costs
// more, or is worth less, than the one before.
type stage uint8

const (
	askTables stage = iota
	askCode
	askConventions
	askedAll
)

// hasWay reports whether s.ways has the index i, asking more sources if it must.
func (u *Unwinder) hasWay(s *site, i int) bool {
	for i >= len(s.ways) && s.stage < askedAll {
		s.stage++
		switch s.stage - 1 {
		case askTables:
			u.addTables(s)
		case askCode:
			u.addCode(s)
		case askConventions:
			u.addConventions(s)
		}
		if len(s.ways) > 0 && s.ways[0].rule.plain && !s.ways[0].guess {
			s.quick, s.quickMethod = s.ways[0].rule, s.ways[0].method
		}
	}
	return i < len(s.ways)
}

func (s *site) add(w way) {
	if w.rule != nil {
		s.ways = append(s.ways, w)
	}
}

// finish says that no more sources apply.
func (s *site) finish(ending End) { s.stage, s.ending = askedAll, ending }

func (u *Unwinder) addTables(s *site) {
	if r := u.signalRule(s); r != nil {
		s.add(way{rule: r, method: BySignal})
		s.finish(goOn)
		return
	}
	if s.call.kind == plantedStart {
		s.finish(Outermost)
		return
	}
	if s.file == nil || !s.inCode(s.at) || u.addGoTable(s) {
		return
	}
	table := cfi.Open(s.file)
	at := s.at - s.bias
	entry, found := table.Find(at)
	if !found && s.interrupted && u.target.isS390() {
		at-- // the PC is past an instruction that trapped
		entry, found = table.Find(at)
	}
	if (!found || entry.Start == s.file.Entry) && u.inStartUp(s) {
		s.finish(Outermost)
		return
	}
	if !found {
		return
	}
	within := part{entry.Start + s.bias, entry.End + s.bias}
	s.start = within.start
	r := u.tableRows(s, table, entry).at(at)
	switch {
	case r == nil:
	case r.ret.Kind == cfi.Undefined:
		// i386 start-up code has a subroutine inside it.
		if ahead, passedCall := u.lookAhead(s, within, shortLook); !passedCall {
			s.add(way{rule: ahead, method: ByCode})
		}
		s.finish(Outermost)
	default:
		s.add(way{rule: u.correction(s, r, within), method: ByCode})
		s.add(way{rule: r, method: ByTable, switches: r.cfa != isReg(u.target.sp, r.cfa.Offset) || r.saved&(1<<u.target.sp) != 0})
	}
}

// correction returns a rule that the code proves better than the table's, or nil.
// Epilogues are where tables go wrong, and also where the code is plainest.
func (u *Unwinder) correction(s *site, table *rule, within part) *rule {
	if table.cfa.Kind != cfi.IsReg {
		return nil
	}
	ahead, passedCall := u.lookAhead(s, within, shortLook)
	if ahead == nil || ahead.cfa.Reg != table.cfa.Reg || ahead.cfa == table.cfa {
		return nil
	}
	if !passedCall {
		return ahead
	}
	// What follows a call that never returns says nothing of this frame.
	if code, _ := u.codeRule(s); code != nil && code.cfa == ahead.cfa {
		return code
	}
	return nil
}

func (u *Unwinder) tableRows(s *site, table *cfi.Table, entry cfi.Entry) rows {
	key := functionKey{s.file, entry.Start, ByTable}
	list, ok := u.rules.functions[key]
	if !ok {
		// The rows before a fault still hold.
		_ = table.EachRow(entry, func(r *cfi.Row) { list = append(list, row{r.Start, r.End, u.intern(&r.Rule)}) })
		u.rules.functions[key] = list
	}
	return list
}

func (u *Unwinder) addCode(s *site) {
	if s.file == nil || !s.inCode(s.at) {
		return
	}
	r, start := u.codeRule(s)
	if len(s.ways) == 0 {
		s.start = start
	}
	if r == nil || r.ret.Kind != cfi.Undefined {
		s.add(way{rule: r, method: ByCode})
	} else if len(s.ways) == 0 {
		s.finish(Outermost)
	}
}

// codeRule returns what the analysis of the whole function finds, or nil.
func (u *Unwinder) codeRule(s *site) (r *rule, start uint64) {
	at := s.at - s.bias
	f, ok := funcs.Of(s.file).At(at)
	if !ok {
		return nil, s.pc
	}
	key := functionKey{s.file, f.Start, ByCode}
	list, ok := u.rules.functions[key]
	if !ok && u.target.isX86() {
		full, _ := intervals.At(s.file, at)
		for i := range full {
			list = append(list, row{full[i].Start, full[i].End, u.intern(&full[i].Rule)})
		}
		u.rules.functions[key] = list
	}
	return list.at(at), f.Start + s.bias
}

// disputed reports whether the code gives another frame address than the table.
func (u *Unwinder) disputed(s *site) bool {
	return u.hasWay(s, 1) && s.ways[0].method == ByTable && s.ways[1].method == ByCode && s.ways[0].rule.cfa != s.ways[1].rule.cfa
}
