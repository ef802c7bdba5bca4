package xsave

import "fmt"

// PTState is the Intel PT component: nine model-specific registers. Only XSAVES
// saves it, which runs in ring 0, so Linux's cores and ptrace never have it.
type PTState struct {
	Ctl, OutputBase, OutputMaskPtrs, Status, CR3Match uint64
	Addr0A, Addr0B, Addr1A, Addr1B                    uint64
}

var ptNames = [...]string{
	"rtit_ctl", "rtit_output_base", "rtit_output_mask_ptrs", "rtit_status", "rtit_cr3_match",
	"rtit_addr0_a", "rtit_addr0_b", "rtit_addr1_a", "rtit_addr1_b",
}

func (p *PTState) words() [len(ptNames)]*uint64 {
	return [...]*uint64{&p.Ctl, &p.OutputBase, &p.OutputMaskPtrs, &p.Status, &p.CR3Match, &p.Addr0A, &p.Addr0B, &p.Addr1A, &p.Addr1B}
}

// PT returns the PT component, if the state has it.
func (s *State) PT() (p PTState, ok bool) {
	if bytes := s.extended[PT]; bytes != nil {
		for i, word := range p.words() {
			*word = le.Uint64(bytes[8*i:])
		}
	}
	return p, s.present.Has(PT)
}

// SetPT adds or replaces the PT component.
func (s *State) SetPT(p PTState) {
	var bytes []byte
	for _, word := range p.words() {
		bytes = le.AppendUint64(bytes, *word)
	}
	s.present, s.extended[PT] = s.present|1<<PT, bytes
}

// A Field is some bits of a register, under the name in Intel's manual.
type Field struct {
	Name  string
	Width int
	Value uint64
	// Meaning explains a value that is a code, and is otherwise empty.
	Meaning string
}

type bitField struct {
	name       string
	low, width int
	explain    func(uint64) string
}

var ctlFields = []bitField{
	{"TraceEn", 0, 1, nil}, {"CYCEn", 1, 1, nil}, {"OS", 2, 1, nil}, {"User", 3, 1, nil},
	{"PwrEvtEn", 4, 1, nil}, {"FUPonPTW", 5, 1, nil}, {"FabricEn", 6, 1, nil}, {"CR3Filter", 7, 1, nil},
	{"ToPA", 8, 1, nil}, {"MTCEn", 9, 1, nil}, {"TSCEn", 10, 1, nil}, {"DisRETC", 11, 1, nil},
	{"PTWEn", 12, 1, nil}, {"BranchEn", 13, 1, nil},
	{"MTCFreq", 14, 4, func(v uint64) string { return fmt.Sprintf("every %d crystal clock ticks", 1<<v) }},
	{"CycThresh", 19, 4, func(v uint64) string { return fmt.Sprintf("at least %d cycles", 1<<v>>1) }},
	{"PSBFreq", 24, 4, func(v uint64) string { return fmt.Sprintf("every %d KiB", 2<<v) }},
	{"EventEn", 31, 1, nil},
	{"ADDR0_CFG", 32, 4, rangeUse}, {"ADDR1_CFG", 36, 4, rangeUse}, {"ADDR2_CFG", 40, 4, rangeUse}, {"ADDR3_CFG", 44, 4, rangeUse},
	{"DisTNT", 55, 1, nil}, {"InjectPsbPmiOnEnable", 56, 1, nil},
}

var statusFields = []bitField{
	{"FilterEn", 0, 1, nil}, {"ContextEn", 1, 1, nil}, {"TriggerEn", 2, 1, nil}, {"Error", 4, 1, nil},
	{"Stopped", 5, 1, nil}, {"PendPSB", 6, 1, nil}, {"PendToPAPMI", 7, 1, nil}, {"PacketByteCnt", 32, 17, nil},
}

var maskPtrsFields = []bitField{{"LowerMask", 0, 7, nil}, {"MaskOrTableOffset", 7, 25, nil}, {"OutputOffset", 32, 32, nil}}

func rangeUse(v uint64) string {
	return [...]string{"unused", "trace inside the range", "stop inside the range", "reserved"}[min(v, 3)]
}

// CtlFields decodes IA32_RTIT_CTL. Like the other decoders, it ends with a field
// named Reserved if bits that it does not know are set.
func (p PTState) CtlFields() []Field { return decodeFields(p.Ctl, ctlFields) }

// StatusFields decodes IA32_RTIT_STATUS.
func (p PTState) StatusFields() []Field { return decodeFields(p.Status, statusFields) }

// MaskPtrsFields decodes IA32_RTIT_OUTPUT_MASK_PTRS.
func (p PTState) MaskPtrsFields() []Field { return decodeFields(p.OutputMaskPtrs, maskPtrsFields) }

func decodeFields(value uint64, layout []bitField) []Field {
	var fields []Field
	for _, f := range layout {
		mask := uint64(1)<<f.width - 1
		field := Field{Name: f.name, Width: f.width, Value: value >> f.low & mask}
		if f.explain != nil {
			field.Meaning = f.explain(field.Value)
		}
		fields = append(fields, field)
		value &^= mask << f.low
	}
	if value != 0 {
		fields = append(fields, Field{Name: "Reserved", Width: 64, Value: value})
	}
	return fields
}

// PTOutput says where the next packet goes. Its addresses are physical.
type PTOutput struct {
	// Fabric says that packets go to the platform's trace transport, and not to
	// memory. Nothing else is set then.
	Fabric bool
	// ToPA says that Base is a table of output regions, and not one buffer.
	ToPA bool
	Base uint64
	// Entry is the index of the current region in the table.
	Entry uint64
	// Size is that of the one buffer.
	Size uint64
	// Offset counts from the start of the region or buffer.
	Offset uint64
}

// Output decodes the output pointers, whose meaning depends on IA32_RTIT_CTL.
func (p PTState) Output() PTOutput {
	const fabricEn, toPA, lowerMask = 1 << 6, 1 << 8, 0x7f
	out := PTOutput{Base: p.OutputBase &^ lowerMask, Offset: p.OutputMaskPtrs >> 32}
	switch mask := p.OutputMaskPtrs & 0xffff_ffff; {
	case p.Ctl&fabricEn != 0:
		return PTOutput{Fabric: true}
	case p.Ctl&toPA != 0:
		out.ToPA, out.Entry = true, mask>>7
	default:
		out.Size = (mask | lowerMask) + 1
	}
	return out
}

func (o PTOutput) String() string {
	switch {
	case o.Fabric:
		return "the trace transport subsystem"
	case o.ToPA:
		return fmt.Sprintf("entry %d of the ToPA table at %#x, offset %#x", o.Entry, o.Base, o.Offset)
	}
	return fmt.Sprintf("one buffer of %d bytes at %#x, offset %#x", o.Size, o.Base, o.Offset)
}
