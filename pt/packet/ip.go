package packet

// Compression says how an IP packet shortens its address, relative to the
// last one sent. That last address is zero after a PSB.
type Compression uint8

// The compressions, with their wire values.
const (
	Suppressed Compression = 0 // no address
	Update16   Compression = 1
	Update32   Compression = 2
	Extend48   Compression = 3 // sign-extended
	Update48   Compression = 4
	Full       Compression = 6
)

// ipBytes is each compression's payload size, or -1 where it is reserved.
var ipBytes = [8]int8{0, 2, 4, 6, 6, -1, 8, -1}

// IP returns an IP packet's whole address, given the last one. It reports
// false, and returns last, if the address is suppressed.
func (p Packet) IP(last uint64) (uint64, bool) {
	switch p.Compression {
	case Update16:
		return last&^(1<<16-1) | p.Payload, true
	case Update32:
		return last&^(1<<32-1) | p.Payload, true
	case Extend48:
		return extend48(p.Payload), true
	case Update48:
		return last&^(1<<48-1) | p.Payload, true
	case Full:
		return p.Payload, true
	}
	return last, false
}

// NewIP returns the shortest packet of kind that gives ip after last.
func NewIP(kind Kind, ip, last uint64) Packet {
	var c Compression
	switch changed := ip ^ last; {
	case changed>>16 == 0:
		c = Update16
	case changed>>32 == 0:
		c = Update32
	case extend48(ip) == ip:
		c = Extend48
	case changed>>48 == 0:
		c = Update48
	default:
		c = Full
	}
	return Packet{Kind: kind, Compression: c, Payload: ip & lowBits(8*int(ipBytes[c]))}
}

func extend48(v uint64) uint64 { return uint64(int64(v<<16) >> 16) }

func lowBits(n int) uint64 { return 1<<n - 1 }
