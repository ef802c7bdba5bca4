package probe

import (
	"fmt"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/match"
	"github.com/backtrail/backtrail/internal/choose"
	"github.com/backtrail/backtrail/internal/linux/mapped"
	"github.com/backtrail/backtrail/probe/internal/isa"
)

// A function is code in a binary that a probe has chosen. Addresses are link addresses.
type function struct {
	name   string
	probe  *Probe
	binary *binary
	start  uint64
	shape  isa.Shape
	plan   *abi.Plan
	layout choose.Layout
	isGo   bool
	// follow says that calls are reported at their end, and inside that start is
	// not where the function begins, so that there is no return address to find.
	follow, inside bool
	// resolves says that the code only returns the address of the real function.
	resolves bool

	floatArgs, floatResults bool
	refused                 bool // by the kernel, as a place for uprobes
}

// A binary is a file that some process has mapped.
type binary struct {
	choose.Binary
	target    *isa.Target
	functions []*function
	hooks     []hookSite
}

// A catalog matches the probes against each binary once.
type catalog struct {
	probes   []*Probe // names before globs
	patterns map[*Probe]*match.Pattern
	matched  map[*Probe]bool
	files    *mapped.Files
	binaries map[*image.File]*binary
	follows  bool // some probe follows calls to their end
	warn     func(string, ...any)
}

func newCatalog(probes []Probe, warn func(string, ...any)) catalog {
	c := catalog{files: new(mapped.Files), patterns: map[*Probe]*match.Pattern{}, matched: map[*Probe]bool{}, binaries: map[*image.File]*binary{}, warn: warn}
	for _, globs := range []bool{false, true} {
		for _, p := range probes {
			if p.Timed = p.Timed || len(p.Results) > 0; p.IsGlob() == globs {
				c.probes, c.follows = append(c.probes, &p), c.follows || p.Timed
				c.patterns[&p] = match.Of(p.Signature)
			}
		}
	}
	return c
}

func (c *catalog) unmatched() (list []Probe) {
	for _, p := range c.probes {
		if !c.matched[p] {
			list = append(list, *p)
		}
	}
	return list
}

func (c *catalog) binaryOf(file *image.File, path string, target *isa.Target) (*binary, error) {
	if b := c.binaries[file]; b != nil {
		return b, nil
	}
	b := &binary{Binary: choose.Binary{File: file, Path: path}, target: target}
	b.hooks = findHooks(b, c.follows)
	taken := map[uint64]*function{}
	for _, p := range c.probes {
		if err := c.choose(b, p, taken); err != nil {
			return nil, fmt.Errorf("%s: %w", p.Function, err)
		}
	}
	c.binaries[file] = b
	return b, nil
}

// choose adds the functions that a probe names, unless another has taken them.
func (c *catalog) choose(b *binary, p *Probe, taken map[uint64]*function) error {
	found, err := b.Match(c.patterns[p])
	if err != nil {
		return err
	}
	earlier := choose.Earlier(found)
	for _, code := range found {
		if code.Kind == match.Variant { // the resolver will tell which one runs
			c.warnAll(c.patterns[p].Doubts(b.File, code))
			continue
		}
		if c.matched[p] = true; taken[code.Start] != nil {
			if first := taken[code.Start]; !p.IsGlob() {
				c.warn("%s is the same code as %s, and is reported as that", code.Title, first.name)
			}
			continue
		}
		f, err := b.newFunction(p, code)
		if err != nil {
			return err
		}
		for _, from := range earlier[code.Start] {
			b.target.AddPasses(&f.shape, b.Code(from.Start, from.End), from.Start, code.Start)
		}
		c.warnAll(append(c.patterns[p].Doubts(b.File, code), f.layout.Doubt(p.Signature, code)...))
		b.functions, taken[code.Start] = append(b.functions, f), f
	}
	return nil
}

func (c *catalog) warnAll(lines []string) {
	for _, line := range lines {
		c.warn("%s", line)
	}
}

// newFunction prepares a function. If the symbol has no size, its bounds are looked up.
func (b *binary) newFunction(p *Probe, s match.Code) (f *function, err error) {
	resolves := s.Kind == match.Resolver
	f = &function{name: s.Title, probe: p, binary: b, start: s.Start, isGo: b.IsGo(s.Start), follow: p.Timed || resolves, resolves: resolves}
	if s.Start%b.target.Align != 0 {
		return nil, fmt.Errorf("no instruction can begin at %#x", s.Start)
	}
	if s.End == s.Start {
		switch around, ok := funcs.Of(b.File).At(s.Start); {
		case !ok:
		case around.Start == s.Start && around.Parent == 0:
			s.End = around.End
		case p.Module == "": // a label, or a second entry
		case !b.target.IsBoundary(b.Code(around.Start, around.End), s.Start-around.Start):
			return nil, fmt.Errorf("the offset is in the middle of an instruction, in the function at %#x", around.Start-b.File.Base())
		default:
			f.inside = true
		}
	}
	f.shape = b.target.Survey(b.Code(s.Start, s.End), s.Start, f.isGo)
	f.layout = b.LayoutOf(p.Signature, s)
	if f.plan, err = f.layout.Plan(b.target.Arch, b.Convention(p.Signature, s.Start), p.Signature); err != nil {
		return nil, err
	}
	if resolves {
		f.plan = new(abi.Plan)
	}
	f.floatArgs, f.floatResults = abi.NeedFloat(f.plan.Args), abi.NeedFloat(f.plan.Results)
	return f, nil
}
