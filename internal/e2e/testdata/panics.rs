// Panics unwind to one of several frames. Both the catcher and a destructor call
// marker, as the constructs in C++ do.
use std::panic;

extern "C" {
    fn gettid() -> i32;
    fn write(fd: i32, data: *const i32, size: usize) -> isize;
    fn read(fd: i32, data: *mut i32, size: usize) -> isize;
}

#[no_mangle]
#[inline(never)]
extern "C" fn marker() -> isize {
    unsafe {
        let mut tid = gettid();
        write(1, &tid, 4) + read(0, &mut tid, 1)
    }
}

struct Guard(bool);

impl Drop for Guard {
    fn drop(&mut self) {
        if self.0 {
            marker();
        }
    }
}

#[inline(never)]
fn descend(depth: u32, catcher: u32) {
    let _guard = Guard(depth == 3);
    if depth == 4 {
        panic::resume_unwind(Box::new(()));
    }
    if depth != catcher {
        descend(depth + 1, catcher);
    } else if panic::catch_unwind(|| descend(depth + 1, catcher)).is_err() {
        marker();
    }
}

fn main() {
    for i in 0..std::env::args().nth(2).unwrap().parse::<u32>().unwrap() {
        descend(0, i % 3);
    }
}
