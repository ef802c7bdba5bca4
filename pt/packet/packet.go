// Package packet decodes and encodes Intel Processor Trace packets.
//
// It knows the wire format only. What packets say about a program's control
// flow is the job of package pt.
package packet

// Kind is a packet's type.
type Kind uint8

// The packet types of the Intel SDM. Each comment says which fields of
// [Packet] the type uses.
const (
	Pad    Kind = iota
	PSB         // a point where decoding can start
	PSBEnd      // the end of the status packets after a PSB
	TNT8        // Payload holds Count branch outcomes, the oldest in the highest bit
	TNT64       // as TNT8, with up to 47 outcomes
	TIP         // Payload is an address, shortened as Compression says
	TIPPGE      // as TIP; tracing starts there
	TIPPGD      // as TIP; tracing stops
	FUP         // as TIP; the source address of an event
	Mode        // Type is LeafExec or LeafTSX, Payload its bits
	PIP         // Payload is CR3, Flags may hold NonRoot
	VMCS        // Payload is the VMCS address
	CBR         // Payload is the core:bus clock ratio
	TSC         // Payload is the low 56 bits of the time stamp counter
	TMA         // Payload is the low 16 bits of the crystal clock, Count the fast counter
	MTC         // Payload is 8 bits of the crystal clock
	CYC         // Payload is the core cycles since the last CYC
	OVF         // the processor dropped packets
	Stop        // execution entered a TraceStop range
	MNT         // Payload is model-specific
	ExStop      // Flags may hold HasIP
	MWait       // Payload holds the hints (low half) and extensions (high half)
	PWRE        // Payload holds the power state entered
	PWRX        // Payload holds the power states left and the wake reason
	PTW         // Payload is PTWRITE's operand, Count its bytes (4 or 8); Flags may hold HasIP
	BBP         // Type is the PEBS block's type, Count the bytes of each item (4 or 8)
	BIP         // Type is the item's ID, Payload its value, Count its bytes
	BEP         // Flags may hold HasIP
	CFE         // Type is the event's type, Payload its vector; Flags may hold HasIP
	EVD         // Type is the data's type, Payload its value
	TRIG        // Payload is the trigger vector, Count instructions; Flags may hold HasIP, HasCount, Multiple

	// numKinds is one more than the highest Kind.
	numKinds = iota
)

var kindNames = [numKinds]string{
	Pad: "pad", PSB: "psb", PSBEnd: "psbend", TNT8: "tnt_8", TNT64: "tnt_64",
	TIP: "tip", TIPPGE: "tip_pge", TIPPGD: "tip_pgd", FUP: "fup", Mode: "mode",
	PIP: "pip", VMCS: "vmcs", CBR: "cbr", TSC: "tsc", TMA: "tma", MTC: "mtc",
	CYC: "cyc", OVF: "ovf", Stop: "stop", MNT: "mnt", ExStop: "exstop",
	MWait: "mwait", PWRE: "pwre", PWRX: "pwrx", PTW: "ptw", BBP: "bbp",
	BIP: "bip", BEP: "bep", CFE: "cfe", EVD: "evd", TRIG: "trig",
}

func (k Kind) String() string {
	if k >= numKinds {
		return "unknown"
	}
	return kindNames[k]
}

// CarriesIP reports whether packets of this kind hold an address.
func (k Kind) CarriesIP() bool { return k >= TIP && k <= FUP }

// Flags are a packet's one-bit fields.
type Flags uint8

// The flags.
const (
	HasIP    Flags = 1 << iota // a FUP with the packet's address follows
	NonRoot                    // the processor runs a guest
	HasCount                   // Count is valid
	Multiple                   // several triggers fired
	Corrupt                    // an erratum destroyed the packet's fields
)

// The leaves of a Mode packet, for [Packet.Type].
const (
	LeafExec = 0
	LeafTSX  = 1
)

// The bits of a Mode packet's payload.
const (
	Exec16         = 0 // no size bit set
	Exec64         = 1 // CS.L and IA32_EFER.LMA
	Exec32         = 2 // CS.D
	ExecInterrupts = 4 // RFLAGS.IF, with event tracing

	TSXInside = 1
	TSXAbort  = 2
)

// The types of a CFE packet.
const (
	CFEInterrupt       = 0x1
	CFEIret            = 0x2
	CFESMI             = 0x3
	CFERSM             = 0x4
	CFESIPI            = 0x5
	CFEInit            = 0x6
	CFEVMEntry         = 0x7
	CFEVMExit          = 0x8
	CFEVMExitInterrupt = 0x9
	CFEShutdown        = 0xa
	CFEUserInterrupt   = 0xc
	CFEUiret           = 0xd
	CFESoftInterrupt   = 0xe
	CFESyscall         = 0xf
)

// Sizes in bytes.
const (
	PSBSize = 16
	MaxSize = PSBSize
)

// The most branch outcomes that one packet holds.
const (
	MaxTNT8  = 6
	MaxTNT64 = 47
)

// Packet is one packet. Its [Kind] says which fields are used; the others are zero.
type Packet struct {
	Payload     uint64
	Count       uint16
	Kind        Kind
	Size        uint8 // bytes on the wire; ignored when encoding
	Compression Compression
	Flags       Flags
	Type        uint8
}

// ExecBits returns the code size that a Mode packet of LeafExec sets: 16, 32
// or 64, or 0 for the reserved combination.
func (p Packet) ExecBits() int {
	return [4]int{Exec16: 16, Exec64: 64, Exec32: 32}[p.Payload&3]
}

// Opcodes. An IP packet's opcode is the low five bits of its first byte.
const (
	opPad    = 0x00
	opExt    = 0x02
	opTIP    = 0x0d
	opTIPPGE = 0x11
	opTIPPGD = 0x01
	opFUP    = 0x1d
	opMode   = 0x99
	opTSC    = 0x19
	opMTC    = 0x59
	opTRIG   = 0xd9

	// Second bytes, after opExt.
	extPSB    = 0x82
	extPSBEnd = 0x23
	extTNT64  = 0xa3
	extPIP    = 0x43
	extVMCS   = 0xc8
	extCBR    = 0x03
	extTMA    = 0x73
	extOVF    = 0xf3
	extStop   = 0x83
	extMNT    = 0xc3
	extExStop = 0x62
	extMWait  = 0xc2
	extPWRE   = 0x22
	extPWRX   = 0xa2
	extPTW4   = 0x12
	extPTW8   = 0x32
	extBBP    = 0x63
	extBEP    = 0x33
	extCFE    = 0x13
	extEVD    = 0x53
	extIPBit  = 0x80

	mntThirdByte = 0x88
	psbWord      = 0x8202820282028202
)
