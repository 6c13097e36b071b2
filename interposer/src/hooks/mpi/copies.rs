//! Under `--watch-access`: gives MPI private copies of pending buffers, so that any access to the
//! buffers themselves is the program's.

use std::collections::VecDeque;

use pinwatch_trace::{Coverage, Hold, MemoryKind};
use pinwatch_tracker::{Buffer, Ticket, WatchPlan};

use super::abi::Abi;
use super::arguments::Arguments;
use super::queries::{REQUEST_FREE, REQUEST_STATUS};
use crate::dispatch::Call;
use crate::hooks::accesses::copy::PrivateCopy;
use crate::hooks::accesses::substitutions::{self, Holder, Substitution};
use crate::host::watch::pool;
use crate::os::guarded::Guarded;
use crate::os::{side_stack, sys};
use crate::session::{self, watches};

/// The requests that the program has freed while they were active. We free each once it is
/// complete, since only then can its copy be used again.
static ADOPTED: Guarded<VecDeque<usize>> = Guarded::new(VecDeque::new());

/// A call whose arguments point to private copies.
pub struct Redirected {
    pub call: Call,
    copies: Vec<PrivateCopy>,
}

impl Redirected {
    fn new(call: &Call) -> Self {
        Self { call: Call { ..*call }, copies: Vec::new() }
    }

    fn add(&mut self, argument: usize, copy: PrivateCopy) {
        let address = &mut self.call.arguments[argument];
        *address = address.wrapping_add(copy.offset() as usize);
        self.copies.push(copy);
    }

    /// Copies and watches the buffers of the transfers that a call has just begun.
    pub fn for_transfers(arguments: Arguments, tickets: &[Ticket]) -> Option<Self> {
        let mut redirected = Self::new(arguments.call);
        for (&ticket, argument) in tickets.iter().zip(arguments.addresses) {
            let Some(plan) = plan(ticket) else { continue };
            let mut copy = new_copy(&plan.buffer);
            copy.take_if(|copy| !copy.begin(Some(ticket)));
            watch(ticket, plan, copy.is_some());
            copy.into_iter().for_each(|copy| redirected.add(argument, copy));
        }
        (!redirected.copies.is_empty()).then_some(redirected)
    }

    /// For a call that makes a persistent request, which keeps the addresses that it is given.
    pub fn for_persistent(arguments: Arguments) -> Option<Self> {
        let mut redirected = Self::new(arguments.call);
        for (buffer, argument) in arguments.buffers.iter().zip(arguments.addresses) {
            let is_gpus = |kind| matches!(kind, MemoryKind::Device | MemoryKind::Managed);
            let is_on_gpu =
                session::record(|it| it.blocks_over(buffer.span).any(|it| is_gpus(it.kind)));
            (buffer.hold == Hold::Request && buffer.is_exact() && !is_on_gpu?).then_some(())?;
            let mut copy = new_copy(buffer)?;
            copy.fill().then(|| redirected.add(argument, copy))?;
        }
        (!redirected.copies.is_empty()).then_some(redirected)
    }

    /// The call has succeeded. Its `request` or its `owner` will end the use of the copies.
    pub fn keep(mut self, request: Option<u64>, owner: Option<u64>, is_persistent: bool) {
        if is_persistent {
            // MPICH copies a gather's own part as it makes the request, and not at each start.
            let _ = side_stack::run(|| self.copies.iter_mut().for_each(|it| it.pass_on(false)));
        }
        let (request, target) = (request.map(|it| it as usize), self.copies[0].buffer.peer);
        let owner = owner.map(|owner| (owner, target));
        substitutions::add(Substitution { copies: self.copies, request, owner, is_persistent });
    }
}

fn plan(ticket: Ticket) -> Option<WatchPlan> {
    session::record(|tracker| tracker.plan_watch(ticket))?
}

fn new_copy(buffer: &Buffer) -> Option<PrivateCopy> {
    let copy = PrivateCopy::new(buffer.clone());
    copy.is_none().then(|| session::record(|tracker| tracker.report(&pool::FULL)));
    copy
}

fn watch(ticket: Ticket, plan: WatchPlan, is_copied: bool) {
    watches::step("", |step| match is_copied {
        true => step.start(ticket, plan, true),
        false => step.tracker.watching(ticket, Coverage::Nothing, false),
    });
}

/// Before a persistent request is started, and after the tracker has been told.
#[inline(never)]
pub fn starting(request: usize) {
    let _ = side_stack::run(|| {
        let tickets = session::record(|it| it.tickets_of(request as u64)).unwrap_or_default();
        let are_copied = substitutions::of_persistent(request, |copies| {
            let begin =
                |(at, copy): (usize, &mut PrivateCopy)| copy.begin(tickets.get(at).copied());
            copies.iter_mut().enumerate().map(begin).collect::<Vec<_>>()
        });
        for (at, &ticket) in tickets.iter().enumerate() {
            let is_copied = are_copied.as_ref().and_then(|it| it.get(at)) == Some(&true);
            if let Some(plan) = plan(ticket) {
                watch(ticket, plan, is_copied);
            }
        }
    });
}

/// `cutoff` is [`substitutions::cutoff`] from before the call that has completed the request.
#[inline]
pub fn completed(request: usize, cutoff: u64) {
    substitutions::end(Holder::Request(request), cutoff, &|_| true);
}

/// Returns whether the request is complete, and has its copies given back if so.
fn reclaim(abi: &Abi, request: usize) -> bool {
    let (cutoff, mut flag) = (substitutions::cutoff(), 0i32);
    let arguments = [request, sys::address_of_mut(&mut flag), abi.status_ignore];
    // SAFETY: the request has not been freed, and the flag is writable.
    let is_complete = !unsafe { REQUEST_STATUS.succeeds(arguments) } || flag != 0;
    is_complete.then(|| completed(request, cutoff)).is_some()
}

fn free(mut request: usize) {
    // SAFETY: the request is ours, and takes no more than a word.
    unsafe { REQUEST_FREE.succeeds([sys::address_of_mut(&mut request)]) };
}

/// For `MPI_Request_free`. Returns whether we have taken over the request.
#[inline(never)]
pub fn adopt(call: &Call, abi: &Abi, request: usize) -> bool {
    let is_adopted = substitutions::abandoned(request)
        && !reclaim(abi, request)
        && ADOPTED.with(|adopted| adopted.push_back(request)).is_some();
    // SAFETY: the argument points to the handle, of which the low bytes come first.
    is_adopted.then(|| unsafe {
        let null = (&raw const abi.request_null).cast::<u8>();
        null.copy_to(call.arguments[0] as *mut u8, abi.handle_bytes())
    });
    is_adopted
}

/// For the end of each call, while there are any copies.
#[inline(never)]
pub fn after_call(abi: &Abi) {
    // Two for each call outpace any program that frees one request with every other call.
    for _ in 0..2 {
        match ADOPTED.with(VecDeque::pop_front).flatten() {
            Some(request) if reclaim(abi, request) => free(request),
            Some(request) => _ = ADOPTED.with(|adopted| adopted.push_back(request)),
            None => break,
        }
    }
    substitutions::pass_on_arrivals();
}

/// Runs a call that shuts MPI or a session down.
pub fn finalizing(call: &Call) -> usize {
    ADOPTED.with(std::mem::take).into_iter().flatten().for_each(free);
    let result = call.forward();
    if call.name() == "MPI_Finalize" {
        watches::step(call.name(), |step| step.end_all(false));
        substitutions::open_all();
    }
    result
}
