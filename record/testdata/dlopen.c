// Loads the libraries in argv one after another, most likely at one address.
#include "check.h"
#include <dlfcn.h>

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		void *library = dlopen(argv[i], RTLD_NOW);
		CHECK(library);
		int (*rounds)(void) = dlsym(library, "rounds");
		CHECK(rounds() == i && dlclose(library) == 0);
	}
	return 0;
}
