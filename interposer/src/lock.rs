//! The recorder's lock. Nothing that could wait for another lock runs under it, so it cannot
//! deadlock; and a wait for it is bounded, in case its holder was stopped for good.
//!
//! Most processes call MPI from one thread. So a thread that keeps taking the lock is favoured: it
//! enters with plain stores, and another thread pays for the ordering by `membarrier`.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::*, compiler_fence};

use crate::sys;

const SPINS: u32 = 200;
const NAP_MICROSECONDS: i64 = 50;
/// Counted rather than timed, so that suspending the whole job does not use up the patience.
const NAPS: u32 = 100_000;
/// Ending a favour takes microseconds, so it is earned by this many turns in a row.
const STREAK: u32 = 2048;
/// How many threads can ever be favoured. Seats are not reused, and seat 0 stands for none.
const SEATS: usize = 64;

const MEMBARRIER_PRIVATE_EXPEDITED: usize = 1 << 3;
const MEMBARRIER_REGISTER_PRIVATE_EXPEDITED: usize = 1 << 4;

pub struct Lock {
    favoured: AtomicUsize,
    /// Whether the thread of each seat is inside by favour, or about to find that it cannot be.
    inside: [AtomicBool; SEATS],
    taken: AtomicBool,
    can_favour: AtomicBool,
    // Used only while `taken`.
    last_thread: AtomicUsize,
    streak: AtomicU32,
    seats_given: AtomicUsize,
}

/// Must be given back to [`Lock::release`].
pub struct Held<'a>(&'a AtomicBool);

fn membarrier(command: usize) -> bool {
    // SAFETY: takes no pointers.
    unsafe { sys::call(libc::SYS_membarrier, [command, 0, 0]) }.is_ok()
}

impl Lock {
    pub const fn new() -> Self {
        Self {
            favoured: AtomicUsize::new(SEATS),
            inside: [const { AtomicBool::new(false) }; SEATS],
            taken: AtomicBool::new(false),
            can_favour: AtomicBool::new(false),
            last_thread: AtomicUsize::new(0),
            streak: AtomicU32::new(0),
            seats_given: AtomicUsize::new(0),
        }
    }

    /// Best done while the process has one thread. With more it takes the kernel milliseconds.
    pub fn allow_favours(&self) {
        self.can_favour.store(membarrier(MEMBARRIER_REGISTER_PRIVATE_EXPEDITED), Relaxed);
    }

    /// For a forked child.
    pub fn reset(&self) {
        self.favoured.store(SEATS, Relaxed);
        self.inside.iter().for_each(|inside| inside.store(false, Relaxed));
        self.taken.store(false, Relaxed);
        self.allow_favours();
    }

    /// `seat` is the calling thread's own. `None` if the holder does not let go, or `is_pointless`
    /// says that waiting is.
    #[inline(always)]
    pub fn acquire(&self, seat: &Cell<usize>, is_pointless: fn() -> bool) -> Option<Held<'_>> {
        self.acquire_by_favour(seat).or_else(|| self.acquire_plainly(seat, is_pointless))
    }

    #[inline(always)]
    pub fn acquire_by_favour(&self, seat: &Cell<usize>) -> Option<Held<'_>> {
        let seat = Some(seat.get()).filter(|&seat| seat != 0)?;
        let inside = &self.inside[seat % SEATS];
        inside.store(true, Relaxed);
        // Whoever ends the favour turns this into a full fence.
        compiler_fence(SeqCst);
        if self.favoured.load(Acquire) == seat {
            return Some(Held(inside));
        }
        inside.store(false, Release);
        None
    }

    #[inline(always)]
    pub fn release(&self, held: Held) {
        held.0.store(false, Release);
    }

    #[inline(never)]
    fn acquire_plainly(&self, seat: &Cell<usize>, is_pointless: fn() -> bool) -> Option<Held<'_>> {
        wait(is_pointless, || !self.taken.load(Relaxed) && !self.taken.swap(true, Acquire))?;
        if let Some(inside) = self.inside.get(self.favoured.load(Relaxed)) {
            self.favoured.store(SEATS, SeqCst);
            // A filter installed since may refuse the call. Then time must drain the other's stores.
            if !membarrier(MEMBARRIER_PRIVATE_EXPEDITED) {
                self.can_favour.store(false, Relaxed);
                sys::nap(10_000);
            }
            wait(is_pointless, || !inside.load(Acquire))?;
        }
        let is_again = self.last_thread.load(Relaxed) == sys::address_of(seat);
        let streak = if is_again { self.streak.load(Relaxed).wrapping_add(1) } else { 0 };
        self.last_thread.store(sys::address_of(seat), Relaxed);
        self.streak.store(streak, Relaxed);
        if streak == STREAK && self.can_favour.load(Relaxed) {
            self.favour(seat);
        }
        Some(Held(&self.taken))
    }

    #[cold]
    fn favour(&self, seat: &Cell<usize>) {
        if seat.get() == 0 && self.seats_given.load(Relaxed) + 1 < SEATS {
            seat.set(self.seats_given.fetch_add(1, Relaxed) + 1);
        }
        if seat.get() != 0 {
            self.favoured.store(seat.get(), Relaxed);
        }
    }
}

#[inline]
fn wait(is_pointless: fn() -> bool, mut attempt: impl FnMut() -> bool) -> Option<()> {
    let mut retries = (0..SPINS + NAPS).take_while(|_| !is_pointless());
    let retry = |number| {
        if number < SPINS { std::hint::spin_loop() } else { sys::nap(NAP_MICROSECONDS) }
    };
    while !attempt() {
        retries.next().map(retry)?;
    }
    Some(())
}
