// Each case blocks in one system call, and checks that it ends as it does untraced.
//
// With a second argument, the call blocks until standard input ends or its timeout
// is over. Otherwise a child sends signals that the program ignores all the while.
#include "cases.h"
#include <fcntl.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <pty.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>

enum { SIZE = 3000001 };
static unsigned char data[SIZE], received[SIZE];
static int ends[2];

static long timeout(void) { return arguments[2] ? 1500 : 300; }

static long milliseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

// start_peer returns a child that pesters us, then calls serve unless that is NULL.
static pid_t start_peer(void (*serve)(void))
{
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	for (int i = 0; i < SIZE; i += 9973) // few, since the step engine runs this too
		data[i] = i % 251 + 1;
	pid_t parent = getpid(), child = fork();
	if (child) {
		CHECK(write(1, "ready\n", 6) == 6);
		return child;
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	close(ends[1]);
	if (arguments[2]) {
		CHECK(read(0, &(char){0}, 1) == 0);
	} else {
		for (int i = 0; i < 8 || !serve; i++) {
			nap(20);
			kill(parent, SIGWINCH);
		}
	}
	if (serve)
		serve();
	_exit(0);
}

static void finish(pid_t peer)
{
	close(ends[1]);
	await_success(peer);
	puts("all was right");
}

static void drain(void)
{
	long total = 0;
	for (long n; (n = read(ends[0], received + total, SIZE - total)) > 0;)
		total += n;
	CHECK(total == SIZE && !memcmp(data, received, SIZE) && read(ends[0], received, 1) == 0);
}

static void make_sockets(void) { CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0); }

static struct iovec *pieces(unsigned char *all)
{
	static struct iovec list[5];
	long sizes[] = {7, 1000000, 0, 999994, 1000000};
	for (int i = 0; i < 5; all += sizes[i++])
		list[i] = (struct iovec){all, sizes[i]};
	return list;
}

// The kernel leaves the registers of the arguments alone, and compilers rely on that.
static long checked_call(long number, long a, long b, long c, long d)
{
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = 0, r9 __asm__("r9") = 0;
	long rdi = a, rsi = b, rdx = c;
	char carry;
	__asm__ volatile("stc; syscall; setc %0"
			 : "=r"(carry), "+a"(number), "+D"(rdi), "+S"(rsi), "+d"(rdx), "+r"(r10), "+r"(r8), "+r"(r9)
			 :
			 : "rcx", "r11", "memory");
	CHECK(carry && rdi == a && rsi == b && rdx == c && r10 == d && r8 == 0 && r9 == 0);
	return number;
}

CASE(write_to_pipe)
{
	CHECK(pipe(ends) == 0);
	pid_t peer = start_peer(drain);
	CHECK(checked_call(SYS_write, ends[1], (long)data, SIZE, 42) == SIZE);
	finish(peer);
}

CASE(writev_to_pipe)
{
	CHECK(pipe(ends) == 0);
	pid_t peer = start_peer(drain);
	CHECK(checked_call(SYS_writev, ends[1], (long)pieces(data), 5, 42) == SIZE);
	finish(peer);
}

CASE(sendmsg_to_socket)
{
	make_sockets();
	pid_t peer = start_peer(drain);
	CHECK(sendmsg(ends[1], &(struct msghdr){.msg_iov = pieces(data), .msg_iovlen = 5}, 0) == SIZE);
	finish(peer);
}

CASE(sendfile_to_socket)
{
	make_sockets();
	pid_t peer = start_peer(drain);
	int file = memfd_create("data", 0);
	CHECK(pwrite(file, data, SIZE, 0) == SIZE && sendfile(ends[1], file, NULL, SIZE) == SIZE);
	finish(peer);
}

static void send_the_rest(void) { CHECK(write(ends[0], data + 10, SIZE - 10) == SIZE - 10); }

static pid_t start_sender(void)
{
	make_sockets();
	pid_t peer = start_peer(send_the_rest);
	CHECK(write(ends[0], data, 10) == 10);
	return peer;
}

CASE(recv_all)
{
	pid_t peer = start_sender();
	CHECK(recv(ends[1], received, SIZE, MSG_WAITALL) == SIZE && !memcmp(data, received, SIZE));
	finish(peer);
}

CASE(recvmsg_all)
{
	pid_t peer = start_sender();
	CHECK(recvmsg(ends[1], &(struct msghdr){.msg_iov = pieces(received), .msg_iovlen = 5}, MSG_WAITALL) == SIZE);
	CHECK(!memcmp(data, received, SIZE));
	finish(peer);
}

CASE(recv_the_least)
{
	pid_t peer = start_sender();
	CHECK(setsockopt(ends[1], SOL_SOCKET, SO_RCVLOWAT, &(int){100}, sizeof(int)) == 0);
	long n = recv(ends[1], received, SIZE, 0);
	CHECK(n >= 100 && recv(ends[1], received + n, SIZE - n, MSG_WAITALL) == SIZE - n && !memcmp(data, received, SIZE));
	finish(peer);
}

static void type_the_rest(void) { CHECK(write(ends[0], "cd", 2) == 2); }

CASE(read_the_least_from_a_terminal)
{
	struct termios mode = {0};
	cfmakeraw(&mode);
	mode.c_cc[VMIN] = 4;
	CHECK(openpty(&ends[0], &ends[1], NULL, &mode, NULL) == 0 && write(ends[0], "ab", 2) == 2);
	pid_t peer = start_peer(type_the_rest);
	CHECK(read(ends[1], received, 100) == 4 && !memcmp(received, "abcd", 4));
	finish(peer);
}

CASE(recvmmsg_within_its_limit)
{
	struct iovec all = {received, 9};
	struct mmsghdr list[] = {{{.msg_iov = &all, .msg_iovlen = 1}}, {{.msg_iov = &all, .msg_iovlen = 1}}};
	CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0 && write(ends[0], "a", 1) == 1);
	pid_t peer = start_peer(type_the_rest);
	CHECK(recvmmsg(ends[1], list, 2, 0, &(struct timespec){1000}) == 2 && list[1].msg_len == 2);
	finish(peer);
}

// It may return early, but must leave no hole in the stream.
CASE(sendmmsg_to_a_stream)
{
	make_sockets();
	pid_t peer = start_peer(drain);
	struct iovec parts[] = {{data, SIZE - 9}, {data + SIZE - 9, 9}};
	struct mmsghdr list[] = {{{.msg_iov = &parts[0], .msg_iovlen = 1}}, {{.msg_iov = &parts[1], .msg_iovlen = 1}}};
	int count = sendmmsg(ends[1], list, 2, 0);
	long sent = list[0].msg_len + list[1].msg_len;
	CHECK((count == 1 || sent == SIZE) && write(ends[1], data + sent, SIZE - sent) == SIZE - sent);
	finish(peer);
}

CASE(splice_to_socket)
{
	enum { PART = 1 << 20 };
	int from[2];
	make_sockets();
	pid_t peer = start_peer(drain);
	CHECK(pipe(from) == 0 && fcntl(from[1], F_SETPIPE_SZ, PART) == PART && write(from[1], data, PART) == PART);
	CHECK(splice(from[0], NULL, ends[1], NULL, SIZE, 0) == PART && write(ends[1], data + PART, SIZE - PART) == SIZE - PART);
	finish(peer);
}

static void give_up(void) {}

CASE(write_to_a_reader_that_leaves)
{
	CHECK(pipe(ends) == 0);
	signal(SIGPIPE, SIG_IGN);
	pid_t peer = start_peer(give_up);
	close(ends[0]);
	CHECK(write(ends[1], data, SIZE) == fcntl(ends[1], F_GETPIPE_SZ));
	finish(peer);
}

static void do_nothing(int signal, siginfo_t *info, void *context) {}
static void signal_parent(void) { kill(getppid(), SIGUSR1); }

CASE(write_until_a_handler_runs)
{
	CHECK(pipe(ends) == 0);
	handle(SIGUSR1, do_nothing, 0);
	pid_t peer = start_peer(signal_parent);
	CHECK(write(ends[1], data, SIZE) == fcntl(ends[1], F_GETPIPE_SZ));
	finish(peer);
}

static long began;

static pid_t start_waiting(void)
{
	make_sockets();
	pid_t peer = start_peer(NULL);
	began = milliseconds();
	return peer;
}

static void expect_timeout(pid_t peer)
{
	long took = milliseconds() - began;
	if (took < timeout() - 5 || took > timeout() + 600) {
		printf("it took %ld ms\n", took);
		exit(1);
	}
	kill(peer, SIGKILL);
	puts("all was right");
}

CASE(timeout_of_epoll)
{
	struct epoll_event event;
	pid_t peer = start_waiting();
	CHECK(checked_call(SYS_epoll_wait, epoll_create1(0), (long)&event, 1, timeout()) == 0);
	expect_timeout(peer);
}

CASE(timeout_of_sigtimedwait)
{
	sigset_t none;
	sigemptyset(&none);
	pid_t peer = start_waiting();
	struct timespec limit = {timeout() / 1000, timeout() % 1000 * 1000000};
	CHECK(checked_call(SYS_rt_sigtimedwait, (long)&none, 0, (long)&limit, 8) == -EAGAIN);
	expect_timeout(peer);
}

CASE(timeout_of_a_socket)
{
	pid_t peer = start_waiting();
	struct timeval limit = {timeout() / 1000, timeout() % 1000 * 1000};
	CHECK(setsockopt(ends[1], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0);
	CHECK(checked_call(SYS_read, ends[1], (long)received, 1, 42) == -EAGAIN);
	expect_timeout(peer);
}

CASE(timeout_of_splice)
{
	int to[2];
	pid_t peer = start_waiting();
	struct timeval limit = {timeout() / 1000, timeout() % 1000 * 1000};
	CHECK(pipe(to) == 0 && setsockopt(ends[1], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0);
	CHECK(splice(ends[1], NULL, to[1], NULL, 1, 0) == -1 && errno == EAGAIN);
	expect_timeout(peer);
}

CASE(timeout_of_io_uring)
{
	int ring = syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0});
	pid_t peer = start_waiting();
	struct timespec limit = {timeout() / 1000, timeout() % 1000 * 1000000};
	struct io_uring_getevents_arg wait = {.ts = (long)&limit};
	if (ring < 0) // it may be turned off
		nap(timeout());
	else
		CHECK(syscall(SYS_io_uring_enter, ring, 0, 1, IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG, &wait, sizeof wait) == -1 && errno == ETIME);
	expect_timeout(peer);
}

static void send_a_byte(void) { CHECK(write(ends[0], "x", 1) == 1); }

CASE(read_before_the_timeout)
{
	make_sockets();
	pid_t peer = start_peer(send_a_byte);
	CHECK(setsockopt(ends[1], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){1000}, sizeof(struct timeval)) == 0);
	CHECK(checked_call(SYS_read, ends[1], (long)received, 9, 42) == 1 && received[0] == 'x');
	finish(peer);
}
