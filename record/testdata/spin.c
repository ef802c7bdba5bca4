// Spins in a branchless loop under a fast timer, until a handler or another thread ends the process.
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

volatile long count, idling;
char buffer[300];

static void *spin(void *unused)
{
	asm volatile("counts: incq count; mov $buffer, %edi; mov $300, %ecx; fills: rep stosb; call 1f; ud2; 1: pop %rax; jmp counts");
}

static void *idle(void *unused)
{
	asm volatile("incq idling; idles: jmp idles");
}

static void tick(int signal)
{
	static int ticks;
	if (++ticks >= 100 && count >= 1000)
		_exit(count % 251);
}

int main(int argc, char **argv)
{
	pthread_t thread;
	if (argv[1][0] == 'h') {
		signal(SIGALRM, tick);
		setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
		spin(NULL);
	}
	pthread_create(&thread, NULL, idle, NULL);
	do
		usleep(20000);
	while (!idling);
	usleep(20000);
	pthread_create(&thread, NULL, spin, NULL);
	while (count < 1000)
		usleep(1000);
}
