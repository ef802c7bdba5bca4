package packet

import (
	"fmt"
	"strconv"
)

// String returns the packet's kind and fields, such as "tnt_8 TTN".
func (p Packet) String() string {
	fields := p.AppendFields(nil)
	if len(fields) == 0 {
		return p.Kind.String()
	}
	return p.Kind.String() + " " + string(fields)
}

// AppendFields appends the packet's fields as text, without its kind.
func (p Packet) AppendFields(dst []byte) []byte {
	start := len(dst)
	dst = p.appendValues(dst)
	for _, flag := range [...]struct {
		bit  Flags
		name string
	}{{HasIP, "ip"}, {NonRoot, "non-root"}, {Multiple, "multiple"}, {Corrupt, "corrupt"}} {
		if p.Flags&flag.bit == 0 {
			continue
		}
		if len(dst) > start {
			dst = append(dst, ' ')
		}
		dst = append(dst, flag.name...)
	}
	return dst
}

var compressionNames = [8]string{
	Suppressed: "suppressed", Update16: "update16", Update32: "update32",
	Extend48: "extend48", Update48: "update48", Full: "full",
}

func appendHex(dst []byte, v uint64) []byte {
	return strconv.AppendUint(append(dst, "0x"...), v, 16)
}

func (p Packet) appendValues(dst []byte) []byte {
	v := p.Payload
	switch p.Kind {
	case TNT8, TNT64:
		for i := int(p.Count) - 1; i >= 0; i-- {
			dst = append(dst, "NT"[v>>i&1])
		}
	case TIP, TIPPGE, TIPPGD, FUP:
		dst = append(dst, compressionNames[p.Compression&7]...)
		if p.Compression != Suppressed {
			dst = appendHex(append(dst, '='), v)
		}
	case Mode:
		return p.appendMode(dst)
	case PIP, VMCS, TSC, MTC, MNT:
		return appendHex(dst, v)
	case CBR, CYC:
		return strconv.AppendUint(dst, v, 10)
	case TMA:
		return fmt.Appendf(dst, "ctc=%#x fc=%#x", v, p.Count)
	case MWait:
		return fmt.Appendf(dst, "hints=%#x extensions=%#x", uint32(v), v>>32)
	case PWRE:
		dst = fmt.Appendf(dst, "state=%d substate=%d", v>>12&15, v>>8&15)
		// perf takes bit 7 for the hardware flag and libipt bit 3; each
		// treats the other as reserved.
		if v&0x88 != 0 {
			dst = append(dst, " hardware"...)
		}
	case PWRX:
		return fmt.Appendf(dst, "last=%d deepest=%d wake=%#x", v>>4&15, v&15, v>>8&15)
	case PTW:
		return fmt.Appendf(dst, "%#x bytes=%d", v, p.Count)
	case BBP:
		return fmt.Appendf(dst, "type=%#x bytes=%d", p.Type, p.Count)
	case BIP:
		return fmt.Appendf(dst, "id=%#x value=%#x", p.Type, v)
	case CFE:
		return fmt.Appendf(dst, "type=%#x vector=%d", p.Type, v)
	case EVD:
		return fmt.Appendf(dst, "type=%#x value=%#x", p.Type, v)
	case TRIG:
		dst = fmt.Appendf(dst, "triggers=%#x", v)
		if p.Flags&HasCount != 0 {
			dst = fmt.Appendf(dst, " instructions=%d", p.Count)
		}
	}
	return dst
}

func (p Packet) appendMode(dst []byte) []byte {
	if p.Type == LeafTSX {
		return append(dst, [4]string{"tsx outside", "tsx inside", "tsx abort", "tsx inside abort"}[p.Payload&3]...)
	}
	dst = append(dst, [4]string{"exec 16-bit", "exec 64-bit", "exec 32-bit", "exec reserved"}[p.Payload&3]...)
	if p.Payload&ExecInterrupts != 0 {
		dst = append(dst, " interrupts"...)
	}
	return dst
}
