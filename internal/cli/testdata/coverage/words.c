// Sorts the words of its input into kinds. Coverage and diff are tested on it.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SEPARATE __attribute__((noinline))

static volatile int numbers, shouts, others, letters;

SEPARATE static void shout(void)
{
	shouts++;
}

SEPARATE int never(int n)
{
	if (n > 1)
		return n * never(n - 1);
	return 1;
}

SEPARATE static int weigh(const char *word)
{
	int sum = 0;
	for (int i = 0; word[i] != 0; i++) {
#ifdef SLOW
		for (int again = 0; again < 50; again++)
			letters += 0;
#endif
		sum += word[i];
		letters++;
	}
	return sum;
}

SEPARATE static void classify(const char *word)
{
	if (word[0] == '!')
		shout();
	if (word[0] == '#') {
		numbers += atoi(word + 1);
	} else if (weigh(word) < 0) {
		others = never(5);
	} else {
		others++;
	}
}

SEPARATE static void in_child(const char *word)
{
	int status;
	if (fork() == 0) {
		classify(word);
		_exit(shouts);
	}
	wait(&status);
	if (status != 0)
		others--;
}

int main(void)
{
	// The C library's path depends on where these lie in their pages.
	char line[3000], copy[3000];
	struct timespec now;
	while (fgets(line, sizeof line, stdin)) {
		strcpy(copy, line);
		clock_gettime(CLOCK_MONOTONIC, &now);
		if (strcmp(copy, "stop\n") == 0)
			break;
		if (copy[0] == '&')
			in_child(copy + 1);
		else
			classify(copy);
	}
	return 0;
}
