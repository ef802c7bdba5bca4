// Loads the two libraries in argv in turns, so that one takes the other's place.
#include "check.h"
#include <dlfcn.h>

int main(int argc, char **argv)
{
	int reused = 0;
	void *previous = NULL;
	for (int i = 0; i < 20; i++) {
		void *library = dlopen(argv[1 + i % 2], RTLD_NOW);
		CHECK(library);
		int (*rounds)(void) = dlsym(library, "rounds");
		CHECK(rounds() == 1 + i % 2 && dlclose(library) == 0);
		reused += rounds == previous;
		previous = rounds;
	}
	CHECK(reused > 0);
	return 0;
}
