package export

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/reach"
	"github.com/backtrail/backtrail/internal/regular"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/pt"
)

// reached reads the recordings, and returns what they ran together in the filter's modules.
func (j *Job) reached(branches bool) ([]*reach.Module, *calls.Matcher, error) {
	matcher, err := j.Filter.Matcher()
	if err != nil {
		return nil, nil, err
	}
	counts := reach.New(j.Filter, branches)
	for _, r := range j.Recordings {
		if r.Summary, err = counts.Add(r.Trace, nil); err != nil {
			return nil, nil, j.blame(r, err)
		}
	}
	modules := slices.DeleteFunc(counts.Modules(), func(m *reach.Module) bool { return !matcher.Module(m.Module) })
	if !reach.FollowsCalls(j.Filter) {
		for _, line := range matcher.Unmatched() {
			j.note("warning: %s", line)
		}
	}
	return modules, matcher, nil
}

// drcovBlock is an entry of the table of blocks, as it lies in the file.
type drcovBlock struct {
	Offset       uint32
	Size, Module uint16
}

// writeDrcov writes version 2 of DynamoRIO's format, with version 2 of its table
// of modules: Lighthouse reads no later file, and importers disagree about the offsets in the latest table.
func writeDrcov(w io.Writer, job *Job) error {
	ran, _, err := job.reached(false)
	if err != nil {
		return err
	}
	var modules []string
	var blocks []drcovBlock
	named := map[string]bool{}
	for _, m := range ran {
		own := job.drcovBlocks(m, uint16(len(modules)))
		if len(own) == 0 {
			continue
		}
		if len(modules) == math.MaxUint16 {
			return fmt.Errorf("the drcov format holds at most %d modules; choose some with --module", math.MaxUint16)
		}
		if named[m.Name()] {
			job.note("different files are called %s, and importers tell modules apart by name alone", m.Name())
		}
		named[m.Name()] = true
		modules, blocks = append(modules, drcovModule(m, len(modules))), append(blocks, own...)
	}
	out := bufio.NewWriter(w)
	fmt.Fprintf(out, "DRCOV VERSION: 2\nDRCOV FLAVOR: drcov\nModule Table: version 2, count %d\n", len(modules))
	fmt.Fprintf(out, "Columns: id, base, end, entry, path\n%sBB Table: %d bbs\n", strings.Join(modules, ""), len(blocks))
	if err := binary.Write(out, binary.LittleEndian, blocks); err != nil {
		return err
	}
	return out.Flush()
}

func drcovModule(m *reach.Module, id int) string {
	file, _ := m.File()
	ran := m.Instructions()
	end := ran[len(ran)-1].End()
	for _, segment := range file.Segments {
		end = max(end, segment.Addr+segment.Size)
	}
	// Importers split the line at every comma, and match the end of the path with the name of the open file.
	path := strings.ReplaceAll(text.Printable(regular.Undeleted(m.Path)), ",", "_")
	return fmt.Sprintf("%3d, 0x%016x, 0x%016x, 0x%016x, %s\n", id, m.Bias+file.Base(), m.Bias+end, m.Bias+max(file.Entry, file.Base()), path)
}

// drcovBlocks cuts what ran into basic blocks: after a branch, and where another
// way leads in, which shows as another count.
func (j *Job) drcovBlocks(m *reach.Module, id uint16) (blocks []drcovBlock) {
	if _, err := m.File(); err != nil {
		j.note("left out the code of %s: drcov can only name offsets in files", m.Name())
		return nil
	}
	var last reach.Instruction
	base := m.Base()
	for _, in := range m.Instructions() {
		if in.Addr-base > math.MaxUint32 {
			j.note("left out the code of %s beyond 4 GiB, where drcov's offsets end", m.Name())
			break
		}
		// Ghidra's importers read the size as signed.
		if len(blocks) == 0 || in.Addr != last.End() || in.Count != last.Count || last.Exit != pt.ExitNone ||
			int(blocks[len(blocks)-1].Size)+len(in.Bytes) > math.MaxInt16 {
			blocks = append(blocks, drcovBlock{Offset: uint32(in.Addr - base), Module: id})
		}
		blocks[len(blocks)-1].Size += uint16(len(in.Bytes))
		last = in
	}
	return blocks
}
