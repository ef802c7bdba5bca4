package packet

import (
	"encoding/binary"
	"fmt"
)

// Append appends the encoding of p to dst. It fails, leaving dst as it was,
// if the packet's kind can't hold one of its fields.
func Append(dst []byte, p Packet) ([]byte, error) {
	out := p.encode(dst)
	// Decoding is the one definition of what each field can hold.
	var d Decoder
	if p.Kind == BIP && (p.Count == 4 || p.Count == 8) {
		d.itemBytes = uint8(p.Count)
	}
	var back Packet
	err := d.Decode(out[len(dst):], &back)
	p.Size = back.Size
	if err != nil || back != p {
		return dst, fmt.Errorf("a %s packet can't hold %#v", p.Kind, p)
	}
	return out, nil
}

func appendLow(dst []byte, v uint64, n int) []byte {
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], v)
	return append(dst, word[:min(max(n, 0), 8)]...)
}

// bit returns wire if p has flag.
func (p *Packet) bit(flag Flags, wire byte) byte {
	if p.Flags&flag != 0 {
		return wire
	}
	return 0
}

var ipOpcodes = [...]byte{TIP: opTIP, TIPPGE: opTIPPGE, TIPPGD: opTIPPGD, FUP: opFUP}

func (p *Packet) encode(dst []byte) []byte {
	v, ipBit := p.Payload, p.bit(HasIP, extIPBit)
	switch p.Kind {
	case Pad:
		return append(dst, opPad)
	case PSB:
		return appendLow(appendLow(dst, psbWord, 8), psbWord, 8)
	case PSBEnd:
		return append(dst, opExt, extPSBEnd)
	case TNT8:
		return append(dst, byte(1<<p.Count|v)<<1)
	case TNT64:
		return appendLow(append(dst, opExt, extTNT64), 1<<p.Count|v, 6)
	case TIP, TIPPGE, TIPPGD, FUP:
		return appendLow(append(dst, byte(p.Compression)<<5|ipOpcodes[p.Kind]), v, int(ipBytes[p.Compression&7]))
	case Mode:
		return append(dst, opMode, p.Type<<5|byte(v))
	case PIP:
		return appendLow(append(dst, opExt, extPIP), v>>5<<1|uint64(p.bit(NonRoot, 1)), 6)
	case VMCS:
		return appendLow(append(dst, opExt, extVMCS), v>>12, 5)
	case CBR:
		return append(dst, opExt, extCBR, byte(v), 0)
	case TSC:
		return appendLow(append(dst, opTSC), v, 7)
	case TMA:
		return appendLow(append(dst, opExt, extTMA), v|uint64(p.Count)<<24, 5)
	case MTC:
		return append(dst, opMTC, byte(v))
	case CYC:
		return appendCYC(dst, v)
	case OVF:
		return append(dst, opExt, extOVF)
	case Stop:
		return append(dst, opExt, extStop)
	case MNT:
		return appendLow(append(dst, opExt, extMNT, mntThirdByte), v, 8)
	case ExStop:
		return append(dst, opExt, extExStop|ipBit)
	case MWait:
		return appendLow(append(dst, opExt, extMWait), v, 8)
	case PWRE:
		return appendLow(append(dst, opExt, extPWRE), v, 2)
	case PWRX:
		return appendLow(append(dst, opExt, extPWRX), v, 5)
	case PTW:
		if p.Count == 8 {
			return appendLow(append(dst, opExt, extPTW8|ipBit), v, 8)
		}
		return appendLow(append(dst, opExt, extPTW4|ipBit), v, 4)
	case BBP:
		return append(dst, opExt, extBBP, p.Type|byte(p.Count&4)<<5)
	case BIP:
		return appendLow(append(dst, p.Type<<3|4), v, int(p.Count))
	case BEP:
		return append(dst, opExt, extBEP|ipBit)
	case CFE:
		return append(dst, opExt, extCFE, p.Type|ipBit, byte(v))
	case EVD:
		return appendLow(append(dst, opExt, extEVD, p.Type), v, 8)
	case TRIG:
		dst = append(dst, opTRIG, ipBit|p.bit(HasCount, 0x40)|p.bit(Multiple, 0x20), byte(v))
		if p.Flags&HasCount != 0 {
			dst = appendLow(dst, uint64(p.Count), 2)
		}
	}
	return dst
}

func appendCYC(dst []byte, cycles uint64) []byte {
	dst = append(dst, byte(cycles)<<3|3)
	more := byte(4)
	for cycles >>= 5; cycles != 0; cycles >>= 7 {
		dst[len(dst)-1] |= more
		dst, more = append(dst, byte(cycles)<<1), 1
	}
	return dst
}
