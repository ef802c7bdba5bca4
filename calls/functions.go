package calls

import (
	"cmp"
	"strings"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/symbolize"
	"github.com/backtrail/backtrail/internal/mangled"
)

// Function is a function of the traced program.
type Function struct {
	// Module is nil for code that no mapping covers, and for the mark of a gap.
	Module *image.Module
	// Addr is where the function starts in its module's file.
	Addr uint64
	// Symbol is its name in that file, or "".
	Symbol string
}

// GapName names the frame that stands for calls lost in a gap.
const GapName = "[gap]"

// Name returns the demangled symbol or, without one, module+0xOFFSET.
func (f *Function) Name() string { return symbolize.Start(f.Module, f.Symbol, f.Addr).Name() }

// ShortName is like Name without C++ and Rust parameters.
func (f *Function) ShortName() string { return symbolize.Start(f.Module, f.Symbol, f.Addr).ShortName() }

// functionID indexes catalog.functions.
type functionID int32

const (
	noFunction functionID = iota
	gapFunction
	hiddenFunction
)

// region is a function with its cold parts, or all of a module's code that is in
// no known function.
// Leaving a region other than by a call or a return is leaving the function.
type region int32

// site is an address, and what is known of the function around it.
type site struct {
	addr    uint64
	mapping *image.Mapping
	region  region
	// function is the one that runs if the site is entered. Without known bounds, it
	// is filled in when that first happens.
	function functionID
	named    bool // a known function covers the site
	start    bool // that function or the program starts here
	stub     bool
}

type functionKey struct {
	module *image.Module
	addr   uint64
}

// catalog numbers functions and regions.
type catalog struct {
	functions []*Function
	byAddr    map[functionKey]functionID
	regions   map[functionKey]region
	imports   []functionID // by region: its function, if it is a PLT entry that has a name
}

// unnamedAddr stands for all of a module's code that is in no known function.
const unnamedAddr = ^uint64(0)

func newCatalog() catalog {
	return catalog{
		functions: []*Function{noFunction: nil, gapFunction: {Symbol: GapName}, hiddenFunction: hidden},
		byAddr:    map[functionKey]functionID{},
		regions:   map[functionKey]region{},
		imports:   []functionID{noFunction},
	}
}

// locate describes an address in a mapping, which may be nil.
func (c *catalog) locate(m *image.Mapping, addr uint64) site {
	s := site{addr: addr, mapping: m}
	key, symbol := functionKey{addr: unnamedAddr}, ""
	if m != nil {
		key.module = m.Module
		linked := addr - m.Bias()
		s.start = isEntryPoint(m.Module, linked)
		if f, ok := symbolize.Function(m.Module, linked); ok {
			key.addr, s.named, s.start = f.Start, true, linked == f.Start
			s.function, symbol = c.function(key, f.Name), f.Name
			s.stub = isStub(symbol, m, f.Start+m.Bias())
		} else if s.stub = isStub("", m, addr); s.stub {
			key.addr = linked
		}
	}
	if s.region = c.regions[key]; s.region == 0 {
		s.region = region(len(c.regions) + 1)
		c.regions[key], c.imports = s.region, append(c.imports, noFunction)
		if strings.HasSuffix(symbol, mangled.PLTSuffix) {
			c.imports[s.region] = s.function
		}
	}
	return s
}

func isEntryPoint(module *image.Module, addr uint64) bool {
	file, err := module.File()
	return err == nil && addr == file.Entry && addr != 0
}

// entered returns the function that runs when s is entered.
func (c *catalog) entered(s *site) functionID {
	if s.function == noFunction {
		key := functionKey{addr: s.addr}
		if s.mapping != nil {
			key = functionKey{s.mapping.Module, s.addr - s.mapping.Bias()}
		}
		s.function = c.function(key, "")
	}
	return s.function
}

// nameLate names the generated functions whose names came, in a live trace,
// after they had run.
func (c *catalog) nameLate() {
	for _, f := range c.functions[gapFunction:] {
		if f.Module != nil {
			if symbol, ok := f.Module.Names.At(f.Addr); ok && (f.Symbol == "" || symbol.Start == f.Addr) {
				f.Symbol = symbol.Name
			}
		}
	}
}

// compareFunctions gives an order that does not depend on which ran first.
func compareFunctions(a, b *Function) int {
	if a.Module == b.Module {
		return cmp.Compare(a.Addr, b.Addr)
	}
	return cmp.Or(cmp.Compare(a.Module.Name(), b.Module.Name()), cmp.Compare(a.Addr, b.Addr), cmp.Compare(a.Symbol, b.Symbol))
}

func (c *catalog) function(key functionKey, symbol string) functionID {
	id, ok := c.byAddr[key]
	if !ok {
		f := &Function{Module: key.module, Addr: key.addr, Symbol: symbol}
		id = functionID(len(c.functions))
		c.functions, c.byAddr[key] = append(c.functions, f), id
	}
	return id
}
