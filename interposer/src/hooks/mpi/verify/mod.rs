//! `--verify`: takes the checksum of each point-to-point message as it leaves and as it arrives.
//!
//! This wraps the ordinary hooks, and costs them one branch when it is off.

mod content;
mod ranks;

use pinwatch_trace::{Message, Site};
use rustc_hash::FxHashMap;

use self::content::Content;
use self::ranks::Source;
use super::abi::{Abi, Family};
use super::transfer::{Status, made};
use super::{mpi_hooks, queries};
use crate::dispatch::Call;
use crate::os::{options, sys};
use crate::session;
use crate::session::{Locked, cutoff};

mpi_hooks! {
    "Mprobe" [""] => |call, abi| probe(call, abi, None, 3),
    "Improbe" [""] => |call, abi| probe(call, abi, Some(3), 4),
}

/// Positions of arguments. A buffer's address is followed by its count and datatype.
#[derive(Clone, Copy)]
pub struct Signature {
    /// The buffer, the peer and the tag.
    pub send: Option<[usize; 3]>,
    /// The buffer, and the peer or else the message.
    pub receive: Option<[usize; 2]>,
    pub communicator: Option<usize>,
    pub end: End,
}

#[derive(Clone, Copy)]
pub enum End {
    Return,
    Status(usize),
    Request(usize),
    Persistent(usize),
}

#[derive(Clone, Copy)]
struct Outgoing {
    content: Content,
    peer: i32,
    tag: i32,
}

#[derive(Clone, Copy)]
struct Incoming {
    content: Content,
    source: Source,
    site: Site,
    posted: u64,
}

static STATE: Locked<Verification> = Locked::new();

#[derive(Default)]
struct Verification {
    /// By request, each with when it got that handle. A handle has two only while another thread's
    /// completion is not yet recorded.
    receiving: FxHashMap<usize, Vec<(u64, Incoming)>>,
    persistent_sends: FxHashMap<usize, Outgoing>,
    persistent_receives: FxHashMap<usize, Incoming>,
    probed: FxHashMap<usize, Source>,
}

pub fn forget_addresses() {
    content::IMPORTS.iter().chain(ranks::IMPORTS).for_each(|import| import.forget());
}

#[inline(always)]
pub fn around(
    call: &mut Call,
    abi: &Abi,
    signature: &Signature,
    run: impl FnOnce(&mut Call) -> usize,
) -> usize {
    if !options::verifies() {
        return run(call);
    }
    let mut run = Some(run);
    verified(call, abi, signature, &mut |call| run.take().map_or(0, |run| run(call)))
}

#[cold]
fn verified(
    call: &mut Call,
    abi: &Abi,
    signature: &Signature,
    run: &mut dyn FnMut(&mut Call) -> usize,
) -> usize {
    let Some(Some(prepared)) = session::shielded(|| prepare(call, abi, signature)) else {
        return run(call);
    };
    let mut own_status = Status::default();
    if let End::Status(status) = signature.end
        && call.arguments[status] == abi.status_ignore
    {
        call.arguments[status] = sys::address_of_mut(&mut own_status);
    }
    let result = run(call);
    session::shielded(|| conclude(call, abi, signature.end, *prepared, result as i32 == 0));
    result
}

/// What is known of a call's messages before it is made.
struct Prepared {
    site: Site,
    outgoing: Option<Outgoing>,
    message: Option<Message>,
    incoming: Option<Incoming>,
}

fn site_of(call: &Call) -> Option<Site> {
    session::observe(call.name(), |tracker, seen| tracker.site(seen))
}

fn prepare(call: &Call, abi: &Abi, signature: &Signature) -> Option<Box<Prepared>> {
    let (site, posted) = (site_of(call)?, cutoff());
    let communicator = signature.communicator.map(|index| call.arguments[index]);
    let outgoing = signature.send.and_then(|[buffer, peer, tag]| {
        let peer = ranks::in_world(abi, communicator?, call.int(peer))?;
        Some(Outgoing { content: Content::of(call, abi, buffer)?, peer, tag: call.int(tag) })
    });
    let incoming = signature.receive.and_then(|[buffer, from]| {
        let source = match communicator {
            Some(communicator) => Source::of(abi, communicator, call.int(from)),
            None => take_probed(abi, call.arguments[from]),
        }?;
        let content = Content::of(call, abi, buffer);
        content.is_none().then(|| source.release());
        Some(Incoming { content: content?, source, site, posted })
    });
    let is_persistent = matches!(signature.end, End::Persistent(_));
    let message = outgoing.filter(|_| !is_persistent).map(|outgoing| outgoing.message(abi, posted));
    Some(Box::new(Prepared { site, outgoing, message, incoming }))
}

fn conclude(call: &Call, abi: &Abi, end: End, prepared: Prepared, succeeded: bool) {
    let Prepared { site, outgoing, message, incoming } = prepared;
    if let Some((outgoing, message)) = outgoing.zip(message).filter(|_| succeeded) {
        session::record(|tracker| tracker.message(site, outgoing.content.span, message));
    }
    let request = |index| made(call, abi, index) as usize;
    match (end, succeeded) {
        (End::Persistent(index), true) => {
            STATE.with(|state, _| {
                state.persistent_sends.extend(outgoing.map(|it| (request(index), it)));
                state.persistent_receives.extend(incoming.map(|it| (request(index), it)));
            });
            return;
        }
        (End::Request(index), true) if let Some(incoming) = incoming => {
            await_arrival(request(index), incoming)
        }
        (end, _) if let Some(incoming) = incoming => {
            if let (End::Status(status), true) = (end, succeeded) {
                // SAFETY: the receive has just filled that status.
                unsafe { incoming.arrived(abi, call.arguments[status]) };
            }
            incoming.release();
        }
        _ => {}
    }
    outgoing.inspect(|outgoing| outgoing.content.release());
}

fn await_arrival(request: usize, incoming: Incoming) {
    STATE.with(|state, tracker| {
        state.receiving.entry(request).or_default().push((tracker.next_seq(), incoming))
    });
}

/// Called before persistent requests are started.
#[cold]
pub fn starting(call: &Call, abi: &Abi, request: usize) {
    let (site, posted) = (site_of(call), cutoff());
    let known = STATE.with(|state, _| {
        (
            state.persistent_sends.get(&request).copied(),
            state.persistent_receives.get(&request).copied(),
        )
    });
    let Some(((outgoing, incoming), site)) = known.zip(site) else { return };
    if let Some(outgoing) = outgoing {
        let message = outgoing.message(abi, posted);
        session::record(|tracker| tracker.message(site, outgoing.content.span, message));
    }
    incoming.inspect(|&incoming| await_arrival(request, Incoming { site, posted, ..incoming }));
}

#[cold]
pub fn renamed(old: usize, new: usize) {
    STATE.with(|state, _| {
        let Verification { receiving, persistent_sends, persistent_receives, .. } = state;
        receiving.remove(&old).map(|it| receiving.insert(new, it));
        persistent_sends.remove(&old).map(|it| persistent_sends.insert(new, it));
        persistent_receives.remove(&old).map(|it| persistent_receives.insert(new, it));
    });
}

/// A request that began by `cutoff` has ended, with `status` if it succeeded.
///
/// # Safety
/// The status must be that request's.
#[cold]
pub unsafe fn completed(abi: &Abi, request: usize, cutoff: u64, status: Option<usize>) {
    let taken = STATE.with(|state, _| {
        let Verification { receiving, persistent_receives, .. } = state;
        let waiting = receiving.get_mut(&request)?;
        let (_, incoming) =
            waiting.remove(waiting.iter().rposition(|&(since, _)| since <= cutoff)?);
        waiting.is_empty().then(|| receiving.remove(&request));
        Some((incoming, persistent_receives.contains_key(&request)))
    });
    if let Some((incoming, is_persistent)) = taken.flatten() {
        // SAFETY: passed on to the caller.
        status.and_then(|status| unsafe { incoming.arrived(abi, status) });
        if !is_persistent {
            incoming.release();
        }
    }
}

#[cold]
pub fn freed(abi: &Abi, request: usize) {
    // SAFETY: there is no status.
    unsafe { completed(abi, request, cutoff(), None) };
    let known = STATE.with(|state, _| {
        let Verification { persistent_sends, persistent_receives, .. } = state;
        (persistent_sends.remove(&request), persistent_receives.remove(&request))
    });
    let (outgoing, incoming) = known.unwrap_or_default();
    outgoing.inspect(|outgoing| outgoing.content.release());
    incoming.inspect(|incoming| incoming.release());
}

/// A matched receive is not told its communicator, so that is noted here. The status follows `message`.
fn probe(call: &mut Call, abi: &Abi, flag: Option<usize>, message: usize) -> usize {
    let result = call.forward();
    // SAFETY: the call has succeeded, so it has written the flag.
    let is_matched = || flag.is_none_or(|flag| unsafe { call.pointee::<i32>(flag) } != Some(0));
    if options::verifies()
        && result as i32 == 0
        && is_matched()
        && let Some(source) = Source::of(abi, call.arguments[2], call.int(0))
    {
        // SAFETY: the call has matched a message, and written its handle there.
        let handle = unsafe { abi.handle_at(call.arguments[message], 0) };
        STATE.with(|state, _| state.probed.insert(handle, source));
    }
    result
}

fn take_probed(abi: &Abi, place: usize) -> Option<Source> {
    // SAFETY: the argument points to a message handle.
    let handle = (place != 0).then(|| unsafe { abi.handle_at(place, 0) })?;
    STATE.with(|state, _| state.probed.remove(&handle))?
}

impl Outgoing {
    fn message(self, abi: &Abi, posted: u64) -> Message {
        self.content.message(abi, true, [self.peer, self.tag], self.content.size, posted)
    }
}

impl Incoming {
    /// # Safety
    /// `status` must point to this receive's status.
    unsafe fn arrived(self, abi: &Abi, status: usize) -> Option<()> {
        let source_and_tag = status + if abi.family == Family::Mpich { 8 } else { 0 };
        // SAFETY: passed on to the caller.
        let (bytes, [source, tag]) = unsafe {
            (queries::received_bytes(abi, status)?, *(source_and_tag as *const [i32; 2]))
        };
        let peer = (bytes > 0).then(|| self.source.in_world(abi, source))??;
        let message = self.content.message(abi, false, [peer, tag], bytes, self.posted);
        session::record(|tracker| tracker.message(self.site, self.content.span, message))
    }

    fn release(self) {
        self.content.release();
        self.source.release();
    }
}
