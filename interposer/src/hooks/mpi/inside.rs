//! What every MPI call of the program's goes through, around its own hook.

use std::cell::Cell;
use std::ops::Deref;

use pinwatch_tracker::{Call as Seen, Entered, Envelope};

use super::abi::{self, Abi};
use super::waiting::Waiting;
use super::{completion, copies, is_profiled, jumps, synchronizing};
use crate::dispatch::Call;
use crate::hooks::accesses::substitutions;
use crate::hooks::cuda::readback;
use crate::host::{Code, HINTS};
use crate::os::options;
use crate::os::thread::Thread;
use crate::session::{Tracker, measure};
use crate::{guard, session};

/// What is known of a hook before it runs.
pub struct Traits {
    run: fn(&mut Call, &Inside) -> usize,
    /// It calls [`Inside::enter`] itself, in a step that it takes anyway.
    enters_itself: bool,
    shows_completion: bool,
    waiting: Waiting,
}

impl Traits {
    pub const fn of(name: &str, enters_itself: bool, run: fn(&mut Call, &Inside) -> usize) -> Self {
        let shows_completion = synchronizing::may_show_completion(name);
        Self { run, enters_itself, shows_completion, waiting: Waiting::of(name) }
    }
}

/// For a library whose handles we would misread.
static UNKNOWN: Traits =
    Traits { waiting: Waiting::NEVER, ..Traits::of("", false, |call, _| call.forward()) };

/// A call that is under way. It is kept small, since it lies on the program's stack.
pub struct Inside {
    abi: &'static Abi,
    traits: &'static Traits,
    outer_call: Option<&'static str>,
    /// Until the trace says that the call has returned.
    entered: Cell<Option<Entered>>,
}

impl Deref for Inside {
    type Target = Abi;

    #[inline(always)]
    fn deref(&self) -> &Abi {
        self.abi
    }
}

#[inline(never)]
pub fn outermost(call: &mut Call, traits: &'static Traits) -> usize {
    let outer_call = Thread::current().mpi_call.get();
    if outer_call.is_some() && !is_from_callback(call)
        || !session::begin() && !substitutions::are_any()
    {
        return call.forward();
    }
    Thread::current().mpi_call.set(Some(call.name()));
    let (abi, traits) = Abi::current().map_or((&abi::STANDARD, &UNKNOWN), |abi| (abi, traits));
    let inside = Inside { abi, traits, outer_call, entered: Cell::new(None) };
    let result = jumps::or_else(&|| inside.end(), || inside.run(call));
    inside.end();
    result
}

impl Inside {
    #[inline(always)]
    fn run(&self, call: &mut Call) -> usize {
        if !self.traits.enters_itself {
            self.enter_now(call);
        }
        if !options::has_extras() {
            return self.run_hook(call);
        }
        self.run_with_extras(call)
    }

    #[inline(always)]
    fn run_hook(&self, call: &mut Call) -> usize {
        let result = (self.traits.run)(call, self);
        if self.traits.waiting.makes_communicator() && result as i32 == 0 {
            self.traits.waiting.note_communicator(call, self);
        }
        result
    }

    #[inline(never)]
    fn run_with_extras(&self, call: &mut Call) -> usize {
        session::take_reports(call.name());
        guard::around_transfer();
        let cutoff = session::cutoff();
        let result = measure::around(call.name(), || self.run_hook(call));
        if substitutions::are_any() {
            copies::after_call(self);
        }
        if options::verifies() {
            readback::serve(cutoff);
        }
        guard::around_transfer();
        result
    }

    /// For the first step of a hook that takes one before the real call.
    #[inline(always)]
    pub fn enter(&self, call: &Call, tracker: &mut Tracker, seen: &Seen) {
        if self.traits.enters_itself {
            self.note_entry(call, tracker, seen);
        }
    }

    /// In place of [`Self::enter`], where no such step is taken.
    #[inline]
    pub fn enter_alone(&self, call: &Call) {
        if self.traits.enters_itself {
            self.enter_now(call);
        }
    }

    #[inline(never)]
    fn enter_now(&self, call: &Call) {
        if self.traits.waiting.blocks() || HINTS.has_stack_buffers() {
            session::observe_call(call, |tracker, seen| self.note_entry(call, tracker, seen));
        } else {
            session::take_reports(call.name());
        }
    }

    #[inline(always)]
    fn note_entry(&self, call: &Call, tracker: &mut Tracker, seen: &Seen) {
        if HINTS.has_stack_buffers() {
            tracker.check_frames(seen);
        }
        if self.traits.waiting.blocks() {
            self.entered.set(self.traits.waiting.enter(call, self, tracker, seen));
        }
    }

    /// A hook that takes a step after the real call may spare another by calling this in it.
    #[inline(always)]
    pub fn leave(&self, tracker: &mut Tracker) {
        if let Some(entered) = self.entered.take() {
            tracker.leave(entered);
        }
    }

    /// Whom the call's request is for.
    #[inline(always)]
    pub fn envelope(&self, call: &Call, tracker: &Tracker) -> Envelope {
        self.traits.waiting.envelope(call, self, tracker)
    }

    #[inline(always)]
    fn end(&self) {
        if self.entered.get().is_some() {
            self.leave_now();
        }
        Thread::current().mpi_call.set(self.outer_call);
        if self.traits.shows_completion {
            HINTS.note_news_of_peers();
        }
    }

    #[inline(never)]
    fn leave_now(&self) {
        session::record(|tracker| self.leave(tracker));
    }
}

/// The library calls itself, and a tool behind us passes each call on by its `PMPI_` name.
#[cold]
fn is_from_callback(call: &Call) -> bool {
    let ends_requests = || completion::BINDINGS.iter().any(|it| it.hook().name == call.name());
    match session::record(|it| it.host().stacks.code_at(call.return_address() as u64)) {
        Some(Code::FortranBinding) => true,
        Some(Code::Program | Code::Unknown) => !is_profiled(call),
        // A callback's last call may be a jump, which returns straight to the library.
        Some(Code::Communication) => !is_profiled(call) && ends_requests(),
        _ => false,
    }
}
