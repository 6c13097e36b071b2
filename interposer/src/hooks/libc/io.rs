//! Under `--watch-access`: the calls that have the kernel touch a buffer. That raises no signal,
//! and on a protected page the call would fail.

use pinwatch_trace::Operation::{self, Load, Store};
use pinwatch_trace::{Sensor, Span};

use crate::dispatch::{Binding, Call, gated};
use crate::hooks::accesses::substitutions;
use crate::os::sys;
use crate::os::thread::Thread;
use crate::session::watches::{self, ARE_ANY};

static BINDINGS: &[&Binding] = &[
    gated!(ARE_ANY, "read", "read", |call| bytes(call, Store)),
    gated!(ARE_ANY, "__read_chk", "read", |call| bytes(call, Store)),
    gated!(ARE_ANY, "pread", "pread", |call| bytes(call, Store)),
    gated!(ARE_ANY, "pread64", "pread", |call| bytes(call, Store)),
    gated!(ARE_ANY, "recv", "recv", |call| bytes(call, Store)),
    gated!(ARE_ANY, "readv", "readv", |call| vector(call, Store)),
    gated!(ARE_ANY, "fread", "fread", |call| items(call, Store, 1)),
    gated!(ARE_ANY, "__fread_chk", "fread", |call| items(call, Store, 2)),
    gated!(ARE_ANY, "write", "write", |call| bytes(call, Load)),
    gated!(ARE_ANY, "pwrite", "pwrite", |call| bytes(call, Load)),
    gated!(ARE_ANY, "pwrite64", "pwrite", |call| bytes(call, Load)),
    gated!(ARE_ANY, "send", "send", |call| bytes(call, Load)),
    gated!(ARE_ANY, "writev", "writev", |call| vector(call, Load)),
    gated!(ARE_ANY, "fwrite", "fwrite", |call| items(call, Load, 1)),
];

/// Done early, since the first call may come from a signal handler.
pub fn resolve() {
    BINDINGS.iter().for_each(|binding| _ = binding.real());
}

fn bytes(call: &Call, operation: Operation) -> usize {
    transfer(call, operation, 1, [Span::new(call.word(1), call.word(2))].into_iter())
}

/// Argument `size` is that of an item, and their count follows it.
fn items(call: &Call, operation: Operation, size: usize) -> usize {
    let span = Span::new(call.word(0), call.word(size).saturating_mul(call.word(size + 1)));
    transfer(call, operation, call.word(size), [span].into_iter())
}

fn vector(call: &Call, operation: Operation) -> usize {
    let is_valid = (1..=libc::UIO_MAXIOV).contains(&call.int(2)) && sys::is_readable(call.word(1));
    // SAFETY: the program passed an array of that many pairs of an address and a length.
    let part = |index| unsafe { *(call.arguments[1] as *const [u64; 2]).add(index) };
    let parts = (0..if is_valid { call.int(2) as usize } else { 0 }).map(part);
    transfer(call, operation, 1, parts.map(|[start, length]| Span::new(start, length)))
}

/// The call returns how many `unit`s it has moved.
fn transfer(
    call: &Call,
    operation: Operation,
    unit: u64,
    spans: impl Iterator<Item = Span> + Clone,
) -> usize {
    let thread = Thread::current();
    if thread.is_in_library() || thread.is_in_gpu_call.get() {
        return call.forward();
    }
    if operation == Load {
        spans.for_each(|span| judge(call, span, Load));
        return call.forward();
    }
    // It may fill less than it has room for, so it is judged afterwards.
    let mut is_watched = false;
    watches::step(call.name(), |step| {
        for (ticket, _) in
            spans.clone().flat_map(|it| step.forbidding(it, Store)).collect::<Vec<_>>()
        {
            is_watched = true;
            step.unprotect(ticket);
        }
    });
    let result = call.forward();
    let mut left = ((result as i64).max(0) as u64).saturating_mul(unit);
    for span in spans.filter(|_| is_watched) {
        judge(call, Span::new(span.start, span.len().min(left)), Store);
        left = left.saturating_sub(span.len());
    }
    result
}

fn judge(call: &Call, span: Span, operation: Operation) {
    let accessed = watches::step(call.name(), |step| {
        let accessed = step.forbidding(span, operation);
        accessed.iter().for_each(|&(it, at)| step.accessed(it, at, operation, Sensor::Argument));
        accessed
    });
    accessed.into_iter().flatten().for_each(|(ticket, _)| substitutions::open(ticket));
}
