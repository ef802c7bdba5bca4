package unwind

import (
	"github.com/backtrail/backtrail/abi"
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
	if !s.interrupted && s.at == s.pc && s.call.kind == plantedStart {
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
	if (!found || entry.Start == s.file.Entry) && u.inStartUp(s) || !found && u.inThreadStart(s) {
		s.finish(Outermost)
		return
	}
	if !found {
		return
	}
	s.start = entry.Start + s.bias
	r := u.tableRows(s, table, entry).at(at)
	switch {
	case r == nil:
	case r.ret.Kind == cfi.Undefined:
		if s.interrupted { // i386 start-up code has a subroutine inside it
			s.add(way{rule: u.lookAhead(s, false), method: ByCode})
		}
		s.finish(Outermost)
	default:
		// Epilogues are where tables go wrong, and where the code is plainest.
		if s.interrupted && r.cfa.Kind == cfi.IsReg {
			if ahead := u.lookAhead(s, false); ahead != nil && ahead.cfa.Reg == r.cfa.Reg && ahead.cfa != r.cfa {
				s.add(way{rule: ahead, method: ByCode})
			}
		}
		s.add(way{rule: r, method: ByTable, switches: r.cfa != isReg(u.target.sp, r.cfa.Offset) || r.saved&(1<<u.target.sp) != 0})
	}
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
	at := s.at - s.bias
	f, ok := funcs.Of(s.file).At(at)
	if !ok {
		return
	}
	if len(s.ways) == 0 {
		s.start = f.Start + s.bias
	}
	if !u.target.isX86() {
		return
	}
	key := functionKey{s.file, f.Start, ByCode}
	list, ok := u.rules.functions[key]
	if !ok {
		full, _ := intervals.At(s.file, at)
		for i := range full {
			list = append(list, row{full[i].Start, full[i].End, u.intern(&full[i].Rule)})
		}
		u.rules.functions[key] = list
	}
	if r := list.at(at); r != nil && r.ret.Kind != cfi.Undefined {
		s.add(way{rule: r, method: ByCode})
	}
}

// disputed reports whether the code gives another frame address than the table.
func (u *Unwinder) disputed(s *site) bool {
	return u.hasWay(s, 1) && s.ways[0].method == ByTable && s.ways[1].method == ByCode && s.ways[0].rule.cfa != s.ways[1].rule.cfa
}

// addConventions adds what holds in most code, where there is no table.
func (u *Unwinder) addConventions(s *site) {
	t := &u.target
	for _, w := range s.ways {
		if w.method == ByTable {
			return
		}
	}
	if s.isEntryFunction() || t.arch == abi.UnknownArch {
		return
	}
	entry := way{rule: u.entryRule(), method: ByCall, guess: true}
	chain := way{rule: u.chainRule(), method: ByFramePointer, guess: true}
	if ahead := u.lookAhead(s, true); ahead != nil && u.hasCode(s) {
		if ahead.cfa == chain.rule.cfa {
			s.add(way{rule: ahead, method: ByFramePointer})
		} else {
			s.add(way{rule: ahead, method: ByCode, guess: !s.generated()})
		}
	}
	switch {
	case !s.interrupted:
		s.add(chain)
	case t.isX86() || !u.hasCode(s) || s.at == s.start && s.file != nil:
		// In a frame, the top of the stack is seldom a return address.
		s.add(entry)
		if t.isX86() {
			s.add(way{rule: u.pushedRule(), method: ByFramePointer, guess: true})
		}
		s.add(chain)
	default:
		s.add(chain)
		s.add(entry)
	}
}

// entryRule holds at a function's first instruction.
func (u *Unwinder) entryRule() *rule {
	t := &u.target
	if t.isX86() {
		return u.intern(&cfi.Rule{CFA: isReg(t.sp, int32(t.word)), Return: atCFA(-int32(t.word))})
	}
	return u.intern(&cfi.Rule{CFA: isReg(t.sp, int32(t.saveArea)), Return: isReg(t.link, 0)})
}

// pushedRule holds between the two instructions that set up an x86 frame pointer.
func (u *Unwinder) pushedRule() *rule { return u.recordRule(u.target.sp) }

// recordRule holds where base points to the caller's frame pointer and the return address.
func (u *Unwinder) recordRule(base abi.Reg) *rule {
	word := int32(u.target.word)
	full := cfi.Rule{CFA: isReg(base, 2*word), Return: atCFA(-word)}
	full.Regs[u.target.fp] = atCFA(-2 * word)
	return u.intern(&full)
}

// chainRule follows the frame pointer, or on s390 the back chain: a frame starts
// with the caller's stack pointer, and the registers are saved there in order.
func (u *Unwinder) chainRule() *rule {
	t := &u.target
	if !t.isS390() {
		return u.recordRule(t.fp)
	}
	return &rule{cfa: atReg(t.sp, 0), ret: atCFA(int32(t.word) * int32(t.link))}
}
