//go:build linux && amd64

package bench

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/perfwrite"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/pt/packet"
	"github.com/backtrail/backtrail/trace"
)

// hardwareLike writes a thread's flow as a processor would with all options on:
// full TNT bytes, compressed addresses and returns, an MTC every 1024 cycles,
// and a CYC before every packet about the flow.
type hardwareLike struct {
	out      []byte
	cyc      bool
	on       bool
	last     *pt.Block // its branch is yet to be written
	tsc      uint64    // for a PSB before the next block, or 0
	lastIP   uint64
	outcomes packet.Packet
	returns  []uint64

	cycles, sent uint64
}

// hardwareClock is the flags that describe its clock.
var hardwareClock = []string{"--tsc-ratio", "128/1", "--mtc-freq", "3"}

const mtcCycles = 128 << 3

func (h *hardwareLike) add(p packet.Packet) { h.out, _ = packet.Append(h.out, p) }

func (h *hardwareLike) emit(p packet.Packet) {
	if h.cycles/mtcCycles != h.sent/mtcCycles {
		h.add(packet.Packet{Kind: packet.MTC, Payload: h.cycles / mtcCycles % 256})
	}
	if h.cyc && h.cycles != h.sent {
		h.add(packet.Packet{Kind: packet.CYC, Payload: h.cycles - h.sent})
	}
	h.sent = h.cycles
	h.add(p)
}

func (h *hardwareLike) flush() {
	if h.outcomes.Kind = packet.TNT8; h.outcomes.Count > 0 {
		h.emit(h.outcomes)
	}
	h.outcomes = packet.Packet{}
}

func (h *hardwareLike) outcome(taken bool) {
	if h.outcomes.Payload <<= 1; taken {
		h.outcomes.Payload++
	}
	if h.outcomes.Count++; h.outcomes.Count == packet.MaxTNT8 {
		h.flush()
	}
}

func (h *hardwareLike) ip(kind packet.Kind, ip uint64) {
	h.flush()
	h.emit(packet.NewIP(kind, ip, h.lastIP))
	h.lastIP = ip
}

func (h *hardwareLike) psb(ip, tsc uint64) {
	h.flush()
	h.lastIP, h.returns, h.sent = 0, h.returns[:0], h.cycles
	h.add(packet.Packet{Kind: packet.PSB})
	h.add(packet.Packet{Kind: packet.TSC, Payload: tsc})
	h.add(packet.Packet{Kind: packet.TMA, Payload: h.cycles / 128 % (1 << 16)})
	if h.add(packet.Packet{Kind: packet.Mode, Payload: packet.Exec64}); h.on {
		h.ip(packet.FUP, ip)
	}
	h.add(packet.Packet{Kind: packet.PSBEnd})
}

// arrive writes the last block's branch, which has led to ip.
func (h *hardwareLike) arrive(ip uint64) {
	b, n := h.last, len(h.returns)
	if h.last = nil; b == nil {
		return
	}
	switch {
	case b.Calls():
		h.returns = append(h.returns[max(n-63, 0):], b.End())
	case b.Exit == pt.ExitReturn && n > 0 && h.returns[n-1] == ip:
		h.returns = h.returns[:n-1]
		h.outcome(true)
		return
	case b.Exit == pt.ExitReturn:
		h.returns = h.returns[:0]
	}
	if b.Exit == pt.ExitConditional {
		h.outcome(ip != b.End())
	} else if b.Exit > pt.ExitConditional {
		h.ip(packet.TIP, ip)
	}
}

func (h *hardwareLike) block(b *pt.Block) {
	if h.arrive(b.Addr); h.tsc != 0 {
		h.psb(b.Addr, h.tsc)
	}
	// The jitter keeps timing packets from repeating.
	h.last, h.tsc, h.cycles = b, 0, h.cycles+uint64(b.Count)/2+h.cycles*0x9e3779b97f4a7c15>>62
}

func (h *hardwareLike) event(e *pt.Event) {
	switch {
	case e.Kind == pt.Tick && h.on:
		h.tsc = e.TSC
	case e.Kind == pt.Enable:
		h.psb(0, e.TSC)
		h.ip(packet.TIPPGE, e.IP)
		h.on = true
	case e.Kind == pt.Interrupt, e.Kind == pt.Gap && e.IP != 0:
		h.arrive(e.IP)
		h.ip(packet.FUP, e.IP)
	}
	if h.on && (e.Kind == pt.Disable || e.Kind == pt.Gap) {
		h.flush()
		h.emit(packet.Packet{Kind: packet.TIPPGD})
		h.on, h.last, h.tsc = false, nil, 0
	}
}

// recording is a file, and the same as libipt needs it.
type recording struct {
	path   string
	traces []string // each thread's packets
	code   []string // pairs of a file and its address
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// reencode returns a recording as it is, and as hardware would have written it without CYC packets and with them.
func reencode(b *testing.B, path string) (forms [3]recording) {
	t := must(trace.Open(path, trace.Options{}))
	defer t.Close()
	threads, mappings := map[int32]*[2]hardwareLike{}, map[*image.Mapping]bool{}
	must(t.Read(pt.Timed, func(s *trace.Stretch) error {
		if threads[s.Buffer.TID] == nil {
			threads[s.Buffer.TID] = &[2]hardwareLike{{}, {cyc: true}}
		}
		both := threads[s.Buffer.TID]
		var mapping *image.Mapping
		for runs, event := range s.All() {
			for _, run := range runs {
				for _, id := range s.Graph.Path(run) {
					block := s.Graph.Block(id)
					if block.Mapping != mapping {
						mapping, mappings[block.Mapping] = block.Mapping, true
					}
					both[0].block(block)
					both[1].block(block)
				}
			}
			if event != nil {
				both[0].event(event)
				both[1].event(event)
			}
		}
		return nil
	}))
	dir := b.TempDir()
	save := func(data []byte) string {
		file := must(os.CreateTemp(dir, ""))
		must(file.Write(data))
		return must(file.Name(), file.Close())
	}
	var code []string
	for m := range mappings {
		code = append(code, save(must(m.Code())), fmt.Sprintf("%x", m.Start))
	}
	for i := range forms {
		forms[i] = recording{path: filepath.Join(dir, fmt.Sprint(i, ".data")), code: code}
		for _, packets := range rewrite(path, forms[i].path, func(tid int32, original []byte) []byte {
			if i == 0 {
				return original
			}
			return threads[tid][i-1].out
		}) {
			forms[i].traces = append(forms[i].traces, save(packets))
		}
	}
	return forms
}

// rewrite copies a recording with other packets for each thread, and returns those.
func rewrite(from, to string, replace func(tid int32, packets []byte) []byte) map[int32][]byte {
	in, out := must(os.Open(from)), must(os.Create(to))
	defer in.Close()
	defer out.Close()
	reader := must(perfdata.NewReader(in, must(in.Stat()).Size()))
	var writer *perfwrite.Writer
	traces, firsts := map[int32][]byte{}, map[int32]*perfdata.Auxtrace{}
	for {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		switch r := must(record, err).(type) {
		case *perfdata.AuxtraceInfo:
			writer = must(perfwrite.NewWriter(out, "soft", r.IntelPT.Clock))
		case *perfdata.Auxtrace:
			if firsts[r.TID] == nil {
				firsts[r.TID] = r
			}
			if !r.Cut {
				traces[r.TID] = append(traces[r.TID], must(io.ReadAll(io.NewSectionReader(in, r.DataOffset, r.DataSize)))...)
			}
		case *perfdata.Mmap, *perfdata.Comm, *perfdata.Fork, *perfdata.Exit, *perfdata.ItraceStart, *perfdata.Code, *perfdata.Binary, *perfdata.Text, *perfdata.Symbols:
			must(0, writer.Write(r))
		}
	}
	for tid, packets := range traces {
		traces[tid] = replace(tid, packets)
		must(0, writer.WriteTrace(firsts[tid].Index, tid, firsts[tid].Reference, traces[tid]))
	}
	must(0, writer.Finish(perfdata.Features{}))
	return traces
}
