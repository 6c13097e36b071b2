//! `ibv_post_send` and its kin, which are inline calls through a device's table.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use once_cell::race::OnceBool;
use pinwatch_trace::{Span, WorkRequest};
use pinwatch_tracker::Posted;

use super::{Context, NO_SUCH_CALL, Segment};
use crate::dispatch::{Call, Hook};
use crate::host::HINTS;
use crate::session;

const SEND_INLINE: u32 = 8;
/// Write, write with immediate data, and read.
const REMOTE_OPCODES: [u32; 3] = [0, 1, 4];

/// Each with its position in the table.
static HOOKS: [(usize, Hook); 3] = [
    (20, hook("ibv_post_srq_recv", post_receives)),
    (25, hook("ibv_post_send", post_sends)),
    (26, hook("ibv_post_recv", post_receives)),
];

/// `struct ibv_recv_wr`, which is also how `struct ibv_send_wr` begins.
#[repr(C)]
struct Request {
    id: u64,
    next: *const Request,
    segments: *const Segment,
    segment_count: i32,
}

/// `struct ibv_send_wr`.
#[repr(C)]
struct SendRequest {
    start: [u32; 7],
    opcode: u32,
    flags: u32,
    immediate: u32,
    remote_address: u64,
    remote_key: u32,
}

/// The key and the address of a peer's memory.
pub type Target = (u32, u64);

pub const fn hook(name: &'static str, run: fn(&mut Call) -> usize) -> Hook {
    Hook { symbol: name, name, run, if_missing: NO_SUCH_CALL }
}

pub fn wrap_table_of(context: &Context) {
    wrap_entries(&context.operations, &HOOKS)
}

pub fn wrap_entries(table: &[AtomicUsize], hooks: &'static [(usize, Hook)]) {
    for (position, hook) in hooks.iter().filter(|_| are_watched()) {
        let real = table[*position].load(Relaxed);
        if real != 0 {
            table[*position].store(crate::hooks::wrap(hook, real), Relaxed);
        }
    }
}

fn are_watched() -> bool {
    static WANTED: OnceBool = OnceBool::new();
    WANTED.get_or_init(|| {
        let is_wanted =
            || std::env::var_os("PINWATCH_WORK_REQUESTS").is_none_or(|value| value != "0");
        session::shielded(is_wanted) == Some(true)
    })
}

/// # Safety
/// The second argument must be a list of requests, each with its array of segments.
unsafe fn requests(call: &Call) -> impl Iterator<Item = (*const Request, &[Segment])> {
    // SAFETY: passed on to the caller.
    unsafe {
        let first = Some(call.arguments[1] as *const Request).filter(|it| !it.is_null());
        let all = std::iter::successors(first, |&it| Some((*it).next).filter(|it| !it.is_null()));
        all.filter(|&it| (*it).segment_count > 0).map(|it| {
            (it, std::slice::from_raw_parts((*it).segments, (*it).segment_count as usize))
        })
    }
}

fn post_sends(call: &mut Call) -> usize {
    // SAFETY: the call takes a queue pair and a list of send requests.
    unsafe {
        for (request, segments) in requests(call) {
            let request = &*request.cast::<SendRequest>();
            let target = (request.remote_key, request.remote_address);
            let target = REMOTE_OPCODES.contains(&request.opcode).then_some(target);
            note(call, segments.iter().copied(), request.flags & SEND_INLINE != 0, target);
        }
    }
    call.forward()
}

fn post_receives(call: &mut Call) -> usize {
    // SAFETY: the call takes a queue and a list of requests.
    unsafe { requests(call).for_each(|(_, it)| note(call, it.iter().copied(), false, None)) };
    call.forward()
}

/// Comes before the real call: the damage may be done, and the job dead, before that returns.
/// The library copies inline data itself, through no key.
///
/// # Safety
/// The first argument must be a queue, which begins with a pointer to its context.
#[inline]
pub unsafe fn note(
    call: &Call,
    segments: impl Iterator<Item = Segment>,
    is_inline: bool,
    target: Option<Target>,
) {
    session::take_reports(call.name());
    // SAFETY: passed on to the caller.
    let adapter = unsafe { (**(call.arguments[0] as *const *const Context)).device } as u64;
    let (remote_key, mut remote_address) = target.unwrap_or_default();
    for Segment { address, length, local_key } in segments {
        let request =
            WorkRequest { local_key, remote: target.is_some(), remote_key, remote_address };
        let posted =
            Posted { adapter, span: Span::new(address, length.into()), request, is_inline };
        if HINTS.has_stale_keys() && !is_inline || posted.may_prove_peer_stale(&HINTS) {
            session::observe(call.name(), |tracker, seen| tracker.posted(seen, &posted));
        }
        remote_address = remote_address.wrapping_add(length.into());
    }
}
