// Loads and unloads a library, and calls an indirect function.
#include <dlfcn.h>
#include <string.h>

int main(int argc, char **argv) {
	for (int i = 1; i <= 2; i++) {
		void *library = dlopen(argv[1], RTLD_NOW);
		if (!library || ((int (*)(int))dlsym(library, "twice"))(i) != 2 * i || dlclose(library)) return 90;
	}
	return strlen(argv[2]) != 9;
}
