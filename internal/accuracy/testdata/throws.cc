// Landing pads, virtual functions and results returned through a pointer.
#include <cstdio>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#define KEEP __attribute__((noinline))

struct Shape {
	virtual ~Shape() = default;
	virtual std::string name() const = 0;
	virtual int corners() const { return 0; }
};
struct Circle : Shape {
	std::string name() const override { return "circle"; }
};
struct Polygon : Shape {
	int sides;
	explicit Polygon(int n) : sides(n) {
		if (n < 3)
			throw std::invalid_argument("only " + std::to_string(n) + " sides");
	}
	std::string name() const override { return std::to_string(sides) + "-gon"; }
	int corners() const override { return sides; }
};

struct Guard {
	const char *what;
	KEEP ~Guard() { std::puts(what); }
};

KEEP std::unique_ptr<Shape> make(int sides) {
	Guard guard{"made"};
	if (sides == 0)
		return std::make_unique<Circle>();
	return std::make_unique<Polygon>(sides);
}

KEEP long many(long a, long b, long c, long d, long e, long f, long g, long h) {
	if (a > h)
		throw a + b + c + d + e + f + g;
	return h;
}

KEEP long throws_with_arguments_pushed(long x) {
	Guard guard{"pushed"};
	try {
		return many(x, 2, 3, 4, 5, 6, x, 1) + many(1, 2, 3, 4, 5, 6, 7, x);
	} catch (long sum) {
		return sum + x;
	}
}

KEEP std::map<std::string, int> count(const std::vector<int> &sides) {
	std::map<std::string, int> corners;
	for (int n : sides) {
		try {
			auto shape = make(n);
			corners[shape->name()] += shape->corners();
		} catch (const std::invalid_argument &e) {
			corners[e.what()]--;
		} catch (...) {
			std::puts("passing it on");
			throw;
		}
	}
	return corners;
}

KEEP int never_throws(const std::vector<int> &list, int at) noexcept { return list.at(at); }

int main(int argc, char **) {
	std::vector<int> sides;
	for (int n = 0; n < 4 + argc; n++)
		sides.push_back(n);
	for (auto &[name, corners] : count(sides))
		std::printf("%s %d\n", name.c_str(), corners);
	return throws_with_arguments_pushed(argc + 1) + never_throws(sides, argc) == 0;
}
