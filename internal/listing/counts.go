package listing

import (
	"errors"
	"maps"
	"slices"

	"github.com/backtrail/backtrail/internal/tally"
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
	totals, summary, err := p.count()
	if err != nil {
		return nil, err
	}
	gaps, errors := summary.Count()
	p.table([]count{
		{"instructions", totals.Instructions}, {"conditionals", totals.Conditionals}, {"calls", totals.Calls},
		{"returns", totals.Returns}, {"errors", errors}, {"gaps", gaps}, {"bytes", summary.Bytes},
	})
	return summary, nil
}

func (p *printer) count() (totals pt.Totals, summary *trace.Summary, err error) {
	if p.Filter.IsZero() {
		summary, err = p.trace.Read(pt.Counts, nil)
		return summary.Totals, summary, err
	}
	summary, err = p.readShown(func(*trace.Stretch) {}, func(_ pt.BlockID, b *pt.Block, first, end int) {
		var part pt.Totals
		if end == int(b.Count) {
			part = tally.Block(b)
		}
		part.Instructions = uint64(end - first)
		totals.Add(part)
	}, func(*pt.Event) {})
	return totals, summary, err
}

func listPacketCounts(p *printer) (*trace.Summary, error) {
	type bufferCounts struct {
		*trace.Buffer
		kinds [256]uint64 // by packet.Kind
		bytes uint64
	}
	var all []*bufferCounts
	var current *bufferCounts
	summary, err := p.trace.Packets(func(b *trace.Buffer) {
		current = &bufferCounts{Buffer: b}
		all = append(all, current)
	}, func(at *pt.Located) error {
		if at.Gap == 0 {
			current.kinds[at.Kind]++
			current.bytes += uint64(at.Size)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, buffer := range all {
		if len(p.trace.Selection().Windows) == 0 {
			buffer.bytes = buffer.Size()
		}
		counts := []count{{"bytes", buffer.bytes}}
		for kind, n := range buffer.kinds {
			if n > 0 {
				counts = append(counts, count{packet.Kind(kind).String(), n})
			}
		}
		p.enterBuffer(buffer.Buffer)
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
