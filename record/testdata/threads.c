// Threads that contend, and that are still spinning or asleep at the end.
#include "check.h"
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int total;
static volatile int started, forever = 1;

static void *add(void *unused)
{
	pthread_setname_np(pthread_self(), "adder");
	for (int i = 0; i < 30; i++) {
		pthread_mutex_lock(&lock);
		total++;
		pthread_mutex_unlock(&lock);
	}
	return NULL;
}

static void *linger(void *asleep)
{
	__sync_fetch_and_add(&started, 1);
	while (forever)
		if (asleep)
			pause();
	return NULL;
}

int main(void)
{
	pthread_t adders[3], other;
	for (int i = 0; i < 3; i++)
		CHECK(pthread_create(&adders[i], NULL, add, NULL) == 0);
	for (int i = 0; i < 3; i++)
		pthread_join(adders[i], NULL);
	CHECK(total == 90);
	pthread_create(&other, NULL, linger, NULL);
	pthread_create(&other, NULL, linger, &other);
	while (started < 2) {
	}
	return 0;
}
