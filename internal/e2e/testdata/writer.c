// It writes a line, and then more than a pipe holds with one call.
#include <sys/prctl.h>
#include <unistd.h>

static char data[1 << 20];

int main(void)
{
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	return write(1, "\n", 1) != 1 || write(1, data, sizeof data) != sizeof data;
}
