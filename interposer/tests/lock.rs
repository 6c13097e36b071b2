//! The tracker's lock under loom, which tries the orders in which threads may see its stores.

#[path = "../src/os/lock.rs"]
mod lock;

use std::rc::Rc;

use loom::cell::UnsafeCell;
use loom::sync::atomic;
use loom::thread;

use self::lock::Lock;

/// Each thread adds one under the lock, unless it gives up after `patience` attempts. loom fails
/// the run if two accesses to the count are not ordered.
fn count_with(threads: usize, patience: u32, is_locked: bool) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        // All of loom's threads run on one of the system's.
        let shared = Rc::new((Lock(atomic::AtomicBool::new(false)), UnsafeCell::new(0)));
        let spawn = |_| {
            let shared = shared.clone();
            thread::spawn(move || {
                // SAFETY: loom checks that nothing else accesses the cell meanwhile.
                let add = || shared.1.with_mut(|count| unsafe { *count += 1 });
                let wait = |attempts| {
                    thread::yield_now();
                    attempts < patience
                };
                if is_locked { shared.0.with(wait, add) } else { true.then(add) }.is_some()
            })
        };
        let threads: Vec<_> = (0..threads).map(spawn).collect();
        let added = threads.into_iter().map(|it| usize::from(it.join().unwrap())).sum::<usize>();
        // SAFETY: the other threads have ended.
        let count = shared.0.with(|_| false, || shared.1.with(|count| unsafe { *count }));
        assert_eq!(count, Some(added), "the lock is free again, and no addition was lost");
        assert!(added > 0);
    });
}

#[test]
fn work_under_the_lock_is_ordered() {
    count_with(2, 4, true);
}

#[test]
fn a_thread_that_gives_up_leaves_the_lock_to_the_others() {
    count_with(3, 2, true);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn the_same_work_without_the_lock_is_caught() {
    count_with(2, 0, false);
}

#[test]
fn a_reset_frees_the_lock_of_a_holder_that_no_longer_exists() {
    loom::model(|| {
        let lock = Lock(atomic::AtomicBool::new(true));
        assert_eq!(lock.with(|_| false, || ()), None);
        lock.reset();
        assert_eq!(lock.with(|_| false, || ()), Some(()));
    });
}
