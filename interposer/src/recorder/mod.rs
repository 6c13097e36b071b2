//! Decides what goes into the trace, and what must stay there.
//!
//! The recorder judges nothing. It indexes what is alive, so that it can skip what touches
//! nothing, fold what repeats, and keep every record that a verdict could need.

mod arrivals;
mod blocks;
mod buffer;
mod cadence;
mod decay;
mod denials;
mod episodes;
mod flight;
mod folds;
mod forks;
mod gpu;
mod guard;
mod holders;
mod identity;
mod interference;
mod lane;
mod log;
mod messages;
mod releases;
mod requests;
mod sampling;
mod starts;
mod table;
mod transfers;
mod usage;
mod watches;
mod work_requests;

use pinwatch_trace::{Route, facts};

pub use self::blocks::NewBlock;
pub use self::buffer::{Buffer, Buffers, Caller, Outcome};
pub use self::gpu::{
    Begun, Extent, GpuBlock, LEGACY_STREAM, Parameters, Shape, Side, Stream, Work,
    is_kind_in_doubt, may_be_gpu_block,
};
pub use self::guard::{Delivery, Outlived, is_repair_due};
pub use self::holders::{NewHolder, smallest_tracked_block};
pub use self::identity::host_name;
pub use self::lane::{Pass, Shortcut};
pub use self::log::cutoff;
pub use self::requests::wants_sizes;
pub use self::starts::may_hold_buffer_in_flight;
pub use self::transfers::{Ticket, Tickets};
pub use self::usage::Space;
pub use self::work_requests::{Posted, has_stale_keys};
use crate::hooks::mpi::{KnownTypes, Verification};
use crate::modules::Loaded;
use crate::options;
use crate::storage::Storage;

pub struct Recorder {
    pub log: log::Log,
    pub datatypes: KnownTypes,
    pub verification: Verification,
    pub usage: usage::Usage,
    guard: guard::Guard,
    blocks: blocks::Blocks,
    gpu: gpu::Gpu,
    holders: holders::Holders,
    watches: watches::Watches,
    sampling: sampling::Sampling,
    folds: folds::Folds,
    flight: flight::Flight,
    lane: lane::Lane,
    starts: starts::Starts,
    interferences: interference::Interferences,
    work_requests: work_requests::Repeats,
    messages: messages::Messages,
    denials: denials::Denials,
    children: Vec<forks::Child>,
    arrivals: Vec<arrivals::Arrival>,
    episodes: episodes::Episodes,
    requests: requests::Requests,
}

impl Recorder {
    pub fn new(storage: Storage, forked_from: Option<u32>) -> Self {
        let mut log = log::Log::new(storage);
        identity::describe_process(&mut log, forked_from);
        if options::verifies() {
            log.fact(facts::VERIFIED, "");
        }
        let mut recorder = Self {
            log,
            usage: Default::default(),
            guard: Default::default(),
            datatypes: Default::default(),
            blocks: Default::default(),
            gpu: Default::default(),
            holders: Default::default(),
            watches: Default::default(),
            sampling: sampling::Sampling::new(),
            folds: Default::default(),
            lane: lane::Lane::new(),
            flight: Default::default(),
            starts: Default::default(),
            interferences: Default::default(),
            work_requests: Default::default(),
            messages: Default::default(),
            denials: Default::default(),
            children: Default::default(),
            arrivals: Default::default(),
            verification: Default::default(),
            episodes: Default::default(),
            requests: Default::default(),
        };
        if options::guards() {
            recorder.start_guarding();
        }
        if options::measures() {
            recorder.start_measuring();
        }
        recorder
    }

    pub fn modules_changed(&mut self, loaded: Vec<Loaded>) {
        self.folds.forget_shortcuts();
        // The loader unmaps a library's static buffers without passing a wrapper.
        for span in self.log.set_modules(loaded) {
            self.released("dlclose", Route::Unmap, span.outer_pages(crate::arch::PAGE), cutoff());
            // Another library may bring other lines to the same addresses.
            self.folds.start_afresh(&mut self.log);
        }
    }
}
