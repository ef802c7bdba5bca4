// Usage: zydis BITS FILE. FILE holds 16-byte cells. For each, this prints the
// length, mnemonic and relative target of the instruction at its start, or "0".
// With a third argument it prints the set of general registers written, or "-".
#include <Zydis/Zydis.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

// The first Xeon Phi had encodings of its own, which APX has since reused.
static int is_knights_corner(const ZydisDecodedInstruction *inst) {
	return inst->encoding == ZYDIS_INSTRUCTION_ENCODING_MVEX || inst->meta.isa_ext == ZYDIS_ISA_EXT_KNC ||
	       inst->meta.isa_ext == ZYDIS_ISA_EXT_KNCV;
}

static unsigned written(const ZydisDecodedInstruction *inst, const ZydisDecodedOperand *operands) {
	unsigned set = 0;
	for (const ZydisDecodedOperand *o = operands; o < operands + inst->operand_count; o++) {
		if (o->type != ZYDIS_OPERAND_TYPE_REGISTER || !(o->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
			continue;
		ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, o->reg.value);
		if (ZydisRegisterGetClass(whole) == ZYDIS_REGCLASS_GPR64)
			set |= 1u << ZydisRegisterGetId(whole);
	}
	return set;
}

int main(int argc, char **argv) {
	FILE *in = argc >= 3 ? fopen(argv[2], "rb") : NULL;
	if (!in)
		return 2;
	ZydisDecoder decoder;
	switch (atoi(argv[1])) {
	case 16: ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LEGACY_16, ZYDIS_STACK_WIDTH_16); break;
	case 32: ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LEGACY_32, ZYDIS_STACK_WIDTH_32); break;
	default: ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	}

	unsigned char cell[16];
	for (uint64_t addr = 0; fread(cell, sizeof cell, 1, in) == 1; addr += sizeof cell) {
		ZydisDecodedInstruction inst;
		ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
		if (ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, cell, sizeof cell, &inst, operands)) ||
		    is_knights_corner(&inst)) {
			puts(argc > 3 ? "-" : "0");
			continue;
		}
		if (argc > 3) {
			printf("%x\n", written(&inst, operands));
			continue;
		}
		printf("%d %s", inst.length, ZydisMnemonicGetString(inst.mnemonic));
		for (int k = 0; k < inst.operand_count_visible; k++) {
			const ZydisDecodedOperand *o = &operands[k];
			int branch = o->type == ZYDIS_OPERAND_TYPE_IMMEDIATE && o->imm.is_relative;
			int rip = o->type == ZYDIS_OPERAND_TYPE_MEMORY &&
			          (o->mem.base == ZYDIS_REGISTER_RIP || o->mem.base == ZYDIS_REGISTER_EIP);
			ZyanU64 target;
			if ((branch || rip) && ZYAN_SUCCESS(ZydisCalcAbsoluteAddress(&inst, o, addr, &target))) {
				if (inst.machine_mode != ZYDIS_MACHINE_MODE_LONG_64)
					target &= UINT32_MAX; // Zydis leaves EIP unwrapped
				printf(" %s %" PRIx64, branch ? "branch" : "rip", (uint64_t)target);
			}
		}
		putchar('\n');
	}
	return 0;
}
