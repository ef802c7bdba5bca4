package probe

import (
	"debug/buildinfo"
	"fmt"
	"go/version"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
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
	file      *image.File
	target    *isa.Target
	functions []*function
	hooks     []hookSite
	goABI     abi.Convention
}

type binaryKey struct {
	path, buildID string
	size          uint64
}

// A catalog matches the probes against each binary once.
type catalog struct {
	probes   []*Probe // names before globs
	matched  map[*Probe]bool
	binaries map[binaryKey]*binary
	follows  bool // some probe follows calls to their end
	warn     func(string, ...any)
}

func newCatalog(probes []Probe, warn func(string, ...any)) catalog {
	c := catalog{matched: map[*Probe]bool{}, binaries: map[binaryKey]*binary{}, warn: warn}
	for _, globs := range []bool{false, true} {
		for _, p := range probes {
			if p.Timed = p.Timed || len(p.Results) > 0; p.IsGlob() == globs {
				c.probes, c.follows = append(c.probes, &p), c.follows || p.Timed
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
	key := binaryKey{path, string(file.BuildID), file.Size()}
	if b := c.binaries[key]; b != nil {
		return b, nil
	}
	b := &binary{file: file, target: target}
	b.hooks = findHooks(b, c.follows)
	taken := map[uint64]*function{}
	var resolvers []uint64
	for _, p := range c.probes {
		symbols, err := b.match(p, path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", p.Function, err)
		}
		if len(symbols) > 0 && resolvers == nil {
			resolvers = file.Resolvers()
		}
		for _, symbol := range symbols {
			if c.matched[p] = true; taken[symbol.Start] != nil {
				if first := taken[symbol.Start]; !p.IsGlob() {
					c.warn("%s is the same code as %s, and is reported as that", symbol.Name, first.name)
				}
				continue
			}
			_, resolves := slices.BinarySearch(resolvers, symbol.Start)
			f, err := b.newFunction(p, symbol, resolves && p.Module == "")
			if err != nil {
				return nil, fmt.Errorf("%s: %w", p.Function, err)
			}
			b.functions, taken[symbol.Start] = append(b.functions, f), f
		}
	}
	if key.buildID != "" { // else it may be rebuilt under the same name
		c.binaries[key] = b
	}
	return b, nil
}

// goConvention says how a Go program's compiler passes arguments.
func (b *binary) goConvention() abi.Convention {
	if b.goABI != abi.Native {
		return b.goABI
	}
	b.goABI = abi.Go
	if info, err := buildinfo.Read(fileReader{b.file}); err == nil {
		since := map[abi.Arch]string{abi.AMD64: "go1.17", abi.ARM64: "go1.18", abi.S390X: "go1.26"}[b.target.Arch]
		release, _, _ := strings.Cut(info.GoVersion, " ")
		if version.IsValid(release) && version.Compare(version.Lang(release), since) < 0 || strings.Contains(info.GoVersion, "noregabi") {
			b.goABI = abi.GoStack
		}
	}
	return b.goABI
}

type fileReader struct{ *image.File }

func (f fileReader) ReadAt(buf []byte, offset int64) (int, error) {
	data, err := f.Bytes(uint64(offset), uint64(len(buf)))
	if err == nil && len(data) < len(buf) {
		err = io.EOF
	}
	return copy(buf, data), err
}

func (b *binary) isGo(addr uint64) bool {
	_, listed := b.file.GoFunc(addr)
	s, _ := b.file.Symbols().At(addr)
	return listed && strings.Contains(s.Name, ".") // Go's own linker lists C functions too
}

// match returns the functions that a probe chooses, under the names to report.
func (b *binary) match(p *Probe, path string) (found []image.Symbol, err error) {
	if p.Module != "" {
		return b.matchOffset(p, path)
	}
	symbols := b.file.Symbols()
	// A Go method or a C++ operator may have wildcards in its own name.
	if found = symbols.Lookup(p.Function); len(found) > 0 || !p.IsGlob() {
		for i := range found {
			found[i].Name = p.Function
		}
		return slices.DeleteFunc(found, func(s image.Symbol) bool { return b.isPart(s.Start) }), nil
	}
	for s := range symbols.Aliases() {
		if short := image.ShortName(s.Name); (p.Match(short) || short != s.Name && (p.Match(s.Name) || p.Match(image.Demangle(s.Name)))) &&
			!strings.HasSuffix(s.Name, "@plt") && !b.isPart(s.Start) {
			found = append(found, image.Symbol{Start: s.Start, End: s.End, Name: short})
		}
	}
	return found, nil
}

// isPart says whether a symbol names a rarely run piece of another function.
func (b *binary) isPart(addr uint64) bool {
	s, _ := b.file.Symbols().At(addr)
	return !b.isGo(addr) && (strings.HasSuffix(s.Name, ".cold") || strings.Contains(s.Name, ".cold."))
}

func (b *binary) matchOffset(p *Probe, path string) ([]image.Symbol, error) {
	if !namesModule(p.Module, path) {
		return nil, nil
	}
	for _, addr := range []uint64{b.file.Base() + p.Offset, p.Offset} {
		if len(b.code(addr, addr+1)) > 0 {
			return []image.Symbol{{Start: addr, End: addr, Name: p.Function}}, nil
		}
	}
	return nil, fmt.Errorf("the offset is outside the code of %s", path)
}

func namesModule(given, path string) bool {
	name := strings.TrimSuffix(filepath.Base(path), " (deleted)")
	// The name by which a library is loaded lacks the end of its version.
	if given == path || given == name || strings.Contains(given, ".so") && strings.HasPrefix(name, given+".") {
		return true
	}
	named, err := os.Stat(given)
	mapped, mappedErr := os.Stat(path)
	return err == nil && mappedErr == nil && os.SameFile(named, mapped)
}

// code returns the file's bytes between two addresses, as far as they are executable.
func (b *binary) code(start, end uint64) []byte {
	for _, s := range b.file.Segments {
		if offset := start - s.Addr; s.Exec && offset < s.Size {
			code, _ := b.file.Bytes(s.Offset+offset, min(end-start, s.Size-offset))
			return code
		}
	}
	return nil
}

// newFunction prepares a function. If the symbol has no size, its bounds are looked up.
func (b *binary) newFunction(p *Probe, s image.Symbol, resolves bool) (f *function, err error) {
	f = &function{name: s.Name, probe: p, binary: b, start: s.Start, isGo: b.isGo(s.Start), follow: p.Timed || resolves, resolves: resolves}
	if s.Start%b.target.Align != 0 {
		return nil, fmt.Errorf("no instruction can begin at %#x", s.Start)
	}
	if s.End == s.Start {
		switch around, ok := funcs.Of(b.file).At(s.Start); {
		case !ok:
		case around.Start == s.Start && around.Parent == 0:
			s.End = around.End
		case p.Module == "": // a label, or a second entry
		case !b.target.IsBoundary(b.code(around.Start, around.End), s.Start-around.Start):
			return nil, fmt.Errorf("the offset is in the middle of an instruction, in the function at %#x", around.Start-b.file.Base())
		default:
			f.inside = true
		}
	}
	f.shape = b.target.Survey(b.code(s.Start, s.End), s.Start, f.isGo)
	convention := p.Convention
	if raw, _ := b.file.Symbols().At(s.Start); convention == abi.Native && f.isGo {
		if convention = b.goConvention(); strings.HasSuffix(raw.Name, ".abi0") {
			convention = abi.GoStack
		}
	}
	if f.plan, err = abi.NewPlan(b.target.Arch, convention, p.Args, p.Results); err != nil {
		return nil, err
	}
	if resolves {
		f.plan = new(abi.Plan)
	}
	f.floatArgs, f.floatResults = abi.NeedFloat(f.plan.Args), abi.NeedFloat(f.plan.Results)
	return f, nil
}
