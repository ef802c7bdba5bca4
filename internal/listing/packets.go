package listing

import (
	"fmt"

	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/pt/packet"
	"github.com/backtrail/backtrail/trace"
)

// enterBuffer names a buffer in the lines that follow.
func (p *printer) enterBuffer(b *trace.Buffer) {
	switch p.tid = nil; {
	case b.CPU >= 0:
		p.tid = fmt.Appendf(nil, `"cpu":%d,`, b.CPU)
	case b.TID >= 0:
		p.tid = fmt.Appendf(nil, `"tid":%d,`, b.TID)
	}
	if !p.JSON && p.tid != nil {
		p.printf("%s\n", b)
	}
}

func listPackets(p *printer) (*trace.Summary, error) {
	var fields []byte
	return p.trace.Packets(p.enterBuffer, func(at *pt.Located) error {
		if at.Gap != 0 {
			p.gap(0, at.Gap, at.Offset, 0)
			return p.err
		}
		fields = at.AppendFields(fields[:0])
		hasAddr := at.Kind.CarriesIP() && at.Compression != packet.Suppressed
		p.begin(0)
		switch {
		case p.JSON && hasAddr:
			p.printf(`"kind":"%s","offset":%d,"size":%d,"fields":"%s","addr":"%#x"}`+"\n", at.Kind, at.Offset, at.Size, fields, at.Addr)
		case p.JSON:
			p.printf(`"kind":"%s","offset":%d,"size":%d,"fields":"%s"}`+"\n", at.Kind, at.Offset, at.Size, fields)
		case hasAddr:
			p.printf("%08x  %-7s  %-26s  %x\n", at.Offset, at.Kind, fields, at.Addr)
		case len(fields) > 0:
			p.printf("%08x  %-7s  %s\n", at.Offset, at.Kind, fields)
		default:
			p.printf("%08x  %s\n", at.Offset, at.Kind)
		}
		return p.err
	})
}
