//! The start and end of MPI, when the stack that it chose is looked at.

use std::ffi::CStr;

use pinwatch_trace::{Exit, facts};

use super::Inside;
use super::abi::Family;
use super::queries::Communicator;
use super::{copies, listeners, mpi_hooks, open_mpi};
use crate::dispatch::{Call, invoke};
use crate::host::signals;
use crate::os::{elf, options, sys};
use crate::session;

mpi_hooks! {
    "Init" [""] => init,
    "Init_thread" [""] => init,
    "Finalize" [""] => finalize,
    "Abort" [""] => abort,
    "Session_init" [""] => connect,
    // With sessions, a library may choose its transports only here.
    "Comm_create_from_group" [""] => connect,
    "Session_finalize" [""] => finalize,
}

pub fn state(key: &str, value: impl ToString) {
    session::record(|tracker| tracker.fact(key, &value.to_string()));
}

fn init(call: &mut Call, mpi: &Inside) -> usize {
    signals::give_back_fatal();
    let result = connect(call, mpi);
    signals::take_fatal();
    if let Some(world) =
        (result as i32 == 0).then(|| Communicator::of(mpi, mpi.comm_world)).flatten()
    {
        state(facts::RANK, world.rank);
        state(facts::WORLD_SIZE, world.size);
    }
    result
}

fn connect(call: &mut Call, mpi: &Inside) -> usize {
    let result = call.forward();
    if result as i32 == 0 {
        sys::preserving_errno(|| {
            session::refresh_modules();
            session::shielded(|| {
                listeners::subscribe();
                describe_network_layers();
                if mpi.family == Family::OpenMpi {
                    open_mpi::describe();
                }
            })
        });
    }
    result
}

fn finalize(call: &mut Call, _: &Inside) -> usize {
    // A transport that connects lazily may have turned the cache on since the start.
    session::shielded(open_mpi::state_leave_pinned);
    let result =
        if options::watches_accesses() { copies::finalizing(call) } else { call.forward() };
    state(facts::FINALIZED, "");
    result
}

fn abort(call: &mut Call, _: &Inside) -> usize {
    let ending = session::endings::note(call.name(), Exit::Abort, call.int(1));
    let result = call.forward();
    session::endings::went_on(ending);
    result
}

fn describe_network_layers() {
    if let Some(version) = elf::next("ucp_get_version_string") {
        // SAFETY: the function takes nothing and returns a static string.
        state(
            facts::UCX_VERSION,
            unsafe { CStr::from_ptr(invoke(version, []) as _) }.to_string_lossy(),
        );
    }
    if let Some(version) = elf::next("fi_version") {
        // SAFETY: the function takes nothing and returns an integer.
        let version = unsafe { invoke(version, []) } as u32;
        state(facts::LIBFABRIC_VERSION, format_args!("{}.{}", version >> 16, version & 0xffff));
        if std::path::Path::new("/sys/class/cxi").exists() {
            state(facts::SLINGSHOT, "");
        }
    }
}
