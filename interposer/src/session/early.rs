//! Under `--memory`: the large reservations that precede the first MPI or CUDA call.
//!
//! There is no tracker yet, and most processes never get one, so they wait in a fixed list.

use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrayvec::ArrayVec;
use pinwatch_trace::{Affects, Site, Span};
use pinwatch_tracker::{Call, Gap, Space, SpaceEvent};

use crate::os::thread::Thread;
use crate::os::{options, side_stack};
use crate::session;

const SMALLEST: u64 = 1 << 20;

type Stack = ArrayVec<u64, 32>;

struct Reservation {
    name: &'static str,
    space: Space,
    span: Span,
    stack: Stack,
}

/// Never waited for. What is missed thereby is attributed to no call, or mended by the first measurement.
static LIST: Mutex<ArrayVec<Reservation, 1024>> = Mutex::new(ArrayVec::new_const());
static IS_OVER: AtomicBool = AtomicBool::new(false);
static HAS_OVERFLOWED: AtomicBool = AtomicBool::new(false);
static OVERFLOW: Gap = Gap {
    name: "early-reservations",
    affects: Affects::Detail,
    text: "too many large reservations came before the first MPI or CUDA call to say who made each one",
};

#[inline]
pub fn is_listing() -> bool {
    options::measures() && !IS_OVER.load(Relaxed)
}

pub fn reserved(name: &'static str, space: Space, span: Span) {
    let add = || {
        let Ok(mut list) = LIST.try_lock() else { return };
        let is_full =
            list.try_push(Reservation { name, space, span, stack: stack_here() }).is_err();
        HAS_OVERFLOWED.fetch_or(is_full, Relaxed);
    };
    if span.len() >= SMALLEST {
        let _ = Thread::current().preserving_errno(|| side_stack::run(add));
    }
}

pub fn released(span: Span) {
    if span.len() >= SMALLEST
        && let Ok(mut list) = LIST.try_lock()
    {
        list.retain(|reservation| !span.contains(reservation.span));
    }
}

/// Runs once the tracker knows the loaded modules.
pub fn hand_over() {
    if IS_OVER.swap(true, Relaxed) || !options::measures() {
        return;
    }
    let Ok(list) = LIST.try_lock() else { return };
    session::record(|tracker| {
        if HAS_OVERFLOWED.load(Relaxed) {
            tracker.report(&OVERFLOW);
        }
        for Reservation { name, space, span, stack } in list.iter() {
            let site =
                Site { call: tracker.call_id(name), stack: tracker.host().stacks.id_of(stack) };
            tracker.space(&Call::named(name).at(site), SpaceEvent::Reserved(*space, *span));
        }
    });
}

/// By the C runtime's unwinder, which needs no list of modules.
fn stack_here() -> Stack {
    const GO_ON: c_int = 0;
    const END: c_int = 5;
    unsafe extern "C" {
        fn _Unwind_Backtrace(
            visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
            stack: *mut c_void,
        ) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    }
    extern "C" fn visit(frame: *mut c_void, stack: *mut c_void) -> c_int {
        // SAFETY: the unwinder has just passed this frame, and the stack that it was given.
        let (address, stack) =
            unsafe { (_Unwind_GetIP(frame) as u64, &mut *stack.cast::<Stack>()) };
        if address != 0 && stack.try_push(address).is_ok() { GO_ON } else { END }
    }
    let mut stack = Stack::new();
    // SAFETY: the unwinder only hands `stack` on to `visit`.
    unsafe { _Unwind_Backtrace(visit, (&raw mut stack).cast()) };
    stack
}
