package x86

import (
	"strings"
	"testing"
)

// textCases are printed at address 0x1000.
var textCases = []struct {
	mode             Mode
	code, intel, att string
}{
	{16, "8b 42 fe", "mov ax,WORD PTR [bp+si-0x2]", "mov -0x2(%bp,%si),%ax"},
	{16, "66 60", "pushad", "pushal"},
	{32, "ea 00 10 00 00 33 00", "jmp 0x33:0x1000", "ljmp $0x33,$0x1000"},
	{32, "c4 00", "les eax,FWORD PTR [eax]", "les (%eax),%eax"},
	{32, "c8 10 00 01", "enter 0x10,0x1", "enter $0x10,$0x1"},
	{32, "c4 e1 f9 6e c0", "vmovd xmm0,eax", "vmovd %eax,%xmm0"},
	{64, "f2 e8 10 00 00 00", "bnd call 0x1016", "bnd call 0x1016"},
	{64, "0f 01 f8", "swapgs", "swapgs"},
	{64, "d5 18 90", "xchg r16,rax", "xchg %rax,%r16"},
	{64, "d5 00 a1 08 07 06 05 04 03 02 01", "jmpabs 0x102030405060708", "jmpabs $0x102030405060708"},
	{64, "62 f3 6f 48 c2 cb 01", "vcmpltbf16 k1,zmm2,zmm3", "vcmpltbf16 %zmm3,%zmm2,%k1"},
	{64, "f0 48 0f c7 0f", "lock cmpxchg16b XMMWORD PTR [rdi]", "lock cmpxchg16b (%rdi)"},
	{64, "44 8a 05 f0 ff ff ff", "mov r8b,BYTE PTR [rip-0x10]", "mov -0x10(%rip),%r8b"},
	{64, "64 48 8b 04 25 28 00 00 00", "mov rax,QWORD PTR fs:0x28", "mov %fs:0x28,%rax"},
	{64, "f3 48 ab", "rep stos QWORD PTR es:[rdi],rax", "rep stos %rax,%es:(%rdi)"},
	{64, "3e ff e0", "notrack jmp rax", "notrack jmp *%rax"},
	{64, "f3 0f 1e fa", "endbr64", "endbr64"},
	{64, "f3 48 0f ae e0", "ptwrite rax", "ptwrite %rax"},
	{64, "f3 0f c7 f8", "rdpid rax", "rdpid %rax"},
	{64, "66 4c 0f 38 f6 44 24 08", "adcx r8,QWORD PTR [rsp+0x8]", "adcx 0x8(%rsp),%r8"},
	{64, "de e9", "fsubp st(1),st", "fsubrp %st,%st(1)"},
	{64, "df 6d f8", "fild QWORD PTR [rbp-0x8]", "fildll -0x8(%rbp)"},
	{64, "f2 0f c2 c1 01", "cmpltsd xmm0,xmm1", "cmpltsd %xmm1,%xmm0"},
	{64, "0f 0f 40 08 96", "pfrcp mm0,QWORD PTR [rax+0x8]", "pfrcp 0x8(%rax),%mm0"},
	{64, "66 0f 78 c1 04 08", "extrq xmm1,0x4,0x8", "extrq $0x8,$0x4,%xmm1"},
	{64, "c5 f8 77", "vzeroupper", "vzeroupper"},
	{64, "c5 fd 5a 00", "vcvtpd2ps xmm0,YMMWORD PTR [rax]", "vcvtpd2psy (%rax),%xmm0"},
	{64, "c4 e3 f5 68 00 20", "vfmaddps ymm0,ymm1,ymm2,YMMWORD PTR [rax]", "vfmaddps (%rax),%ymm2,%ymm1,%ymm0"},
	{64, "8f e8 70 ec c2 00", "vpcomltub xmm0,xmm1,xmm2", "vpcomltub %xmm2,%xmm1,%xmm0"},
	{64, "8f ea 78 10 c3 04 08 00 00", "bextr eax,ebx,0x804", "bextr $0x804,%ebx,%eax"},
	{64, "62 95 74 f9 58 c6", "vaddph zmm0{k1}{z},zmm1,zmm30{rz-sae}", "vaddph {rz-sae},%zmm30,%zmm1,%zmm0{%k1}{z}"},
	{64, "62 e3 f5 38 25 60 02 96", "vpternlogq ymm20,ymm1,QWORD BCST [rax+0x10],0x96", "vpternlogq $0x96,0x10(%rax){1to4},%ymm1,%ymm20"},
	{64, "62 f2 7d 4a 63 67 03", "vpcompressb ZMMWORD PTR [rdi+0x3]{k2},zmm4", "vpcompressb %zmm4,0x3(%rdi){%k2}"},
	{64, "62 f2 7d 41 a1 5c 88 02", "vpscatterqd DWORD PTR [rax+zmm17*4+0x8]{k1},ymm3", "vpscatterqd %ymm3,0x8(%rax,%zmm17,4){%k1}"},
	{64, "c4 e1 fb 93 c3", "kmovq rax,k3", "kmovq %k3,%rax"},
	{64, "c4 e2 7b 4b 0c 16", "tileloadd tmm1,[rsi+rdx*1]", "tileloadd (%rsi,%rdx,1),%tmm1"},
	{64, "c4 e2 6a 5c c1", "tdpbf16ps tmm0,tmm1,tmm2", "tdpbf16ps %tmm2,%tmm1,%tmm0"},
	{64, "c4 e5 6a fd c1", "tdphbf8ps tmm0,tmm1,tmm2", "tdphbf8ps %tmm2,%tmm1,%tmm0"},
	{64, "62 f3 7e 48 07 ca 03", "tcvtrowd2ps zmm1,tmm2,0x3", "tcvtrowd2ps $0x3,%tmm2,%zmm1"},
	{64, "62 fa 7b 08 4a 0c 48", "tileloaddrs tmm1,[r16+r17*2]", "tileloaddrs (%r16,%r17,2),%tmm1"},
	{64, "d5 7c 8b 7c c8 08", "mov r31,QWORD PTR [r16+r17*8+0x8]", "mov 0x8(%r16,%r17,8),%r31"},
	{64, "d5 08 53", "pushp rbx", "pushp %rbx"},
	{64, "62 f4 fc 10 ff f5", "push2p r16,rbp", "push2p %rbp,%r16"},
	{64, "62 f4 f4 10 03 58 08", "add r17,rbx,QWORD PTR [rax+0x8]", "add 0x8(%rax),%rbx,%r17"},
	{64, "62 d4 7d 0c 83 e9 05", "{nf} sub r9w,0x5", "{nf} sub $0x5,%r9w"},
	{64, "62 fc 7c 0c d2 e4", "{nf} shl r20b,cl", "{nf} shl %cl,%r20b"},
	{64, "62 f4 7d 18 6b c3 05", "imulzu ax,bx,0x5", "imulzu $0x5,%bx,%ax"},
	{64, "62 fc 7f 18 45 c2", "setzune r18b", "setzune %r18b"},
	{64, "62 f4 cc 0c 39 d8", "ccmpl {dfv=of,cf} rax,rbx", "ccmpl {dfv=of,cf} %rbx,%rax"},
	{64, "62 f4 04 0a f7 00 07 00 00 00", "ctestt {dfv=} DWORD PTR [rax],0x7", "ctesttl {dfv=} $0x7,(%rax)"},
	{64, "62 f4 7c 0c 44 08", "cfcmove DWORD PTR [rax],ecx", "cfcmove %ecx,(%rax)"},
	{64, "62 f4 fc 10 4f c3", "cmovg r16,rax,rbx", "cmovg %rbx,%rax,%r16"},
	{64, "62 ea f4 00 f2 c2", "andn r16,r17,r18", "andn %r18,%r17,%r16"},
	{64, "c4 e2 69 e6 08", "cmpbexadd DWORD PTR [rax],ecx,edx", "cmpbexadd %edx,%ecx,(%rax)"},
	{64, "c4 e7 7b f8 c0 01 1b 00 00", "urdmsr rax,0x1b01", "urdmsr $0x1b01,%rax"},
	{64, "48 0f 38 8b 03", "movrs rax,QWORD PTR [rbx]", "movrs (%rbx),%rax"},
	{64, "62 f5 6d 48 58 48 01", "vaddbf16 zmm1,zmm2,ZMMWORD PTR [rax+0x40]", "vaddbf16 0x40(%rax),%zmm2,%zmm1"},
	{64, "62 f3 ed 18 53 cb 01", "vminmaxsd xmm1,xmm2,xmm3{sae},0x1", "vminmaxsd $0x1,{sae},%xmm3,%xmm2,%xmm1"},
	{64, "62 f5 6c 48 1b cb", "vcvtbiasph2hf8s ymm1,zmm2,zmm3", "vcvtbiasph2hf8s %zmm3,%zmm2,%ymm1"},
	{64, "62 f5 7d 18 68 ca", "vcvttps2ibs zmm1,zmm2{sae}", "vcvttps2ibs {sae},%zmm2,%zmm1"},
	{64, "62 f5 7e 08 2f ca", "vcomxsh xmm1,xmm2", "vcomxsh %xmm2,%xmm1"},
	{64, "c4 e2 6f cb cb", "vsha512rnds2 ymm1,ymm2,xmm3", "vsha512rnds2 %xmm3,%ymm2,%ymm1"},
}

func TestText(t *testing.T) {
	for _, c := range textCases {
		inst := mustDecode(t, c.mode, c.code)
		if got := inst.Text(0x1000, Intel); got != c.intel {
			t.Errorf("%s: got %q, want %q", c.code, got, c.intel)
		}
		if got := string(inst.AppendText([]byte("> "), 0x1000, ATT)); got != "> "+c.att {
			t.Errorf("%s: got %q, want %q", c.code, got, c.att)
		}
		if name := inst.Mnemonic(); name == "" || !strings.Contains(c.intel, name) {
			t.Errorf("%s: mnemonic %q is not in %q", c.code, name, c.intel)
		}
	}
}

// Callers may change an Inst's fields, and nothing may panic then.
func TestAlteredInst(t *testing.T) {
	g := newGenerator(7, Mode64)
	for _, cell := range g.everyRow(1, map[*row]bool{}) {
		var inst Inst
		_ = Decode(cell[:], Mode64, &inst)
		for _, field := range []*uint8{
			&inst.Len, &inst.OpSize, &inst.AddrSize, &inst.Segment, &inst.Map, &inst.ModRM, &inst.ImmSize,
			&inst.Vector.V, &inst.Vector.L, &inst.Vector.Mask, (*uint8)(&inst.Mode), (*uint8)(&inst.Encoding),
		} {
			saved := *field
			*field = g.bits(8)
			if inst.Text(0, Syntax(g.bits(2))) == "" || len(inst.Bytes()) > MaxLen {
				t.Errorf("%+v has no text or too many bytes", inst)
			}
			*field = saved
		}
	}
}
