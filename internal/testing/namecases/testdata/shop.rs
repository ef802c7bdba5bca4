use std::hint::black_box;

struct Cart(u64);
struct Bag<T>(T);

trait Priced {
    fn cost(&self) -> u64;
}

impl Cart {
    #[inline(never)]
    fn fill(&mut self, n: u64) {
        self.0 += black_box(n);
    }
}

mod checkout {
    impl super::Cart {
        #[inline(never)]
        pub fn empty(&mut self) {
            self.0 = std::hint::black_box(0);
        }
    }
}

impl<T: Copy> Bag<T> {
    #[inline(never)]
    fn glance(&self) -> T {
        black_box(self.0)
    }
}

impl Priced for Cart {
    #[inline(never)]
    fn cost(&self) -> u64 {
        black_box(self.0) + 1
    }
}

impl<T> Priced for Bag<T> {
    #[inline(never)]
    fn cost(&self) -> u64 {
        black_box(7)
    }
}

fn main() {
    let mut cart = Cart(0);
    for i in 0..3 {
        cart.fill(i);
        black_box(cart.cost());
    }
    cart.empty();
    black_box((Bag(1u8).glance(), Bag(1.5f64).glance(), Bag(1u8).cost(), cart.0));
}
