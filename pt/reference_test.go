package pt

import (
	"runtime"
	"slices"
	"testing"

	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/pt/packet"
	"github.com/backtrail/backtrail/x86"
)

// reference decodes a sound trace in the plainest way: an instruction at a time, with no cache.
type reference struct {
	outcomes []bool
	targets  []target
	returns  []uint64
}

// target is a packet with an address, and the number of outcomes before it.
type target struct {
	kind  packet.Kind
	ip    uint64
	after int
}

func newReference(t *testing.T, trace []byte) *reference {
	var (
		r        reference
		packets  packet.Decoder
		p        packet.Packet
		lastIP   uint64
		inHeader bool
	)
	for ; len(trace) > 0; trace = trace[p.Size:] {
		if err := packets.Decode(trace, &p); err != nil {
			t.Fatal(err)
		}
		switch p.Kind {
		case packet.PSB:
			lastIP, inHeader = 0, true
		case packet.PSBEnd:
			inHeader = false
		case packet.TNT8, packet.TNT64:
			for i := int(p.Count) - 1; i >= 0; i-- {
				r.outcomes = append(r.outcomes, p.Payload>>i&1 != 0)
			}
		case packet.TIP, packet.TIPPGE, packet.TIPPGD, packet.FUP:
			if lastIP, _ = p.IP(lastIP); !inHeader || len(r.targets) == 0 {
				r.targets = append(r.targets, target{p.Kind, lastIP, len(r.outcomes)})
			}
		}
	}
	return &r
}

// jump takes the next address, past a pause of tracing. It reports false at the end.
func (r *reference) jump() (uint64, bool) {
	for len(r.targets) > 0 {
		next := r.targets[0]
		if r.targets = r.targets[1:]; next.kind != packet.TIPPGD {
			return next.ip, true
		}
	}
	return 0, false
}

func (r *reference) decode(t *testing.T, base uint64, code []byte) (addresses []uint64) {
	var inst x86.Inst
	used := 0 // outcomes
	for ip, ok := r.jump(); ok; {
		next := r.targets[0]
		if next.kind == packet.FUP && next.ip == ip && next.after == used {
			r.jump()
			ip, ok = r.jump()
			continue
		}
		if err := x86.Decode(code[ip-base:], x86.Mode64, &inst); err != nil {
			t.Fatal(err)
		}
		addresses = append(addresses, ip)
		after := ip + uint64(inst.Len)
		to, direct := inst.Target(ip)
		if inst.Op == x86.OpCall && to != after {
			r.returns = append(r.returns, after)
		}
		if n := len(r.returns) - 1; inst.Op == x86.OpRet && n >= 0 {
			to, r.returns = r.returns[n], r.returns[:n]
		}
		switch {
		case inst.Branch == x86.BranchNone:
			ip = after
		case inst.Branch == x86.BranchConditional, inst.Op == x86.OpRet && used < next.after:
			if ip = after; r.outcomes[used] {
				ip = to
			}
			used++
		case direct:
			ip = to
		default:
			ip, ok = r.jump()
		}
	}
	return addresses
}

func TestAgainstReference(t *testing.T) {
	var leaps, checking, hops, checkingHops int
	for seed := range uint64(12) {
		run := pttest.Habitual(seed, 300_000, []int{0, 0, 200}[seed%3])
		if seed%6 == 5 {
			run = pttest.Random(seed, 30_000)
		}
		d := NewDecoder(Config{Detail: Flow, Workers: 1})
		got := decode(t, d, streamOf(run.Trace, withCode(nil, run.Base, run.Code)))
		want := newReference(t, run.Trace).decode(t, run.Base, run.Code)
		if !slices.Equal(got.addresses, want) || !slices.Equal(want, run.Addresses) || len(got.gaps()) > 0 {
			t.Fatalf("seed %d: %d instructions and gaps %v; the reference has %d, and %d ran", seed, len(got.addresses), got.gaps(), len(want), len(run.Addresses))
		}
		for _, l := range d.idle[0].graph.leaps.all[1:] {
			if leaps++; l.returns.checked > 0 {
				checking++
			}
		}
		for _, h := range d.idle[0].graph.hops.all[1:] {
			if hops++; h.returns.checked > 0 {
				checkingHops++
			}
		}
	}
	if runtime.GOARCH == "amd64" && (hops < 50 || checkingHops == 0) {
		t.Errorf("only %d hops were made, of which %d depend on the return stack", hops, checkingHops)
	}
	if leaps < 50 || checking == 0 {
		t.Errorf("only %d leaps were made, of which %d depend on the return stack", leaps, checking)
	}
}

func TestCallsOutOfAFilter(t *testing.T) {
	for seed := range uint64(12) {
		run := pttest.Filtered(seed, 100_000, 0)
		// Every other graph is started afresh again and again.
		d := split(Flow, 1, chunkSize, []int{maxGraphSize, 100}[seed%2])
		got := decode(t, d, streamOf(run.Trace, withCode(nil, run.Base, run.Code)))
		if !slices.Equal(got.addresses, run.Addresses) || len(got.gaps()) > 0 {
			t.Fatalf("seed %d: %d instructions and gaps %v, want %d", seed, len(got.addresses), got.gaps(), len(run.Addresses))
		}
	}
}
