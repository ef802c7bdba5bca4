package packet

import (
	"encoding/binary"
	"errors"
	"math/bits"
)

// Decoding errors.
var (
	ErrTruncated = errors.New("packet is cut short")
	ErrOpcode    = errors.New("unknown packet opcode")
	ErrPayload   = errors.New("packet has a reserved value")
)

// Decoder decodes consecutive packets. It has state because inside a PEBS
// block the bytes of a BIP are those of a TNT elsewhere. The zero value is
// ready to use.
type Decoder struct {
	// SKD007 works around the erratum in which an OVF overwrites the second
	// byte of a CYC. The three bytes decode as one OVF.
	SKD007 bool
	// SKZ84 works around the erratum in which a guest's TMA has junk in it and
	// a byte too many. Where reserved bits show that, the TMA is marked Corrupt.
	SKZ84 bool

	itemBytes uint8 // of the open PEBS block, or 0
}

// InBlock reports whether a PEBS block is open.
func (d *Decoder) InBlock() bool { return d.itemBytes != 0 }

// keepsBlockOpen has a bit for each kind that may stand inside a PEBS block.
const keepsBlockOpen uint64 = 1<<Pad | 1<<TSC | 1<<TMA | 1<<MTC | 1<<CYC | 1<<CBR | 1<<FUP |
	1<<MNT | 1<<ExStop | 1<<PWRE | 1<<PWRX | 1<<BIP

// Decode decodes the packet at the start of data into p. The next one is
// p.Size bytes on.
func (d *Decoder) Decode(data []byte, p *Packet) error {
	*p = Packet{Size: 1}
	if len(data) == 0 {
		return ErrTruncated
	}
	var err error
	switch op := data[0]; {
	case op == opPad:
	case op == opExt:
		err = p.decodeExtended(data)
		if d.SKZ84 && p.Kind == TMA && errors.Is(err, ErrPayload) {
			err = p.read(TMA, data, 2, 6)
			p.Payload, p.Flags = 0, Corrupt
		}
	case op&7 == 4 && d.itemBytes != 0:
		p.Type, p.Count = op>>3, uint16(d.itemBytes)
		err = p.read(BIP, data, 1, int(d.itemBytes))
	case op&1 == 0:
		p.Kind, p.Payload = TNT8, uint64(op>>1)
		p.dropStopBit()
	case op&7 == 7 && d.SKD007 && len(data) > 2 && data[1] == opExt && data[2] == extOVF:
		p.Kind, p.Size = OVF, 3
	case op&3 == 3:
		err = p.decodeCYC(data)
	default:
		err = p.decodeShort(data)
	}
	switch {
	case err != nil:
	case p.Kind == BBP:
		d.itemBytes = uint8(p.Count)
	case keepsBlockOpen>>p.Kind&1 == 0:
		d.itemBytes = 0
	}
	return err
}

// read takes n little-endian payload bytes that follow an opcode.
func (p *Packet) read(kind Kind, data []byte, opcodeBytes, n int) error {
	p.Kind, p.Size = kind, uint8(opcodeBytes+n)
	switch {
	case len(data) >= opcodeBytes+8:
		p.Payload = binary.LittleEndian.Uint64(data[opcodeBytes:]) & lowBits(8*n)
	case len(data) >= opcodeBytes+n:
		var word [8]byte
		copy(word[:], data[opcodeBytes:opcodeBytes+n])
		p.Payload = binary.LittleEndian.Uint64(word[:])
	default:
		return ErrTruncated
	}
	return nil
}

func (p *Packet) dropStopBit() {
	p.Count = uint16(bits.Len64(p.Payload) - 1)
	p.Payload &^= 1 << p.Count
}

func (p *Packet) setFlag(flag Flags, on bool) {
	if on {
		p.Flags |= flag
	}
}

func (p *Packet) decodeCYC(data []byte) error {
	p.Kind, p.Payload = CYC, uint64(data[0]>>3)
	for more, shift := data[0]&4 != 0, 5; more; shift += 7 {
		if int(p.Size) == len(data) {
			return ErrTruncated
		}
		next := data[p.Size]
		p.Size++
		if shift >= 64 || shift+bits.Len8(next>>1) > 64 {
			return ErrPayload
		}
		p.Payload |= uint64(next>>1) << shift
		more = next&1 != 0
	}
	return nil
}

func (p *Packet) decodeShort(data []byte) error {
	op := data[0]
	switch op & 0x1f {
	case opTIP:
		return p.decodeIP(TIP, data)
	case opTIPPGE:
		return p.decodeIP(TIPPGE, data)
	case opTIPPGD:
		return p.decodeIP(TIPPGD, data)
	case opFUP:
		return p.decodeIP(FUP, data)
	}
	switch op {
	case opTSC:
		return p.read(TSC, data, 1, 7)
	case opMTC:
		return p.read(MTC, data, 1, 1)
	case opMode:
		err := p.read(Mode, data, 1, 1)
		p.Type, p.Payload = uint8(p.Payload>>5), p.Payload&0x1f
		if p.Type > LeafTSX {
			return ErrPayload
		}
		return err
	case opTRIG:
		return p.decodeTRIG(data)
	}
	return ErrOpcode
}

func (p *Packet) decodeIP(kind Kind, data []byte) error {
	p.Compression = Compression(data[0] >> 5)
	n := ipBytes[p.Compression]
	if n < 0 {
		return ErrPayload
	}
	return p.read(kind, data, 1, int(n))
}

func (p *Packet) decodeTRIG(data []byte) error {
	if len(data) < 2 {
		return ErrTruncated
	}
	p.setFlag(HasIP, data[1]&0x80 != 0)
	p.setFlag(HasCount, data[1]&0x40 != 0)
	p.setFlag(Multiple, data[1]&0x20 != 0)
	n := 1
	if p.Flags&HasCount != 0 {
		n += 2
	}
	err := p.read(TRIG, data, 2, n)
	p.Count, p.Payload = uint16(p.Payload>>8), p.Payload&0xff
	return err
}

// extended gives, by second opcode byte, a packet's kind and payload size.
var extended = [256]struct {
	kind  Kind
	bytes uint8
	flags Flags
}{
	extPSB: {kind: PSB}, extPSBEnd: {kind: PSBEnd}, extOVF: {kind: OVF}, extStop: {kind: Stop},
	extTNT64: {TNT64, 6, 0}, extPIP: {PIP, 6, 0}, extVMCS: {VMCS, 5, 0}, extCBR: {CBR, 2, 0},
	extTMA: {TMA, 5, 0}, extMNT: {MNT, 1, 0}, extMWait: {MWait, 8, 0}, extPWRE: {PWRE, 2, 0},
	extPWRX: {PWRX, 5, 0}, extBBP: {BBP, 1, 0}, extCFE: {CFE, 2, 0}, extEVD: {EVD, 1, 0},
	extExStop: {ExStop, 0, 0}, extExStop | extIPBit: {ExStop, 0, HasIP},
	extBEP: {BEP, 0, 0}, extBEP | extIPBit: {BEP, 0, HasIP},
	extPTW4: {PTW, 4, 0}, extPTW4 | extIPBit: {PTW, 4, HasIP},
	extPTW8: {PTW, 8, 0}, extPTW8 | extIPBit: {PTW, 8, HasIP},
}

func (p *Packet) decodeExtended(data []byte) error {
	if len(data) < 2 {
		return ErrTruncated
	}
	form := extended[data[1]]
	if form.kind == Pad {
		return ErrOpcode
	}
	p.Flags = form.flags
	if err := p.read(form.kind, data, 2, int(form.bytes)); err != nil {
		return err
	}
	raw := p.Payload
	switch p.Kind {
	case PSB:
		return p.decodePSB(data)
	case TNT64:
		if raw <= 1 {
			return ErrPayload
		}
		p.dropStopBit()
	case PIP:
		p.setFlag(NonRoot, raw&1 != 0)
		p.Payload = raw >> 1 << 5
	case VMCS:
		p.Payload = raw << 12
	case CBR:
		p.Payload = raw & 0xff
	case TMA:
		if raw>>16&0xff != 0 || raw>>33 != 0 {
			return ErrPayload
		}
		p.Payload, p.Count = raw&0xffff, uint16(raw>>24)
	case MNT:
		if raw != mntThirdByte {
			return ErrOpcode
		}
		return p.read(MNT, data, 3, 8)
	case PTW:
		p.Count = uint16(form.bytes)
	case BBP:
		p.Type, p.Count, p.Payload = uint8(raw&0x1f), 8>>(raw>>7), 0
	case CFE:
		p.setFlag(HasIP, raw&0x80 != 0)
		p.Type, p.Payload = uint8(raw&0x1f), raw>>8
	case EVD:
		p.Type = uint8(raw & 0x3f)
		return p.read(EVD, data, 3, 8)
	}
	return nil
}

func (p *Packet) decodePSB(data []byte) error {
	p.Size = PSBSize
	if len(data) < PSBSize {
		return ErrTruncated
	}
	if !isPSB(data) {
		return ErrPayload
	}
	return nil
}
