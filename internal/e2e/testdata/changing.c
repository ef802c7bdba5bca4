// Each case changes code in a way of its own, and checks that the new form runs.
#include "cases.h"
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <setjmp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/shm.h>

enum { PAGE = 4096, RX = PROT_READ | PROT_EXEC, RW = PROT_READ | PROT_WRITE };

static unsigned char *returning(int n)
{
	static _Alignas(PAGE) unsigned char code[PAGE] = {0xb8, 0, 0, 0, 0, 0xc3};
	code[1] = n;
	return code;
}

static void expect(void *code, int want)
{
	for (int i = 0; i < 50; i++)
		CHECK(((int (*volatile)(void))code)() == want);
}

// A kernel that lacks a way has nothing to show.
static void needs(int feature)
{
	if (!feature)
		exit(0);
}

static int file_of(int n)
{
	int fd = memfd_create("code", 0);
	CHECK(write(fd, returning(n), PAGE) == PAGE);
	return fd;
}

static void *map_file(int fd, int protection, int flags, long offset)
{
	void *pages = mmap(NULL, PAGE, protection, flags, fd, offset);
	CHECK(pages != MAP_FAILED);
	return pages;
}

static void *patched(void *page, int n)
{
	CHECK(mprotect(page, PAGE, RW) == 0);
	memcpy(page, returning(n), 6);
	CHECK(mprotect(page, PAGE, RX) == 0);
	return page;
}

CASE(second_mapping)
{
	int fd = file_of(1);
	void *code = map_file(fd, RX, MAP_PRIVATE, 0);
	expect(code, 1);
	memcpy(map_file(fd, RW, MAP_SHARED, 0), returning(2), 6);
	expect(code, 2);
}

__attribute__((noipa, aligned(16))) int victim(void) { return 0x11223344; }
extern char __executable_start[];

// with_kept_binary runs change on a mapping of a copy of this program. Nobody has that open for
// writing, unless keep has seen to it.
static void with_kept_binary(void (*keep)(int fd, long offset), void (*change)(const char *path, long offset))
{
	char path[] = "/tmp/changing-XXXXXX", bytes[PAGE];
	int from = open("/proc/self/exe", O_RDONLY), to = mkstemp(path);
	for (long n; (n = read(from, bytes, sizeof bytes)) > 0;)
		CHECK(write(to, bytes, n) == n);
	long offset = (char *)victim - __executable_start;
	if (keep)
		keep(to, offset);
	close(to);
	char *code = (char *)map_file(open(path, O_RDONLY), RX, MAP_PRIVATE, offset & -PAGE) + offset % PAGE;
	expect(code, 0x11223344);
	change(path, offset);
	unlink(path);
	expect(code, 2);
}

static void with_binary(void (*change)(const char *path, long offset)) { with_kept_binary(NULL, change); }

static void by_pwrite(const char *path, long offset) { CHECK(pwrite(open(path, O_WRONLY), returning(2), 6, offset) == 6); }

static void by_child(const char *path, long offset)
{
	pid_t child = fork();
	if (!child)
		_exit(pwrite(syscall(SYS_open, path, O_RDWR), returning(2), 6, offset) != 6);
	await_success(child);
}

static void by_store(const char *path, long offset)
{
	memcpy((char *)map_file(open(path, O_RDWR), RW, MAP_SHARED, offset & -PAGE) + offset % PAGE, returning(2), 6);
}

CASE(binary_written) { with_binary(by_pwrite); }
CASE(binary_written_by_a_child) { with_binary(by_child); }
CASE(binary_mapped_again) { with_binary(by_store); }

static pid_t keeper;
static char *alias;

static void keep_in_child(int fd, long offset)
{
	if (!(keeper = fork()))
		_exit(raise(SIGSTOP) || pwrite(fd, returning(2), 6, offset) != 6);
	CHECK(waitpid(keeper, NULL, WUNTRACED) == keeper);
}

static void by_keeper(const char *path, long offset)
{
	kill(keeper, SIGCONT);
	await_success(keeper);
}

static void keep_mapped(int fd, long offset) { alias = map_file(fd, PROT_READ, MAP_SHARED, offset & -PAGE); }

static void by_alias(const char *path, long offset)
{
	CHECK(mprotect(alias, PAGE, RW) == 0);
	memcpy(alias + offset % PAGE, returning(2), 6);
}

CASE(binary_kept_open_by_a_child) { with_kept_binary(keep_in_child, by_keeper); }
CASE(binary_kept_mapped) { with_kept_binary(keep_mapped, by_alias); }

CASE(own_memory_file)
{
	int fd = open("/proc/self/mem", O_RDWR);
	expect(victim, 0x11223344);
	for (int n = 1; n < 4; n++) {
		needs(lseek(fd, (long)victim, SEEK_SET) > 0 && write(dup(fd), returning(n), 6) == 6);
		expect(victim, n);
	}
}

// Given an argument, it waits for another process to write the code at the address that it prints.
CASE(changed_from_outside)
{
	needs(arguments[2] != NULL);
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	expect(victim, 0x11223344);
	dprintf(1, "\n%d %ld\n", getpid(), (long)victim);
	while (victim() != 2)
		nap(5);
	puts("all was right");
}

CASE(dropped_page)
{
	void *code = map_file(open("/proc/self/exe", O_RDONLY), RX, MAP_PRIVATE, ((char *)victim - __executable_start) & -PAGE);
	char *function = (char *)code + (long)victim % PAGE;
	CHECK(mprotect(code, PAGE, RW) == 0);
	memcpy(function, returning(1), 6);
	CHECK(mprotect(code, PAGE, RX) == 0);
	expect(function, 1);
	CHECK(madvise(code, PAGE, MADV_DONTNEED) == 0);
	expect(function, 0x11223344);
}

static sigjmp_buf escape;
static void leave(int signal, siginfo_t *info, void *context) { siglongjmp(escape, 1); }

CASE(guard_region)
{
	enum { GUARD_INSTALL = 102 };
	void *code = patched(map(PAGE, RW), 1);
	expect(code, 1);
	needs(madvise(code, PAGE, GUARD_INSTALL) == 0);
	handle(SIGSEGV, leave, 0);
	if (!sigsetjmp(escape, 1))
		expect(code, -1);
}

static void by_truncation(const char *path, long offset)
{
	nap(50); // a recorder reads the file's names meanwhile
	CHECK(truncate(path, 0) == 0);
}

CASE(binary_truncated)
{
	handle(SIGBUS, leave, 0);
	if (!sigsetjmp(escape, 1))
		with_binary(by_truncation);
}

CASE(userfaultfd_copy)
{
	int fd = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
	needs(fd >= 0 && ioctl(fd, UFFDIO_API, &(struct uffdio_api){UFFD_API}) == 0);
	void *code = map(PAGE, RX);
	CHECK(ioctl(fd, UFFDIO_REGISTER, &(struct uffdio_register){{(long)code, PAGE}, UFFDIO_REGISTER_MODE_MISSING}) == 0);
	for (int n = 1; n < 4; n++) {
		CHECK(ioctl(fd, UFFDIO_COPY, &(struct uffdio_copy){(long)code, (long)returning(n), PAGE}) == 0);
		expect(code, n);
		CHECK(madvise(code, PAGE, MADV_DONTNEED) == 0);
	}
}

CASE(segment_in_its_place)
{
	char *pages = map(3 * PAGE, RW);
	expect(patched(pages + 2 * PAGE, 1), 1);
	int id = shmget(IPC_PRIVATE, 3 * PAGE, 0700);
	char *alias = shmat(id, NULL, 0);
	shmctl(id, IPC_RMID, NULL);
	needs(alias != (void *)-1);
	memcpy(alias + 2 * PAGE, returning(2), 6);
	CHECK(shmat(id, pages, SHM_REMAP | SHM_EXEC) == pages);
	expect(pages + 2 * PAGE, 2);
}

static void protect_by_i386(void *page, long protection)
{
	long result = 125;
	__asm__ volatile("int $0x80" : "+a"(result) : "b"(page), "c"(PAGE), "d"(protection) : "r8", "r9", "r10", "r11", "memory");
	CHECK(result == 0);
}

CASE(calls_of_i386)
{
	void *code = mmap(NULL, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
	expect(patched(code, 1), 1);
	handle(SIGSEGV, leave, 0);
	needs(!sigsetjmp(escape, 1));
	protect_by_i386(code, RW | PROT_EXEC);
	expect(code, 1);
	memcpy(code, returning(2), 6);
	expect(code, 2);
}
