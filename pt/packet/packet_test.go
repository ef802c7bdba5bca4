package packet

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
)

func unhex(t testing.TB, s string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// The bytes are written out from the SDM's packet diagrams. They form one
// stream, since a BIP needs its BBP.
var everyPacket = [][2]string{
	{"00", "pad"},
	{strings.Repeat("0282", 8), "psb"},
	{"0223", "psbend"},
	{"04", "tnt_8 N"},
	{"1a", "tnt_8 TNT"},
	{"fe", "tnt_8 TTTTTT"},
	{"02a3 050100000000", "tnt_64 NNNNNTNT"},
	{"0d", "tip suppressed"},
	{"2d 3412", "tip update16=0x1234"},
	{"51 78563412", "tip_pge update32=0x12345678"},
	{"61 010000000080", "tip_pgd extend48=0x800000000001"},
	{"9d 010203040506", "fup update48=0x60504030201"},
	{"cd 0102030405060708", "tip full=0x807060504030201"},
	{"9900", "mode exec 16-bit"},
	{"9905", "mode exec 64-bit interrupts"},
	{"9902", "mode exec 32-bit"},
	{"9921", "mode tsx inside"},
	{"9922", "mode tsx abort"},
	{"0243 01ab00000000", "pip 0xab000 non-root"},
	{"02c8 3412000000", "vmcs 0x1234000"},
	{"0203 2400", "cbr 36"},
	{"19 01020304050607", "tsc 0x7060504030201"},
	{"0273 3412 00 2301", "tma ctc=0x1234 fc=0x123"},
	{"59 7f", "mtc 0x7f"},
	{"fb", "cyc 31"},
	{"0f 03 02", "cyc 4129"},
	{"ff ffffffffffffffff 0e", "cyc 18446744073709551615"},
	{"02f3", "ovf"},
	{"0283", "stop"},
	{"02c388 0100000000000080", "mnt 0x8000000000000001"},
	{"0262", "exstop"},
	{"02e2", "exstop ip"},
	{"02c2 20000000 01000000", "mwait hints=0x20 extensions=0x1"},
	{"0222 8051", "pwre state=5 substate=1 hardware"},
	{"0222 0851", "pwre state=5 substate=1 hardware"},
	{"02a2 2504000000", "pwrx last=2 deepest=5 wake=0x4"},
	{"0212 efbeadde", "ptw 0xdeadbeef bytes=4"},
	{"02b2 0100000000000001", "ptw 0x100000000000001 bytes=8 ip"},
	{"0263 01", "bbp type=0x1 bytes=8"},
	{"0c 0100000000000002", "bip id=0x1 value=0x200000000000001"},
	{"59 80", "mtc 0x80"},
	{"04 0700000000000000", "bip id=0x0 value=0x7"},
	{"0263 84", "bbp type=0x4 bytes=4"},
	{"14 01000002", "bip id=0x2 value=0x2000001"},
	{"02b3", "bep ip"},
	{"14", "tnt_8 NTN"},
	{"0233", "bep"},
	{"0213 810e", "cfe type=0x1 vector=14 ip"},
	{"0253 02 0010000000000000", "evd type=0x2 value=0x1000"},
	{"d9 00 05", "trig triggers=0x5"},
	{"d9 e0 01 0201", "trig triggers=0x1 instructions=258 ip multiple"},
}

func TestEveryPacket(t *testing.T) {
	var d Decoder
	seen := map[Kind]bool{}
	for _, c := range everyPacket {
		wire := unhex(t, c[0])
		var p Packet
		for n := range wire {
			if cut := d; !errors.Is(cut.Decode(wire[:n], &p), ErrTruncated) {
				t.Errorf("%s cut to %d bytes is not reported as truncated", c[1], n)
			}
		}
		// Bytes that follow must not leak into the payload.
		if err := d.Decode(append(bytes.Clone(wire), bytes.Repeat([]byte{0xff}, 8)...), &p); err != nil {
			t.Fatalf("%s: %v", c[1], err)
		}
		if p.String() != c[1] || int(p.Size) != len(wire) {
			t.Errorf("%s: got %q, %d bytes, want %q", c[0], p, p.Size, c[1])
		}
		if got, err := Append(nil, p); err != nil || !bytes.Equal(got, wire) {
			t.Errorf("%s: encoded as %x, %v", c[1], got, err)
		}
		seen[p.Kind] = true
	}
	if len(seen) != numKinds {
		t.Errorf("covered %d kinds of %d", len(seen), numKinds)
	}
}

func TestBadPackets(t *testing.T) {
	for wire, want := range map[string]error{
		"c9":                               ErrOpcode,
		"0204":                             ErrOpcode,
		"02c300":                           ErrOpcode,
		"0252 00000000":                    ErrOpcode,
		"ad 0000000000000000":              ErrPayload,
		"9940":                             ErrPayload,
		"02a3 010000000000":                ErrPayload,
		"0273 0000 01 0000":                ErrPayload,
		"0273 0000 00 0002":                ErrPayload,
		"07 010101010101010101 00":         ErrPayload,
		"ff ffffffffffffffff 10":           ErrPayload,
		strings.Repeat("0282", 7) + "0223": ErrPayload,
	} {
		if err := new(Decoder).Decode(unhex(t, wire), new(Packet)); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", wire, err, want)
		}
	}
}

func TestAppendRefusesWhatDoesNotFit(t *testing.T) {
	for _, p := range []Packet{
		{Kind: TNT8}, {Kind: TNT8, Count: 7}, {Kind: TNT8, Count: 1, Payload: 2}, {Kind: TNT64, Count: 48},
		{Kind: TIP, Compression: 5}, {Kind: TIP, Compression: Update16, Payload: 1 << 16},
		{Kind: TSC, Payload: 1 << 56}, {Kind: PIP, Payload: 1}, {Kind: PTW, Count: 2},
		{Kind: BIP, Count: 3}, {Kind: OVF, Flags: HasIP}, {Kind: numKinds},
	} {
		if got, err := Append([]byte{1}, p); err == nil || len(got) != 1 {
			t.Errorf("%#v: got %x, %v", p, got, err)
		}
	}
}

func TestIPCompression(t *testing.T) {
	for _, c := range []struct {
		ip, last uint64
		want     Compression
	}{
		{0x7f0000401234, 0x7f0000400000, Update16},
		{0x401000, 0, Update32},
		{0xffffffff81000000, 0x401000, Extend48},
		{0x401000, 0xffffffff81000000, Extend48},
		{0x00ab100000000000, 0x00ab000000000000, Update48},
		{0x00ab100000000000, 0, Full},
	} {
		p := NewIP(TIP, c.ip, c.last)
		if got, ok := p.IP(c.last); !ok || got != c.ip || p.Compression != c.want {
			t.Errorf("%#x after %#x: %v gives %#x", c.ip, c.last, p, got)
		}
	}
	if got, ok := (Packet{Kind: TIPPGD}).IP(7); ok || got != 7 {
		t.Errorf("suppressed address: got %#x, %v", got, ok)
	}
}

func TestIndexPSB(t *testing.T) {
	psb := unhex(t, strings.Repeat("0282", 8))
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		data := make([]byte, random.IntN(40))
		for i := range data {
			data[i] = []byte{0x02, 0x82, 0x02, 0x82, 0}[random.IntN(5)]
		}
		if bytes.Contains(data, psb) {
			continue
		}
		if got := IndexPSB(data); got != -1 {
			t.Fatalf("%x: found a PSB at %d", data, got)
		}
		want := len(data)
		data = append(append(data, psb...), 0x02, 0x23)[:want+PSBSize+random.IntN(3)]
		if got := IndexPSB(data); got != want {
			t.Fatalf("%x: got %d, want %d", data, got, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, c := range everyPacket {
		f.Add(unhex(f, c[0]))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var d Decoder
		var p Packet
		for d.Decode(data, &p) == nil {
			if _, err := Append(nil, p); err != nil || p.Size == 0 || int(p.Size) > len(data) {
				t.Fatalf("%x: %v of %d bytes: %v", data, p, p.Size, err)
			}
			data = data[p.Size:]
		}
	})
}
