//! The step before a call that takes buffers.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pinwatch_trace::{Access, Hold};
use pinwatch_tracker::{Call as Seen, HashedSlots, Tickets};

use super::abi::{Abi, Family};
use super::arguments::Arguments;
use super::{Inside, is_profiled};
use crate::dispatch::Call;
use crate::hooks::cuda::markers;
use crate::host::HINTS;
use crate::session::Tracker;
use crate::{guard, session};

/// Lists the buffers of a call. It may stop early, where an argument is not valid.
pub type Describe = fn(&mut Arguments) -> Option<()>;

/// In place, since the list is large enough for a move to cost time.
#[inline(always)]
fn fill(arguments: &mut Arguments, hold: Hold, describe: Describe) {
    arguments.outlasts_call = hold != Hold::Call;
    describe(arguments);
    if hold == Hold::Call {
        return;
    }
    if arguments.arrays.is_some()
        && let Some(first) = arguments.buffers.first_mut()
    {
        first.arrays = arguments.arrays.take();
    }
    for buffer in arguments.buffers.iter_mut().filter(|buffer| buffer.hold == Hold::Call) {
        // What the library may both read and write for a whole epoch is a window or the like.
        let is_exposed = hold == Hold::Epoch && buffer.access == Access::ReadWrite;
        buffer.hold = if is_exposed { Hold::Exposure } else { hold };
    }
}

pub fn described<'a>(
    call: &'a Call,
    mpi: &'a Inside,
    hold: Hold,
    describe: Describe,
) -> Arguments<'a> {
    let mut arguments = Arguments::new(call, mpi);
    fill(&mut arguments, hold, describe);
    arguments
}

/// The transfers of a call.
#[derive(Default)]
pub struct Begun {
    pub tickets: Tickets,
    /// Whether the size of what is received matters.
    pub wants_size: bool,
    /// See [`Tracker::expect_request`].
    pub is_expected: bool,
}

/// By return address: whether the latest call from there had to ask the library about its arguments.
static ASKERS: HashedSlots<AtomicBool, 1024> = HashedSlots([const { AtomicBool::new(false) }; _]);

/// Recorded before the call, which may be the one that kills the job. `request` is the address of
/// the variable, for [`Hold::Request`].
#[inline(never)]
pub fn begin(
    call: &Call,
    mpi: &Inside,
    (hold, request): (Hold, usize),
    describe: Describe,
    begun: &mut Begun,
) {
    // Most calls can be described within their step, which spares them a change of stacks.
    let asks = ASKERS.at(call.return_address() as u64);
    let within_step = |tracker: &mut Tracker, seen: &Seen| {
        let mut arguments = Arguments::new(call, mpi);
        fill(&mut arguments, hold, describe);
        let is_whole = !arguments.has_asked.get();
        is_whole.then(|| begun.record(&arguments, mpi, (hold, request), tracker, seen)).is_some()
    };
    if asks.load(Relaxed)
        || HINTS.has_markers()
        || session::observe_call(call, within_step) == Some(false)
    {
        session::shielded(|| {
            let mut arguments = Arguments::new(call, mpi);
            fill(&mut arguments, hold, describe);
            if asks.load(Relaxed) != arguments.has_asked.get() {
                asks.store(arguments.has_asked.get(), Relaxed);
            }
            markers::ask(None, |_| arguments.buffers.iter().map(|buffer| buffer.span));
            session::observe_call(call, |tracker, seen| {
                begun.record(&arguments, mpi, (hold, request), tracker, seen)
            });
        });
    }
    guard::around_transfer();
}

impl Begun {
    #[inline(always)]
    fn record(
        &mut self,
        arguments: &Arguments,
        mpi: &Inside,
        (hold, request): (Hold, usize),
        tracker: &mut Tracker,
        seen: &Seen,
    ) {
        let call = arguments.call;
        mpi.enter(call, tracker, seen);
        tracker.begin_transfers(seen, &arguments.buffers, &mut self.tickets);
        match hold {
            Hold::Call => self.wants_size = tracker.wants_size(&self.tickets),
            Hold::Request => {
                let (place, envelope) = (place(call, mpi, request), mpi.envelope(call, tracker));
                self.is_expected = tracker.expect_request(place, &self.tickets, envelope);
            }
            _ => {}
        }
    }
}

/// The variable that holds a request. Open MPI's Fortran bindings pass a copy, whose address says
/// nothing.
#[inline]
pub fn place(call: &Call, mpi: &Abi, address: usize) -> u64 {
    if mpi.family == Family::OpenMpi && is_profiled(call) { 0 } else { address as u64 }
}
