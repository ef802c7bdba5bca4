#include <cstdio>
#include <stdexcept>

static int cleaned;
struct Guard { ~Guard() { cleaned++; } };

namespace shop {
__attribute__((noipa)) int check(int n) {
	if (n % 2) throw std::runtime_error("odd");
	return n;
}
__attribute__((noipa)) int guarded(int n) { Guard g; return check(n) + 1; }
__attribute__((noipa)) int forward(int n) { return guarded(n); }
__attribute__((noipa)) int rescue(int n) {
	try { return check(n); } catch (const std::exception &) { return -1; }
}
}

int main() {
	int caught = 0;
	for (int i = 0; i < 4; i++) {
		try { shop::forward(i < 3); } catch (const std::runtime_error &) { caught++; }
	}
	std::printf("%d %d %d\n", caught, cleaned, shop::rescue(1));
}
