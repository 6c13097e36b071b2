//! Registered buffers and windows. NCCL finds both by address alone, and hears of no release.

use pinwatch_trace::{Pinner, Site, Span};
use pinwatch_tracker::Call as Seen;
use rustc_hash::FxHashMap;

use super::{groups, is_accepted, nccl_hooks};
use crate::dispatch::Call;
use crate::session::{self, Locked, cutoff};

nccl_hooks! {
    "ncclCommRegister" => register,
    "ncclCommDeregister" => deregister,
    "ncclCommWindowRegister" => register_window,
    "ncclCommWindowDeregister" => deregister,
}

/// By communicator and handle. A buffer inside a registered one gets that one's handle, even if its
/// memory has gone, and the last deregistration ends it.
static REFERENCES: Locked<FxHashMap<(u64, u64), u64>> = Locked::new();

fn register(call: &Call) -> usize {
    let result = call.forward();
    if result as i32 == 0 {
        // SAFETY: the call has just written the handle there.
        let handle = unsafe { call.pointee(3) }.unwrap_or(0);
        let span = Span::new(call.word(1), call.word(2));
        add_reference(call.name(), None, (call.word(0), handle), span);
    }
    result
}

/// A handle of zero says that NCCL has skipped the registration.
fn add_reference(name: &'static str, site: Option<Site>, key: (u64, u64), span: Span) {
    let (communicator, handle @ 1..) = key else { return };
    REFERENCES.with(|references, tracker| {
        if *references.entry(key).and_modify(|count| *count += 1).or_insert(1) == 1 {
            let seen = site.map_or_else(|| session::call(name), |it| Seen::named(name).at(it));
            tracker.registered_with(&seen, communicator, handle, span);
        }
    });
}

fn register_window(call: &Call) -> usize {
    groups::forward(call, |group, tracker| {
        let (name, communicator, handle_at) = (call.name(), call.word(0), call.arguments[3]);
        let (site, span) =
            (tracker.site(&session::call(name)), Span::new(call.word(1), call.word(2)));
        group.at_end.push(Box::new(move || {
            // SAFETY: NCCL has accepted the pointer, which the program must keep valid until then.
            let handle = unsafe { (handle_at as *const u64).read_volatile() };
            add_reference(name, Some(site), (communicator, handle), span);
        }))
    })
}

fn deregister(call: &Call) -> usize {
    let (cutoff, result, key) = (cutoff(), call.forward(), (call.word(0), call.word(1)));
    if is_accepted(result) {
        REFERENCES.with(|references, tracker| match references.remove(&key) {
            Some(count @ 2..) => _ = references.insert(key, count - 1),
            _ => tracker.deregistered(&session::call(call.name()), Pinner::Network, key.1, cutoff),
        });
    }
    result
}

pub fn communicator_ended(communicator: u64) {
    REFERENCES.with(|references, _| references.retain(|&(owner, _), _| owner != communicator));
}
