//! Work that panics or runs out of memory is abandoned, and its caller goes on.
//!
//! This builds the library's lowest layer into a program, with the same heap and panic hook.

#[path = "../src/os/mod.rs"]
#[allow(dead_code, unused_imports)]
mod os;

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;

use pinwatch_trace::Stop;

use self::os::{arena, side_stack};

/// The test harness would hang at its end, on the panic hook's lock that abandoned work still holds.
fn main() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        side_stack::abandon(Stop::Panic);
        report(panic);
        std::process::exit(1)
    }));
    work_runs_on_another_stack_and_gives_its_result();
    an_allocation_that_fails_ends_its_work_and_leaves_the_heap_usable();
    a_panic_ends_only_the_innermost_work();
}

fn work_runs_on_another_stack_and_gives_its_result() {
    let here = 0u8;
    let there = side_stack::run(|| (&raw const *black_box(&[0u8; 64 << 10])).addr()).unwrap();
    assert!(there.abs_diff((&raw const here).addr()) > 1 << 20);
    assert_eq!(side_stack::origin(), None);
}

fn a_panic_ends_only_the_innermost_work() {
    let kept = black_box([1u64, 2, 3, 4, 5]);
    let outer = side_stack::run(|| (side_stack::run(|| kept[black_box(9)]), kept[4]));
    assert_eq!(outer, Ok((Err(Stop::Panic), 5)));
    assert_eq!(side_stack::run(|| kept.iter().sum::<u64>()), Ok(15));
}

fn an_allocation_that_fails_ends_its_work_and_leaves_the_heap_usable() {
    assert!(arena::reserve());
    let allocate = |bytes| {
        side_stack::run(|| {
            // SAFETY: the layout is not empty.
            unsafe { arena::Arena.alloc(Layout::array::<u8>(bytes).unwrap()) }.is_null()
        })
    };
    assert_eq!(allocate(1 << 30), Err(Stop::Memory));
    assert_eq!(allocate(1 << 20), Ok(false));
}
