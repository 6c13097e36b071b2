//! MPI, in any of its binary interfaces.
//!
//! Both `MPI_X` and `PMPI_X` are exported: Fortran bindings and tools in front of us call the
//! second. A call inside another is recorded only if a callback of the program's makes it, so each
//! is recorded once.

mod abi;
mod arguments;
mod collectives;
mod completion;
mod copies;
mod datatypes;
mod decoding;
mod extensions;
mod io;
pub mod jumps;
mod lifecycle;
mod listeners;
mod local;
mod one_sided;
mod open_mpi;
mod point_to_point;
mod queries;
mod synchronizing;
mod transfer;
mod verify;
mod waiting;

use pinwatch_trace::Site;
use pinwatch_tracker::Entered;

use self::abi::Abi;
use self::waiting::Waiting;
use crate::dispatch::{Binding, Call};
use crate::hooks::accesses::substitutions;
use crate::hooks::cuda::readback;
use crate::host::{Code, HINTS};
use crate::os::options;
use crate::os::thread::Thread;
use crate::session::measure;
use crate::{guard, session};

/// `MPI_ERR_OTHER` or its neighbour `MPI_ERR_INTERN`, depending on the interface.
const NO_SUCH_CALL: usize = 16;

/// Declares hooks as `"Name" ["suffix", ...] => hook`, where `_c` is the large-count form.
macro_rules! mpi_hooks {
    ($($name:literal [$($suffix:literal),*] => $run:expr,)*) => {
        pub static BINDINGS: &[&$crate::dispatch::Binding] = &[$($(
            $crate::hooks::mpi::mpi_hooks!(@one "MPI_", $name, $suffix, $run),
            $crate::hooks::mpi::mpi_hooks!(@one "PMPI_", $name, $suffix, $run),
        )*)*];
    };
    (@traits $name:literal) => {
        &const { $crate::hooks::mpi::Traits::of($name) }
    };
    (@one $prefix:literal, $name:literal, $suffix:literal, $run:expr) => {
        $crate::dispatch::exported!(
            concat!($prefix, $name, $suffix),
            concat!("MPI_", $name, $suffix),
            $crate::hooks::mpi::NO_SUCH_CALL,
            |call| $crate::hooks::mpi::outermost(call, $crate::hooks::mpi::mpi_hooks!(@traits $name), $run)
        )
    };
}
use mpi_hooks;

pub fn bindings() -> impl Iterator<Item = &'static Binding> {
    let families = [
        point_to_point::BINDINGS,
        completion::BINDINGS,
        collectives::BINDINGS,
        collectives::EXTENSIONS,
        extensions::BINDINGS,
        one_sided::BINDINGS,
        io::BINDINGS,
        local::BINDINGS,
        synchronizing::BINDINGS,
        synchronizing::EXTENSIONS,
        lifecycle::BINDINGS,
        datatypes::BINDINGS,
        verify::BINDINGS,
        waiting::BINDINGS,
    ];
    families.into_iter().flatten().copied()
}

pub fn forget_addresses() {
    if Abi::forget_if_unloaded() {
        queries::IMPORTS.iter().for_each(|import| import.forget());
        datatypes::forget_predefined();
        verify::forget_addresses();
    }
}

/// What a call's name says about it.
struct Traits {
    shows_completion: bool,
    waiting: Waiting,
}

impl Traits {
    const fn of(name: &str) -> Self {
        Self {
            shows_completion: synchronizing::may_show_completion(name),
            waiting: Waiting::of(name),
        }
    }
}

fn outermost(call: &mut Call, traits: &Traits, run: fn(&mut Call, &Abi) -> usize) -> usize {
    let is_nested = Thread::current().mpi_call.get().is_some();
    if is_nested && !is_from_callback(call) || !session::begin() && !substitutions::are_any() {
        return call.forward();
    }
    let inside_call = InsideCall::enter(call, traits);
    let result = jumps::or_else(&|| inside_call.leave(), || inside(call, run));
    if result as i32 == 0 {
        traits.waiting.note_results(call);
    }
    inside_call.leave();
    result
}

/// What must be undone when a call ends. It is kept small, since it lies on the program's stack.
struct InsideCall {
    outer_call: Option<&'static str>,
    outer_site: Site,
    entered: Option<Entered>,
    shows_completion: bool,
}

impl InsideCall {
    #[inline(never)]
    fn enter(call: &Call, traits: &Traits) -> Self {
        let thread = Thread::current();
        Self {
            outer_call: thread.mpi_call.replace(Some(call.name())),
            outer_site: thread.mpi_site.take(),
            entered: traits.waiting.enter(call),
            shows_completion: traits.shows_completion,
        }
    }

    #[inline(never)]
    fn leave(&self) {
        self.entered.map(|entered| session::record(|tracker| tracker.leave(entered)));
        let thread = Thread::current();
        thread.mpi_call.set(self.outer_call);
        thread.mpi_site.set(self.outer_site);
        if self.shows_completion {
            HINTS.note_news_of_peers();
        }
    }
}

#[inline(always)]
fn inside(call: &mut Call, run: fn(&mut Call, &Abi) -> usize) -> usize {
    session::take_reports(call.name());
    guard::around_transfer();
    let cutoff = session::cutoff();
    let result = match Abi::current() {
        Some(abi) => measure::around(call.name(), || run(call, abi)),
        None => call.forward(),
    };
    if substitutions::are_any() {
        Abi::current().map(copies::after_call);
    }
    if options::verifies() {
        readback::serve(cutoff);
    }
    guard::around_transfer();
    result
}

/// The library calls itself, and a tool behind us passes each call on by its `PMPI_` name.
#[cold]
fn is_from_callback(call: &Call) -> bool {
    let ends_requests = || completion::BINDINGS.iter().any(|it| it.hook().name == call.name());
    match session::record(|it| it.host().stacks.code_at(call.return_address as u64)) {
        Some(Code::FortranBinding) => true,
        Some(Code::Program | Code::Unknown) => !is_profiled(call),
        // A callback's last call may be a jump, which returns straight to the library.
        Some(Code::Communication) => !is_profiled(call) && ends_requests(),
        _ => false,
    }
}

fn is_profiled(call: &Call) -> bool {
    call.hook().symbol.starts_with('P')
}
