//! The CUDA driver API. Every runtime, shared or static, ends up here.

mod contexts;
mod copies;
mod lookup;
mod memory;

use pinwatch_trace::Site;

use crate::hook::{Binding, Call};
use crate::recorder::{Recorder, cutoff};
use crate::thread::{Scoped, Thread};
use crate::{modules, session};

const ERROR_NOT_FOUND: usize = 500;

/// `"base name" ["suffix", ...] => hook`. Only the suffixes with 64-bit sizes are listed.
macro_rules! driver_hooks {
    ($($name:literal [$($suffix:literal),*] => $run:expr,)*) => {
        pub static BINDINGS: &[&$crate::hook::Binding] = &[$($(
            $crate::hook::exported!(concat!($name, $suffix), $name, super::ERROR_NOT_FOUND, $run),
        )*)*];
    };
}
use driver_hooks;

pub fn bindings() -> impl Iterator<Item = &'static Binding> {
    [lookup::BINDINGS, memory::BINDINGS, contexts::BINDINGS, copies::BINDINGS]
        .into_iter()
        .flatten()
        .copied()
}

pub fn forget_addresses() {
    contexts::IMPORTS.iter().chain(memory::IMPORTS).for_each(|import| import.forget());
}

/// A driver call that has returned.
struct Finished {
    site: Site,
    /// See [`cutoff`].
    cutoff: u64,
    error: i32,
}

/// Forwards a call that makes or ends memory, and then runs `after` outside the recorder.
/// Pages that the driver releases meanwhile are laid to this call.
fn lifetime_call(call: &Call, after: impl FnOnce(&Finished)) -> usize {
    let thread = Thread::current();
    if thread.is_in_driver() || !session::begin() {
        return call.forward();
    }
    modules::refresh();
    let Some(site) = session::record(|recorder| recorder.log.here(call.name())) else {
        return call.forward();
    };
    let (cutoff, _in_driver) = (cutoff(), Scoped::set(&thread.driver_call, site));
    let result = call.forward();
    after(&Finished { site, cutoff, error: result as i32 });
    result
}

impl Finished {
    fn record_success(&self, step: impl FnOnce(&mut Recorder)) {
        if self.error == 0 {
            session::record(step);
        }
    }
}
