package record

import (
	"fmt"
	"slices"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/choose"
	"github.com/backtrail/backtrail/internal/remark"
	"github.com/backtrail/backtrail/internal/translate"
)

// placeHooks brings an address space's hooks up to date with its mappings.
func (s *translator) placeHooks(t *softThread) error {
	m := t.memory
	if s.wanted == nil {
		return nil
	}
	for _, old := range m.hooked {
		if now := m.space.find(old.Start); now == nil || now.module != old.module {
			m.cache.Unhook(old.Start, old.End)
		}
	}
	m.hooked = slices.Clone(m.space.mappings)
	for _, mapping := range m.hooked {
		if mapping.module == nil {
			continue
		}
		for _, f := range s.wanted.in(mapping.module, s.session) {
			if addr := mapping.Start + f.Offset - mapping.Offset; mapping.Start <= addr && addr < mapping.End {
				if err := s.placeHook(t, addr, f.probe); err != nil {
					return err
				}
				hook := m.cache.HookAt(addr)
				hook.Passes, hook.Goroutine = f.passesAt(addr), f.goroutine
			}
		}
	}
	return nil
}

// placeHook hooks a function for a probe or, if that is nil, for the trigger.
func (s *translator) placeHook(t *softThread, addr uint64, probe *translate.Probe) error {
	m := t.memory
	if !m.cache.HasBoard() {
		board, err := m.share(t.traced, translate.BoardSize, 0, readWrite)
		if err != nil {
			return err
		}
		var slow uint64
		if s.options.Trigger != nil {
			slow = s.out.ticksIn(s.options.Trigger.SlowerThan)
		}
		m.cache.SetBoard(board.addr, board.bytes, slow)
		s.arm(m)
	}
	switch old := m.cache.HookAt(addr); {
	case probe == nil && (old == nil || !old.Trigger):
		m.cache.EditHook(addr).Trigger = true
	case probe != nil && (old == nil || len(old.Calls) == 0): // the first probe that names a function has it
		m.cache.EditHook(addr).Calls = []*translate.Probe{probe}
	}
	return nil
}

// logHook logs the values that a thread was about to, when a signal came. After
// the handler it is too late: a decoder has seen the call or the return by then.
func (s *translator) logHook(t *softThread) {
	hook := t.memory.cache.HookAt(t.regs.Rip)
	if hook == nil || t.log.PastHook() || !t.log.On() {
		return
	}
	sets := abi.Regsets{abi.General: generalSet(&t.regs)}
	if floats, err := t.id.Regset(uint32(abi.Float)); err == nil {
		sets[abi.Float] = floats
	}
	regs, err := abi.FromRegsets(abi.AMD64, sets)
	if err != nil {
		return
	}
	for _, p := range hook.Returns {
		values := p.Plan.ReadResults(nil, regs, t.memory.space, abi.AfterReturn)
		t.log.Remark(remark.Result, t.regs.Rip, remark.AppendValues([]uint64{p.Number}, p.Plan.Results, values)...)
	}
	for _, p := range hook.Calls {
		values := p.Plan.ReadArgs(nil, regs, t.memory.space)
		t.log.Remark(remark.Arguments, t.regs.Rip, remark.AppendValues([]uint64{p.Number}, p.Plan.Args, values)...)
	}
}

// newProbe lays out a signature's values.
func newProbe(signature *abi.Signature, convention abi.Convention, layout choose.Layout) (*translate.Probe, error) {
	plan, err := layout.Plan(abi.AMD64, convention, signature)
	switch {
	case err != nil:
		return nil, fmt.Errorf("probe %s: %w", signature, err)
	case len(plan.Args)+len(plan.Results) > translate.MaxValues:
		return nil, fmt.Errorf("probe %s: a probe in a trace logs at most %d values", signature, translate.MaxValues)
	case convention == abi.Syscall:
		return nil, fmt.Errorf("probe %s: a probe in a trace is on a function, not on a system call", signature)
	}
	plan.MaxString = remark.MaxString
	return &translate.Probe{Plan: plan}, nil
}
