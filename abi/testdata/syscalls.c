// Stops, and then makes the system calls that TestSystemCalls expects.
#define _GNU_SOURCE
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
	kill(getpid(), SIGSTOP);
	syscall(SYS_getpid, -1L, 2L, -3L, 4L, -5L, 6L);
	if (chdir("/no/such/directory") == 0)
		return 1;
	return pread64(-7, (void *)0x1230, 99, 0x1122334485667788LL) != -1;
}
