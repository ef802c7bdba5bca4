package x86

import (
	"regexp"
	"slices"
	"strings"
)

// wholeWords compiles a list of patterns, each of which must match a whole name.
func wholeWords(patterns string) *regexp.Regexp {
	return regexp.MustCompile("^(" + strings.Join(strings.Fields(patterns), "|") + ")$")
}

var recentNames = wholeWords(`
	a(add|and|or|xor) cmp\*xadd eret[su] lkgs pbndkb (rd|wr)msrlist wrmsrns u(rd|wr)msr v?movrs.* prefetchrst2
	tcmm.* tcvtrow.* tdp(fp16|.*f8)ps tileloaddrs.* tilemovrow t?tmmultf32ps t2rp.* tconj.* tt(cmm|dp|rans).*
	vbcstne.* vcvtne[eo].* vpdpb(ss|su|uu)ds? vpdpw(su|us|uu)ds? vsha512.* vsm[34].*
	v(add|sub|mul|div|min|max|sqrt|cmp\?|comis|fn?m(add|sub)\d+|fpclass|getexp|getmant|rcp|reduce|rndscale|rsqrt|scalef)bf16
	vu?comx.* vcvt.*f8.* vcvt2ps2phx vcvt.*2iu?bs vcvtt.*2u?(dq|qq|si)s vdpphps vminmax.*
	vbmacx?or.* vbitrevb xsha384 xsha512 sm[234] montmul2 xmodexp xrng2`)

// isRecent reports whether inst is newer than Zydis 4.0 and binutils 2.40, or may be.
func isRecent(inst *Inst) bool {
	name := inst.row().names[0]
	switch name { // new encodings of old names
	case "vcvtneps2bf16", "vpmadd52luq", "vpmadd52huq":
		if inst.Encoding == VEX {
			return true
		}
	case "rdmsr":
		return inst.Map == 7
	case "vmpsadbw", "vmovw", "vmovd":
		if inst.Encoding == EVEX && (inst.Vector.PP == 2 || inst.Opcode == 0xd6) {
			return true
		}
	}
	return usesAPX(inst) || recentNames.MatchString(name)
}

func usesAPX(inst *Inst) bool {
	if inst.Encoding != EVEX {
		return inst.Prefixes&PrefixREX2 != 0
	}
	r := inst.row()
	generalReg := slices.ContainsFunc(r.operands, func(o operand) bool { return o.class == classGeneral && o.field == fieldReg })
	return r.flags&flagVector == 0 || inst.Ext&(ExtB4|ExtX4) != 0 || generalReg && inst.Ext&ExtR4 != 0
}

var needDistinctRegisters = wholeWords(`vp?gather[dq].* vfc?m(add|ul)c[ps]h t?tdp.* t?tcmm.* tconjtcmm.* t?tmmul.* pop2`)

// lenientlyAccepted reports whether inst breaks one of the rules that Decode
// doesn't check: that certain registers differ, and those of MPX, without which
// its opcodes are nops.
func lenientlyAccepted(inst *Inst) bool {
	r := inst.row()
	if inst.is(1, 0x1a) || inst.is(1, 0x1b) {
		return r.names[0] == "nop" || inst.AddrSize == 2 || inst.isRIPRelative()
	}
	var used []uint8
	if r.names[0] == "push2" || r.names[0] == "pop2" {
		if inst.RM() == regSP || inst.Vector.V == regSP {
			return true
		}
	}
	for k := range r.operands {
		if o := &r.operands[k]; !o.isMemory(inst) {
			used = append(used, inst.registerNumber(o))
		} else if m, _ := inst.Memory(); m.VectorIndex {
			used = append(used, m.Index)
		}
	}
	slices.Sort(used)
	return len(slices.Compact(used)) < len(used) && needDistinctRegisters.MatchString(r.names[0])
}
