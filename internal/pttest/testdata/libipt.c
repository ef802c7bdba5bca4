// Decodes a raw trace with libipt.
//
// usage: libipt list|count TRACE CODE HEXADDR...
//
// "list" prints each address, from the instruction decoder. "count" prints the
// number of instructions, from the block decoder, which is libipt's fastest.
#include <fcntl.h>
#include <intel-pt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void check(int status)
{
	if (status < 0 && status != -pte_eos) {
		fprintf(stderr, "libipt: %s\n", pt_errstr(pt_errcode(status)));
		exit(1);
	}
}

static void load(struct pt_image *image, char **argv)
{
	struct pt_image_section_cache *cache = pt_iscache_alloc(NULL);
	for (argv += 3; *argv; argv += 2) {
		int id = pt_iscache_add_file(cache, argv[0], 0, UINT64_MAX, strtoull(argv[1], NULL, 16));
		check(id);
		check(pt_image_add_cached(image, cache, id, NULL));
	}
}

static void list(const struct pt_config *config, char **argv)
{
	struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(config);
	load(pt_insn_get_image(decoder), argv);
	int status = pt_insn_sync_forward(decoder);
	while (status >= 0) {
		struct pt_event event;
		struct pt_insn insn = {0};
		if (status & pts_event_pending)
			status = pt_insn_event(decoder, &event, sizeof event);
		else
			status = pt_insn_next(decoder, &insn, sizeof insn);
		if (insn.iclass != ptic_error)
			printf("%" PRIx64 "\n", insn.ip);
	}
	check(status);
}

static void count(const struct pt_config *config, char **argv)
{
	struct pt_block_decoder *decoder = pt_blk_alloc_decoder(config);
	load(pt_blk_get_image(decoder), argv);
	uint64_t instructions = 0;
	int status = pt_blk_sync_forward(decoder);
	while (status >= 0) {
		struct pt_event event;
		struct pt_block block;
		if (status & pts_event_pending) {
			status = pt_blk_event(decoder, &event, sizeof event);
		} else {
			status = pt_blk_next(decoder, &block, sizeof block);
			instructions += block.ninsn;
		}
	}
	check(status);
	printf("%" PRIu64 "\n", instructions);
}

int main(int argc, char **argv)
{
	int fd = argc >= 5 && argc % 2 ? open(argv[2], O_RDONLY) : -1;
	if (fd < 0) {
		fprintf(stderr, "usage: libipt list|count TRACE CODE HEXADDR...\n");
		return 2;
	}
	size_t size = lseek(fd, 0, SEEK_END);
	struct pt_config config;
	pt_config_init(&config);
	config.begin = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	config.end = config.begin + size;
	config.errata.bdm70 = 1;
	(strcmp(argv[1], "list") == 0 ? list : count)(&config, argv);
	return 0;
}
