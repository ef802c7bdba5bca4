#include <fcntl.h>
#include <string>
#define APART __attribute__((noipa))

namespace app {
APART int analyse(int n) { return n * 2; }
APART int analyse(const char *s) { return *s; }
APART int reanalyse(int n) { return n * 3; }
APART int check(int n) { return n * 5; }
APART int open(int n) { return n * 7; }
APART std::string label(const std::string &s) { return s; }
template <class T> APART T twice(T n) { return n + n; }
template <class T> struct Box {
  T value;
  APART T get() const { return value; }
  APART T operator()(T n) { return value + n; }
};
namespace {
APART int hidden(int n) { return n * 11; }
}
}
APART int check(int n) { return n * 13; }

int main() {
  app::analyse(1), app::analyse(2), app::analyse("a"), app::reanalyse(3);
  app::check(1), app::check(2), check(3), app::label("b"), app::hidden(1);
  app::twice(1), app::twice(2), app::twice(1.5);
  app::Box<int> box{1};
  box.get(), box(1), box(2), app::Box<long>{2}.get();
  app::open(1), app::open(2), open("/dev/null", O_RDONLY);
}
