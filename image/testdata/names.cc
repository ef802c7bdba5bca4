// Functions whose names take many forms of mangling.
#include <map>
#include <string>
#include <vector>

namespace shapes {
struct Box {
	Box();
	virtual ~Box();
	int area(int scale) const;
	int area(double scale) const;
	bool operator<(const Box &) const;
	std::string label();
};
Box::Box() {}
Box::~Box() {}
int Box::area(int scale) const { return scale; }
int Box::area(double scale) const { return scale; }
bool Box::operator<(const Box &) const { return false; }
std::string Box::label() { return "box"; }

template <class T> T twice(T v) { return v + v; }
namespace {
int private_helper(char) { return 1; }
}
}

int main(int argc, char **) {
	std::map<int, std::vector<shapes::Box>> boxes;
	boxes[argc].emplace_back();
	return [&](int n) { return shapes::twice(n) + shapes::private_helper(n); }(argc);
}
