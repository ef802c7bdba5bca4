// Functions that the compiler or the linker has copied, split, folded or hidden behind a resolver.
#define APART __attribute__((noipa))
volatile long sink;

// gcc -O3 makes scale.constprop.0 of this.
static __attribute__((noinline)) void scale(long n, long by) {
  for (long i = 0; i < by; i++) sink += n * by;
}
void (*volatile scale_pointer)(long, long) = scale;

// Parts as gcc names them: one that its function jumps to, and one that it calls.
APART void walk_rest(long n) __asm__("walk.part.0");
APART void walk_rest(long n) { sink += n * 3; }
APART void walk(long n) {
  if (n) walk_rest(n);
}
APART void climb_rest(long n) __asm__("climb.part.0");
APART void climb_rest(long n) { sink += n * 5; }
APART void climb(long n) {
  if (n) climb_rest(n);
  sink++;
}

APART void promoted(void) __asm__("promoted.llvm.1234567");
APART void promoted(void) { sink += 7; }
APART void private(void) __asm__("private.lto_priv.0");
APART void private(void) { sink += 11; }

__attribute__((cold)) APART void complain(void) { sink += 13; }
APART void guard(long n) {
  if (n == 2) {
    complain();
    sink = 0;
  }
  sink += n;
}

// LLVM calls its cold parts.
APART void watch_rest(void) __asm__("watch.cold.1");
APART void watch_rest(void) { sink += 37; }
APART void watch(long n) {
  if (n == 2) watch_rest();
  sink += n;
}

volatile int slow;
APART static void sum_quickly(long n) { sink += n * 17; }
APART static void sum_slowly(long n) { sink += n * 19; }
static void (*choose_sum(void))(long) { return slow ? sum_slowly : sum_quickly; }
void sum(long) __attribute__((ifunc("choose_sum")));

APART static void scan_first(long n) { sink += n * 23; }
APART static void scan_second(long n) { sink += n * 29; }
static void (*const scans[])(long) = {scan_first, scan_second};
static void (*choose_scan(void))(long) { return scans[slow]; }
void scan(long) __attribute__((ifunc("choose_scan")));

APART void credit(long n) { sink -= n; }
APART void refund(long n) { sink -= n; }

APART void reserve(void) { sink += 31; }
void __lib_reserve(void) __attribute__((alias("reserve")));
void book(void) __attribute__((weak, alias("reserve")));

int main(void) {
  for (long i = 0; i < 10; i++) scale(sink & 1, 7);
  for (long i = 0; i < 3; i++) scale_pointer(i, i);
  for (long i = 0; i < 4; i++) walk(i), climb(i), guard(i), watch(i), sum(i), scan(i);
  walk_rest(1), climb_rest(1), climb_rest(2);
  promoted(), private(), reserve(), reserve();
  credit(1), refund(1), refund(2);
}
