package branchenc

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/pt/packet"
	"github.com/backtrail/backtrail/x86"
)

const (
	nop      = "\x90"
	jz       = "\x74\x10"
	call     = "\xe8\x00\x01\x00\x00"
	callNext = "\xe8\x00\x00\x00\x00"
	jmpRAX   = "\xff\xe0"
	ret      = "\xc3"
	farRet   = "\xcb"
	syscall  = "\x0f\x05"
)

type trace struct {
	Encoder
	t      *testing.T
	lastIP uint64
}

func start(t *testing.T) *trace {
	e := &trace{t: t}
	e.Enable(0x1000, x86.Mode64, 7)
	e.expect("psb, tsc 7, mode 64, psbend, tsc 7, pge 1000")
	return e
}

func (e *trace) run(code string, ip, next uint64) { e.runInto(x86.Mode64, code, ip, next) }

func (e *trace) runInto(mode x86.Mode, code string, ip, next uint64) {
	var inst x86.Inst
	if err := x86.Decode([]byte(code), x86.Mode64, &inst); err != nil {
		e.t.Fatal(err)
	}
	e.Execute(&inst, ip, next, mode)
}

// packets describes the new packets, with a run of TNT packets as one.
func (e *trace) packets() []string {
	names := map[packet.Kind]string{
		packet.PSB: "psb", packet.PSBEnd: "psbend", packet.TSC: "tsc", packet.Mode: "mode",
		packet.TIP: "tip", packet.TIPPGE: "pge", packet.TIPPGD: "pgd", packet.FUP: "fup",
	}
	var list []string
	var decoder packet.Decoder
	var p, previous packet.Packet
	for data := e.Take(); len(data) > 0; data, previous = data[p.Size:], p {
		if err := decoder.Decode(data, &p); err != nil {
			e.t.Fatal(err)
		}
		text := names[p.Kind]
		switch {
		case p.Kind == packet.PSB:
			e.lastIP = 0
		case p.Kind == packet.TSC:
			text += fmt.Sprint(" ", p.Payload)
		case p.Kind == packet.Mode:
			text += fmt.Sprint(" ", p.ExecBits())
		case p.Kind == packet.TNT8:
			if text = fmt.Sprintf("%0*b", p.Count, p.Payload); previous.Kind == packet.TNT8 {
				list[len(list)-1] += text
				continue
			}
		case p.Kind.CarriesIP() && p.Compression != packet.Suppressed:
			e.lastIP, _ = p.IP(e.lastIP)
			text += fmt.Sprintf(" %x", e.lastIP)
		}
		list = append(list, text)
	}
	return list
}

func (e *trace) expect(want string) {
	e.t.Helper()
	if got := strings.Join(e.packets(), ", "); got != want {
		e.t.Errorf("packets: %s\nwant:    %s", got, want)
	}
}

func TestBranchesAndKernelEntries(t *testing.T) {
	e := start(t)
	e.run(nop, 0x1000, 0x1001)
	e.run(jz, 0x1001, 0x1003)
	e.run(jz, 0x1003, 0x1015)
	e.run(jmpRAX, 0x1015, 0x7fff00002000)
	e.run(syscall, 0x7fff00002000, 0)
	e.Interrupt(0x7fff00002002) // tracing is off already
	e.Enable(0x3000, x86.Mode32, 9)
	e.runInto(x86.Mode64, farRet, 0x3000, 0x4000)
	e.Interrupt(0x4000)
	e.expect("01, tip 7fff00002000, pgd, tsc 9, mode 32, pge 3000, mode 64, tip 4000, fup 4000, pgd")
}

func TestReturnCompression(t *testing.T) {
	e := start(t)
	e.run(call, 0x1000, 0x1105)
	e.run(callNext, 0x1105, 0x110a)
	e.run(ret, 0x110a, 0x1005)
	e.run(jmpRAX, 0x1005, 0x1000)
	e.expect("1, tip 1000")

	e.run(call, 0x1000, 0x1105)
	e.run(ret, 0x1105, 0x2000)
	e.run(ret, 0x2000, 0x1005)
	e.expect("tip 2000, tip 1005")

	e.run(call, 0x1005, 0x110a)
	e.Sync(0x110a, 8)
	e.run(ret, 0x110a, 0x100a)
	e.expect("psb, tsc 8, mode 64, fup 110a, psbend, tip 100a")

	for range maxReturns + 1 {
		e.run(call, 0x1000, 0x1105)
	}
	for range maxReturns + 1 {
		e.run(ret, 0x1105, 0x1005)
	}
	e.expect(strings.Repeat("1", maxReturns) + ", tip 1005")
}

func TestSyncPeriod(t *testing.T) {
	e := start(t)
	for !e.SyncDue() {
		e.run(jz, 0x1000, 0x1002)
	}
	if e.Len() < syncPeriod-64 || e.Len() > syncPeriod {
		t.Errorf("a PSB is due after %d bytes", e.Len())
	}
	e.run(syscall, 0x1002, 0)
	e.Enable(0x1004, x86.Mode64, 1<<56+9)
	if got, want := e.packets()[1:], []string{"pgd", "psb", "tsc 9", "mode 64", "psbend", "tsc 9", "pge 1004"}; !slices.Equal(got, want) {
		t.Errorf("packets %q, want %q", got, want)
	}
}
