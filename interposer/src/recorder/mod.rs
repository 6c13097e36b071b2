//! Decides what goes into the trace, and what must stay there.
//!
//! The recorder judges nothing. It indexes what is alive, so that it can skip what touches
//! nothing, fold what repeats, and keep every record that a verdict could need.

mod blocks;
mod decay;
mod episodes;
mod holders;
mod identity;
mod log;
mod releases;
mod requests;
mod sampling;
mod table;
mod transfers;
mod watches;
mod work_requests;

use pinwatch_trace::Route;

pub use self::blocks::NewBlock;
pub use self::holders::{NewHolder, smallest_tracked_block};
pub use self::identity::host_name;
pub use self::log::cutoff;
pub use self::requests::{AwaitedSize, wants_sizes};
pub use self::transfers::{Buffer, Buffers, Caller, Outcome, Ticket, Tickets};
pub use self::work_requests::{Posted, has_stale_keys};
use crate::hooks::mpi::KnownTypes;
use crate::modules::Loaded;
use crate::storage::Storage;

pub struct Recorder {
    pub log: log::Log,
    pub datatypes: KnownTypes,
    blocks: blocks::Blocks,
    holders: holders::Holders,
    watches: watches::Watches,
    sampling: sampling::Sampling,
    folds: transfers::Folds,
    episodes: episodes::Episodes,
    requests: requests::Requests,
}

impl Recorder {
    pub fn new(storage: Storage, forked_from: Option<u32>) -> Self {
        let mut log = log::Log::new(storage);
        identity::describe_process(&mut log, forked_from);
        Self {
            log,
            datatypes: Default::default(),
            blocks: Default::default(),
            holders: Default::default(),
            watches: Default::default(),
            sampling: sampling::Sampling::new(),
            folds: Default::default(),
            episodes: Default::default(),
            requests: Default::default(),
        }
    }

    pub fn modules_changed(&mut self, loaded: Vec<Loaded>) {
        // The loader unmaps a library's static buffers without passing a wrapper.
        for span in self.log.set_modules(loaded) {
            self.released("dlclose", Route::Unmap, span.outer_pages(crate::arch::PAGE), cutoff());
        }
    }
}
