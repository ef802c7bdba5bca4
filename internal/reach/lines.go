package reach

import (
	"cmp"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/source"
	"github.com/backtrail/backtrail/x86"
)

// Sources is the coverage of source files, by path.
type Sources map[string]*Source

// Source is how often the parts of a source file ran. Copies of a function, in
// one binary or several, are added up.
type Source struct {
	Functions map[string]Entry // by symbol
	Lines     map[int]uint64
	Branches  map[BranchPlace]Outcomes
}

// Entry is where a function is declared, and how often it was entered.
type Entry struct {
	Line  int
	Count uint64
}

// BranchPlace is a line, and which of its conditional branches is meant.
type BranchPlace struct{ Line, Number int }

func (s Sources) file(path string) *Source {
	if s[path] == nil {
		s[path] = &Source{map[string]Entry{}, map[int]uint64{}, map[BranchPlace]Outcomes{}}
	}
	return s[path]
}

// copyOfLine is a line in one compiled function.
type copyOfLine struct {
	file     string
	line     int
	function uint64
}

// annotation lays one module's counts over its line tables.
type annotation struct {
	Sources
	module *Module
	file   *image.File
	wanted func(*calls.Function) bool

	verdicts map[uint64]bool // of wanted, by function
	lines    map[copyOfLine]uint64
	numbers  map[copyOfLine]int // how many branches it has so far
	swept    map[uint64]bool    // the linker can give dropped copies of a function the address of the one it kept
	entries  map[uint64]*entry
	loops    map[uint64]uint64 // how often a function branched to its own start
}

type entry struct {
	copyOfLine
	symbol string
}

// Add adds a module's lines, whether they ran or not, in the functions that are
// wanted. file is its whole binary. Add reports whether that has a line table.
func (s Sources) Add(m *Module, file *image.File, wanted func(*calls.Function) bool) (found bool, err error) {
	a := &annotation{
		Sources: s, module: m, file: file, wanted: wanted, verdicts: map[uint64]bool{}, lines: map[copyOfLine]uint64{},
		numbers: map[copyOfLine]int{}, swept: map[uint64]bool{}, entries: map[uint64]*entry{}, loops: map[uint64]uint64{},
	}
	err = source.Units(file, func(u *source.Unit) {
		found = true
		for _, row := range u.Rows {
			a.addRow(row, u)
		}
	})
	for start, e := range a.entries {
		count := m.At(start).Count
		count -= min(a.loops[start], count)
		a.lines[e.copyOfLine] = max(a.lines[e.copyOfLine], count)
		sum := s.file(e.file).Functions[e.symbol]
		s.file(e.file).Functions[e.symbol] = Entry{min(cmp.Or(sum.Line, e.line), e.line), sum.Count + count}
	}
	for at, count := range a.lines {
		s.file(at.file).Lines[at.line] += count
	}
	return found, err
}

// maxSignatureLines is how far above its body a function's name may stand. Further
// off, the declaration is of another file than the first instruction.
const maxSignatureLines = 30

func (a *annotation) addRow(row source.Row, u *source.Unit) {
	table := funcs.Of(a.file)
	f, ok := table.At(row.Start)
	if f.Parent != 0 {
		f, ok = table.At(f.Parent)
	}
	if !a.wants(f) {
		return
	}
	at := copyOfLine{row.File, row.Line, f.Start}
	if ok && row.Start == f.Start && a.entries[f.Start] == nil {
		e := &entry{at, cmp.Or(f.Name, (&calls.Function{Module: a.module.Module, Addr: f.Start}).Name())}
		if declared := u.Declared[f.Start]; declared > 0 && declared < row.Line && row.Line-declared <= maxSignatureLines {
			e.line = declared
		}
		a.entries[f.Start] = e
	}
	if row.Statement {
		// The rest of a row can hold a jump that other lines share.
		a.lines[at] = max(a.lines[at], a.module.At(row.Start).Count)
	}
	if row.End > row.Start && !a.swept[row.Start] {
		a.swept[row.Start] = true
		a.addBranches(row, at)
	}
}

func (a *annotation) wants(f funcs.Func) bool {
	verdict, ok := a.verdicts[f.Start]
	if !ok {
		verdict = a.wanted(&calls.Function{Module: a.module.Module, Addr: f.Start, Symbol: f.Name})
		a.verdicts[f.Start] = verdict
	}
	return verdict
}

func (a *annotation) addBranches(row source.Row, at copyOfLine) {
	mode := x86.Mode64
	if a.file.Machine == image.MachineI386 {
		mode = x86.Mode32
	}
	code, _ := a.file.BytesAt(row.Start, row.End-row.Start) // unreadable code has no branches
	var inst x86.Inst
	for addr := row.Start; x86.Decode(code, mode, &inst) == nil; addr, code = addr+uint64(inst.Len), code[inst.Len:] {
		conditional := inst.Branch == x86.BranchConditional
		if !conditional && (inst.Branch != x86.BranchUnconditional || inst.Op != x86.OpJmp) {
			continue
		}
		count := a.module.At(addr).Count
		taken := count
		if conditional {
			outcomes := a.module.Branches[addr]
			branches, place := a.Sources.file(at.file).Branches, BranchPlace{at.line, a.numbers[at]}
			branches[place], taken = branches[place].plus(outcomes), outcomes.Taken
			a.numbers[at]++
			a.lines[at] = max(a.lines[at], count)
		}
		if target, _ := inst.Target(addr); target == at.function {
			a.loops[target] += taken
		}
	}
}
