// It blocks in a write to a socket until standard input ends, under a filter that
// kills it for the calls that could finish that write in other ways.
#include "check.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>

static char data[1 << 20];

int main(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_sendto, 1, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_poll, 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	int ends[2];
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	if (!fork()) {
		CHECK(close(ends[1]) == 0 && read(0, data, 1) == 0);
		while (read(ends[0], data, sizeof data) > 0)
			;
		return 0;
	}
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	CHECK(setsockopt(ends[1], SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){1000}, sizeof(struct timeval)) == 0);
	CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){5, filter}) == 0);
	CHECK(write(1, "ready\n", 6) == 6 && write(ends[1], data, sizeof data) == sizeof data);
	puts("all was right");
}
