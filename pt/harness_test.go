package pt

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/image"
)

func withCode(space *image.Space, addr uint64, code []byte) *image.Space {
	return space.With(&image.Mapping{Start: addr, End: addr + uint64(len(code)), Bytes: code})
}

func streamOf(trace []byte, space *image.Space) Stream {
	return Stream{Data: bytes.NewReader(trace), Size: int64(len(trace)), Context: func(Moment) Context { return Context{Space: space} }}
}

// decoded is a flow with the batches taken away.
type decoded struct {
	addresses []uint64
	events    []Event // Index counts addresses
	totals    Totals
	bytes     int64
}

func decode(t testing.TB, d *Decoder, streams ...Stream) (out decoded) {
	t.Helper()
	r := d.NewReader(streams...)
	defer r.Close()
	for {
		b, err := r.Next()
		if errors.Is(err, io.EOF) {
			return out
		}
		if err != nil {
			t.Fatal(err)
		}
		out.totals.Add(b.Totals)
		out.bytes += b.Bytes
		for runs, event := range b.All() {
			for _, run := range runs {
				for _, id := range b.Graph.Path(run) {
					for addr := range b.Graph.Block(id).Instructions() {
						out.addresses = append(out.addresses, addr)
					}
				}
			}
			if event != nil && event.Kind != Switch {
				e := *event
				e.Index = uint32(len(out.addresses))
				out.events = append(out.events, e)
			}
		}
	}
}

// String lists addresses in hex, and events in brackets.
func (d decoded) String() string {
	var words []string
	done := 0
	flush := func(until int) {
		for ; done < until; done++ {
			words = append(words, fmt.Sprintf("%x", d.addresses[done]))
		}
	}
	for _, e := range d.events {
		flush(int(e.Index))
		switch e.Kind {
		case Gap:
			words = append(words, fmt.Sprintf("[%s %x]", e.Cause, e.Target))
		case Interrupt, Abort:
			words = append(words, fmt.Sprintf("[%s %x>%x]", e.Kind, e.IP, e.Target))
		case Note:
			words = append(words, fmt.Sprintf("[%s %x]", e.Packet.Kind, e.IP))
		case Tick:
			words = append(words, fmt.Sprintf("[tick %d]", e.TSC))
		default:
			words = append(words, fmt.Sprintf("[%s %x]", e.Kind, e.IP))
		}
	}
	flush(len(d.addresses))
	return strings.Join(words, " ")
}

func (d decoded) gaps() (gaps []Event) {
	for _, e := range d.events {
		if e.Kind == Gap {
			gaps = append(gaps, e)
		}
	}
	return gaps
}
