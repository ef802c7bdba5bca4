// Prints the address of each instruction that libipt finds in a trace.
//
// usage: iptdecode TRACE CODE
//
// CODE is a series of pieces, in order of time: a time, an address and a size
// (64 bits each), and then that many bytes. A piece counts from the first
// TIP.PGE or PSB after its time, which is stricter than the recording format.
#include <intel-pt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint8_t *code, *code_end;
static uint64_t enabled_at;

static uint8_t *load(const char *path, uint8_t **end)
{
	FILE *file = fopen(path, "rb");
	if (!file || fseek(file, 0, SEEK_END) != 0) {
		perror(path);
		exit(1);
	}
	size_t size = ftell(file);
	uint8_t *data = malloc(size);
	rewind(file);
	*end = data + fread(data, 1, size, file);
	fclose(file);
	return data;
}

static int read_code(uint8_t *buffer, size_t size, const struct pt_asid *asid, uint64_t ip, void *context)
{
	size_t filled = 0;
	for (; filled < size; filled++) {
		int found = 0;
		struct { uint64_t time, addr, size; } piece;
		for (uint8_t *at = code; at < code_end; at += sizeof piece + piece.size) {
			memcpy(&piece, at, sizeof piece);
			uint64_t offset = ip + filled - piece.addr;
			if (piece.time < enabled_at && offset < piece.size) {
				buffer[filled] = at[sizeof piece + offset];
				found = 1;
			}
		}
		if (!found)
			break;
	}
	return filled ? (int)filled : -pte_nomap;
}

int main(int argc, char **argv)
{
	struct pt_config config;
	pt_config_init(&config);
	config.begin = load(argv[1], &config.end);
	code = load(argv[2], &code_end);
	struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(&config);
	pt_image_set_callback(pt_insn_get_image(decoder), read_code, NULL);

	int status = pt_insn_sync_forward(decoder);
	while (status >= 0) {
		if (status & pts_event_pending) {
			struct pt_event event;
			status = pt_insn_event(decoder, &event, sizeof event);
			if (status >= 0 && (event.type == ptev_enabled || event.status_update))
				enabled_at = event.tsc;
		} else {
			struct pt_insn insn = {0};
			status = pt_insn_next(decoder, &insn, sizeof insn);
			if (insn.iclass != ptic_error)
				printf("%" PRIx64 "\n", insn.ip);
		}
	}
	if (status == -pte_eos)
		return 0;
	uint64_t offset = 0;
	pt_insn_get_offset(decoder, &offset);
	fprintf(stderr, "offset %#" PRIx64 ": %s\n", offset, pt_errstr(pt_errcode(status)));
	return 1;
}
