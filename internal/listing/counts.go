package listing

import (
	"errors"
	"maps"
	"slices"

	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/pt/packet"
	"github.com/backtrail/backtrail/trace"
)

type count struct {
	name  string
	value uint64
}

// table prints counts in a column, or as one JSON object.
func (p *printer) table(counts []count) {
	p.begin(0)
	for i, c := range counts {
		switch {
		case !p.JSON:
			p.printf("%-16s %18s\n", c.name, text.Count(c.value))
		case i < len(counts)-1:
			p.printf(`"%s":%d,`, c.name, c.value)
		default:
			p.printf(`"%s":%d}`+"\n", c.name, c.value)
		}
	}
}

func listStats(p *printer) (*trace.Summary, error) {
	summary, err := p.trace.Read(pt.Counts, nil)
	if err != nil {
		return nil, err
	}
	totals := summary.Totals
	gaps, errors := summary.Count()
	p.table([]count{
		{"instructions", totals.Instructions}, {"conditionals", totals.Conditionals}, {"calls", totals.Calls},
		{"returns", totals.Returns}, {"errors", errors}, {"gaps", gaps}, {"bytes", p.trace.Size()},
	})
	return summary, nil
}

func listPacketCounts(p *printer) (*trace.Summary, error) {
	tallies := map[*trace.Buffer]*[packet.NumKinds]uint64{}
	var tally *[packet.NumKinds]uint64
	summary, err := p.trace.Packets(func(b *trace.Buffer) {
		tally = new([packet.NumKinds]uint64)
		tallies[b] = tally
	}, func(at *pt.Located) error {
		if at.Gap == 0 {
			tally[at.Kind]++
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, buffer := range p.trace.Buffers {
		counts := []count{{"bytes", buffer.Size()}}
		for kind, n := range tallies[buffer] {
			if n > 0 {
				counts = append(counts, count{packet.Kind(kind).String(), n})
			}
		}
		p.enterBuffer(buffer)
		p.table(counts)
	}
	return summary, nil
}

func listRecordCounts(p *printer) (*trace.Summary, error) {
	if p.trace.IsRaw() {
		return nil, errors.New("a raw trace has no records; try --show packet-counts")
	}
	counts := []count{{name: "TOTAL"}}
	for _, kind := range slices.Sorted(maps.Keys(p.trace.Records)) {
		counts = append(counts, count{kind.String(), p.trace.Records[kind]})
		counts[0].value += p.trace.Records[kind]
	}
	p.table(counts)
	return &trace.Summary{}, nil
}
