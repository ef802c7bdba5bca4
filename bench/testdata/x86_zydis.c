// Usage: x86_zydis FILE PASSES. Sweeps 64-bit code with Zydis's minimal mode and
// prints CPU nanoseconds, then one pass's instructions and sum of branch targets.
#include <Zydis/Zydis.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static int64_t cpu_ns(void) {
	struct timespec t;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1000000000LL + t.tv_nsec;
}

int main(int argc, char **argv) {
	FILE *in = argc == 3 ? fopen(argv[1], "rb") : NULL;
	if (!in || fseek(in, 0, SEEK_END))
		return 2;
	size_t size = ftell(in);
	unsigned char *code = malloc(size);
	rewind(in);
	if (!code || fread(code, 1, size, in) != size)
		return 1;

	ZydisDecoder decoder;
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	ZydisDecoderEnableMode(&decoder, ZYDIS_DECODER_MODE_MINIMAL, ZYAN_TRUE);
	uint64_t count = 0, targets = 0;
	int64_t start = cpu_ns();
	for (int pass = atoi(argv[2]); pass > 0; pass--) {
		count = targets = 0;
		for (size_t at = 0; at < size;) {
			ZydisDecodedInstruction inst;
			if (ZYAN_FAILED(ZydisDecoderDecodeInstruction(&decoder, NULL, code + at, size - at, &inst))) {
				at++;
				continue;
			}
			count++;
			at += inst.length;
			if (inst.raw.imm[0].is_relative)
				targets += at + inst.raw.imm[0].value.s;
		}
	}
	printf("%" PRId64 " %" PRIu64 " %" PRIu64 "\n", cpu_ns() - start, count, targets);
	return 0;
}
