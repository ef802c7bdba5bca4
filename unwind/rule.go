package unwind

import (
	"encoding/binary"
	"errors"
	"sort"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/cfi"
)

// rule is a cfi.Rule without the registers that stay the same. Most functions
// share theirs with many others.
type rule struct {
	cfa, ret cfi.Location
	saves    []save
	spBelow  uint64 // from the CFA down to the caller's stack pointer, unless that is among saves
	saved    uint32 // the registers in saves
	lost     uint32
	exprs    [][]byte
	// interrupts means that the caller made no call: it was stopped at ret.
	interrupts bool

	// A plain rule finds everything in span bytes from CFA+lowest on.
	plain  bool
	needs  uint32
	lowest int32
	span   uint64
}

type save struct {
	reg abi.Reg
	cfi.Location
}

func isReg(r abi.Reg, offset int32) cfi.Location {
	return cfi.Location{Kind: cfi.IsReg, Reg: r, Offset: offset}
}

func atReg(r abi.Reg, offset int32) cfi.Location {
	return cfi.Location{Kind: cfi.AtReg, Reg: r, Offset: offset}
}

func atCFA(offset int32) cfi.Location { return cfi.Location{Kind: cfi.AtCFA, Offset: offset} }

var undefined = cfi.Location{Kind: cfi.Undefined}

func (t *target) compact(full *cfi.Rule) *rule {
	r := &rule{cfa: full.CFA, ret: full.Return, spBelow: t.saveArea, exprs: full.Exprs, interrupts: full.Signal}
	r.plain = r.cfa.Kind == cfi.IsReg && r.ret.Kind == cfi.AtCFA && !r.interrupts
	lowest, highest := r.ret.Offset, r.ret.Offset
	for i, l := range full.Regs {
		switch reg := abi.Reg(i); {
		case l.Kind == cfi.Same:
		case reg == t.sp && (l.Kind == cfi.Undefined || t.isS390() && !full.Signal): // the CFA says as much
		case l.Kind == cfi.Undefined:
			r.lost |= 1 << reg
		default:
			r.saves, r.saved = append(r.saves, save{reg, l}), r.saved|1<<reg
			r.plain = r.plain && l.Kind == cfi.AtCFA && reg != t.sp
			lowest, highest = min(lowest, l.Offset), max(highest, l.Offset)
		}
	}
	r.needs, r.lowest, r.span = 1<<r.cfa.Reg|1<<t.sp, lowest, uint64(int64(highest)-int64(lowest))+t.word
	return r
}

// ruleCache holds the rules of the functions seen so far.
type ruleCache struct {
	shared    map[string]*rule // by appendKey
	functions map[functionKey]rows
	reaches   map[functionKey]*reach
}

// appendKey spells a rule without the registers that stay the same, which would
// take most of the time to hash.
func (t *target) appendKey(key []byte, full *cfi.Rule) []byte {
	add := func(reg int, l cfi.Location) {
		key = binary.LittleEndian.AppendUint32(append(key, byte(reg), byte(l.Kind), byte(l.Reg)), uint32(l.Offset))
	}
	if key = append(key, byte(t.arch)); full.Signal {
		key = append(key, 1)
	}
	add(0, full.CFA)
	add(0, full.Return)
	for reg := range full.Regs {
		if full.Regs[reg].Kind != cfi.Same {
			add(reg, full.Regs[reg])
		}
	}
	return key
}

type functionKey struct {
	file   *image.File
	start  uint64
	method Method
}

// rows is a function's rules, by address.
type rows []row

type row struct {
	start, end uint64
	rule       *rule
}

func (list rows) at(addr uint64) *rule {
	i := sort.Search(len(list), func(i int) bool { return list[i].end > addr })
	if i == len(list) || list[i].start > addr {
		return nil
	}
	return list[i].rule
}

// intern returns the compact form of a rule, or nil if it leads nowhere.
func (u *Unwinder) intern(full *cfi.Rule) *rule {
	if full.CFA.Kind == cfi.Undefined && full.Return.Kind != cfi.Undefined || full.Return.Kind == cfi.Same {
		return nil
	}
	if len(full.Exprs) > 0 {
		return u.target.compact(full)
	}
	key := u.target.appendKey(make([]byte, 0, 128), full)
	r := u.rules.shared[string(key)]
	if r == nil {
		r = u.target.compact(full)
		u.rules.shared[string(key)] = r
	}
	return r
}

// apply puts the caller's registers in u.trial.
func (u *Unwinder) apply(r *rule, s *site) End {
	t, to := &u.target, &u.trial
	cfa, end := u.locate(r, s, r.cfa, nil)
	if end != goOn {
		return end
	}
	*to = u.state
	if to.PC, end = u.locate(r, s, r.ret, &cfa); end != goOn {
		return end
	}
	to.PC &= u.returnMask
	to.Known &^= r.lost
	to.Set(t.sp, t.wrap(cfa-r.spBelow))
	for _, save := range r.saves {
		// Tables seldom say that a register has been popped. Its old slot may be
		// overwritten by now, and a copy of the stack lacks it.
		below := u.state.Regs[t.sp] - (cfa + uint64(save.Offset))
		popped := save.Kind == cfi.AtCFA && int64(below) > 0
		if popped && below > t.redZone {
			continue
		}
		switch value, end := u.locate(r, s, save.Location, &cfa); {
		case end == goOn:
			to.Set(save.reg, value)
		case save.reg == t.sp:
			return end
		case !popped:
			to.Known &^= 1 << save.reg
		}
	}
	return goOn
}

// locate returns the value at a location. cfa is nil when that is what is sought.
func (u *Unwinder) locate(r *rule, s *site, l cfi.Location, cfa *uint64) (value uint64, end End) {
	switch l.Kind {
	case cfi.AtCFA, cfi.IsCFA:
		if cfa == nil {
			return 0, NoRule
		}
		value = *cfa + uint64(l.Offset)
	case cfi.IsReg, cfi.AtReg:
		base, known := u.state.Get(l.Reg)
		if !known {
			return 0, LostRegister
		}
		value = base + uint64(l.Offset)
	case cfi.IsExpr, cfi.AtExpr:
		if value, end = u.evaluate(r.exprs[l.Offset], s, cfa); end != goOn {
			return 0, end
		}
	default:
		return 0, NoRule
	}
	value = u.target.wrap(value)
	if l.Kind == cfi.AtCFA || l.Kind == cfi.AtReg || l.Kind == cfi.AtExpr {
		var ok bool
		if value, ok = u.memory.Load(value, u.memory.wordSize); !ok {
			return 0, MemoryEnds
		}
	}
	return value, goOn
}

func (u *Unwinder) evaluate(expr []byte, s *site, cfa *uint64) (value uint64, end End) {
	frame := cfi.Frame{State: &u.state, Bias: s.bias, Memory: &u.memory}
	var err error
	if cfa == nil {
		value, err = frame.Eval(expr)
	} else {
		value, err = frame.Eval(expr, *cfa)
	}
	switch {
	case err == nil:
		return value, goOn
	case errors.Is(err, cfi.ErrNoMemory):
		return 0, MemoryEnds
	case errors.Is(err, cfi.ErrNoRegister):
		return 0, LostRegister
	}
	return 0, NoRule
}
