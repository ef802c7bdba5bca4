package export

import (
	"bufio"
	"cmp"
	"encoding/hex"
	"io"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/calltree"
	"github.com/backtrail/backtrail/internal/source"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/internal/wire"
)

// The fields of profile.proto, each named for its message first.
const (
	profileSampleType  wire.Field = 1
	profileSample      wire.Field = 2
	profileMapping     wire.Field = 3
	profileLocation    wire.Field = 4
	profileFunction    wire.Field = 5
	profileString      wire.Field = 6
	profileComment     wire.Field = 13
	profileDefaultType wire.Field = 14

	valueName       wire.Field = 1
	valueUnit       wire.Field = 2
	sampleLocations wire.Field = 1
	sampleValues    wire.Field = 2

	anyID               wire.Field = 1
	mappingStart        wire.Field = 2
	mappingLimit        wire.Field = 3
	mappingOffset       wire.Field = 4
	mappingFile         wire.Field = 5
	mappingBuildID      wire.Field = 6
	mappingHasFunctions wire.Field = 7
	locationMapping     wire.Field = 2
	locationAddress     wire.Field = 3
	locationLine        wire.Field = 4
	lineFunction        wire.Field = 1
	lineNumber          wire.Field = 2
	functionName        wire.Field = 2
	functionSymbol      wire.Field = 3
	functionFile        wire.Field = 4
	functionLine        wire.Field = 5
)

// A measure is one of pprof's sample types.
type measure struct {
	name, unit string
	of         func(*calls.Node) uint64
}

func measures(tree *calls.Tree) []measure {
	self := func(n *calls.Node) uint64 { return n.Self }
	all := []measure{{"instructions", "count", self}, {"calls", "count", func(n *calls.Node) uint64 { return n.Calls }}}
	if tree.Sampling != nil {
		all = []measure{{"samples", "count", self}}
	}
	if tree.Timed {
		all = append(all, measure{"time", "nanoseconds", func(n *calls.Node) uint64 { return uint64(n.SelfTime) }})
	}
	return all
}

// A pprofWriter streams a profile. pprof's own package would hold every stack in memory.
type pprofWriter struct {
	out     *bufio.Writer
	err     error // which out gives again for each later write
	field   wire.Message
	strings map[string]uint64
}

func writePprof(w io.Writer, job *Job) error {
	tree, err := job.tree(true)
	if err != nil {
		return err
	}
	job.noteDepth(tree)
	tree = calltree.Shallow(tree)
	zipped := gzip.NewWriter(w)
	p := &pprofWriter{out: bufio.NewWriterSize(zipped, 64<<10), strings: map[string]uint64{}}
	p.intern("")
	all := measures(tree)
	for _, m := range all {
		p.add(profileSampleType, wire.Message{}.Uint(valueName, p.intern(m.name)).Uint(valueUnit, p.intern(m.unit)))
	}
	p.write(wire.Message{}.Uint(profileDefaultType, p.intern(all[0].name)))
	if tree.Stretched != 0 {
		p.write(wire.Message{}.Uint(profileComment, p.intern("software recording stretches time, but counts are exact")))
	}
	costs := tree.Costs()
	p.addSamples(tree, all, p.addFunctions(costs, job.origins(costs)))
	if err := cmp.Or(p.out.Flush(), zipped.Close()); err != nil {
		return err
	}
	job.noteSampling(tree)
	return nil
}

func (p *pprofWriter) write(fields wire.Message) { _, p.err = p.out.Write(fields) }

func (p *pprofWriter) add(field wire.Field, message wire.Message) {
	p.field = p.field[:0].Nested(field, message)
	p.write(p.field)
}

func (p *pprofWriter) intern(s string) uint64 {
	index, ok := p.strings[s]
	if !ok {
		index = uint64(len(p.strings))
		p.strings[s] = index
		p.write(wire.Message{}.Text(profileString, text.Printable(s)))
	}
	return index
}

// addFunctions gives each function one location, at its link address, and returns their IDs.
func (p *pprofWriter) addFunctions(costs []calls.Cost, places origins) map[*calls.Function]uint64 {
	ids, mappings := map[*calls.Function]uint64{}, p.addMappings(costs)
	for i, cost := range costs {
		f, id := cost.Function, uint64(i+1)
		ids[f] = id
		p.addFunction(id, f, places[f])
		line := wire.Message{}.Uint(lineFunction, id).Uint(lineNumber, uint64(places[f].Line))
		location := wire.Message{}.Uint(anyID, id).Uint(locationAddress, f.Addr).Nested(locationLine, line)
		p.add(profileLocation, location.Uint(locationMapping, mappings[calltree.Binary(f.Module)]))
	}
	return ids
}

func (p *pprofWriter) addFunction(id uint64, f *calls.Function, place source.Place) {
	function := wire.Message{}.Uint(anyID, id).Uint(functionName, p.intern(f.Name()))
	// Where the two are equal, pprof cuts from the name whatever looks like parameters.
	if f.Symbol != f.Name() {
		function = function.Uint(functionSymbol, p.intern(f.Symbol))
	}
	p.add(profileFunction, function.Uint(functionFile, p.intern(place.File)).Uint(functionLine, uint64(place.Line)))
}

// A mapping is a binary's code, as it is linked.
type mapping struct {
	module               *image.Module
	start, limit, offset uint64
}

func (p *pprofWriter) addMappings(costs []calls.Cost) map[calltree.BinaryID]uint64 {
	var mappings []*mapping
	byBinary := map[calltree.BinaryID]*mapping{}
	for _, cost := range costs {
		f := cost.Function
		if f.Module == nil {
			continue
		}
		m := byBinary[calltree.Binary(f.Module)]
		if m == nil {
			m = newMapping(f)
			byBinary[calltree.Binary(f.Module)], mappings = m, append(mappings, m)
		}
		m.start, m.limit = min(m.start, f.Addr), max(m.limit, f.Addr+1)
	}
	// pprof takes the first for the program.
	slices.SortStableFunc(mappings, func(a, b *mapping) int { return cmp.Compare(a.kind(), b.kind()) })
	ids := map[calltree.BinaryID]uint64{}
	for i, m := range mappings {
		binary := calltree.Binary(m.module)
		ids[binary] = uint64(i + 1)
		p.add(profileMapping, wire.Message{}.Uint(anyID, uint64(i+1)).Uint(mappingStart, m.start).Uint(mappingLimit, m.limit).
			Uint(mappingOffset, m.offset).Uint(mappingFile, p.intern(m.module.Path)).
			Uint(mappingBuildID, p.intern(hex.EncodeToString([]byte(binary.BuildID)))).Uint(mappingHasFunctions, 1))
	}
	return ids
}

func newMapping(f *calls.Function) *mapping {
	if file := f.Module.Opened(); file != nil {
		if i := slices.IndexFunc(file.Segments, func(s image.Segment) bool { return s.Exec }); i >= 0 {
			s := file.Segments[i]
			return &mapping{f.Module, s.Addr, s.Addr + s.Size, s.Offset}
		}
	}
	return &mapping{module: f.Module, start: f.Addr, limit: f.Addr}
}

// kind orders programs before libraries, and those before what is no file.
func (m *mapping) kind() int {
	switch name := strings.ToLower(m.module.Name()); {
	case strings.HasPrefix(name, "["):
		return 2
	case strings.HasSuffix(name, ".so") || strings.Contains(name, ".so.") || strings.HasSuffix(name, ".dll"):
		return 1
	}
	return 0
}

func (p *pprofWriter) addSamples(tree *calls.Tree, measures []measure, ids map[*calls.Function]uint64) {
	var (
		stack                     []uint64
		locations, values, sample wire.Message
	)
	tree.Walk(func(chain []*calls.Node) bool {
		node := chain[len(chain)-1]
		stack = append(stack[:len(chain)-1], ids[node.Function])
		if node.Self == 0 && node.Calls == 0 && node.SelfTime == 0 {
			return true
		}
		locations, values = locations[:0], values[:0]
		for _, id := range slices.Backward(stack) {
			locations = locations.Packed(id)
		}
		for _, m := range measures {
			values = values.Packed(m.of(node))
		}
		sample = sample[:0].Nested(sampleLocations, locations).Nested(sampleValues, values)
		p.add(profileSample, sample)
		return p.err == nil
	})
}
