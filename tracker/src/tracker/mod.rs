//! One method for each thing that hooks observe. It only tells the parts, in the right order.

mod accesses;
mod beginning;
mod communicators;
mod guard;
mod ipc;
mod launches;
mod lifetimes;
mod memory;
mod registrations;
mod transfers;
mod whereabouts;
mod work;

use pinwatch_trace::{Entry, Ring, Site, Span, facts};

pub use self::launches::{Launched, Plan};
pub use self::whereabouts::UNRECORDED_SIGNALS;
pub use self::work::{Begun, Markers};
use crate::accounting::Accounting;
use crate::checks::Checks;
use crate::host::{Call, Gap, Host, Options};
use crate::log::{Alarm, Kept, Log};
use crate::memory::Memory;
use crate::repair::Repair;
use crate::streams::Streams;
use crate::transfers::{Requests, Transfers, Waits};

pub struct Tracker<H: Host> {
    log: Log<H>,
    memory: Memory,
    transfers: Transfers,
    requests: Requests,
    waits: Waits,
    endings: Vec<Kept>,
    streams: Streams,
    accounting: Accounting,
    checks: Checks,
    /// Only under `--guard`.
    repair: Option<Repair>,
    captured: communicators::Captured,
    /// Whether a communication library has started.
    communicates: bool,
    /// Around all memory that a GPU could ever reach.
    gpu_envelope: Span,
    /// When a communication library was last given a transfer, or zero.
    latest_message: u64,
}

/// The trace itself.
impl<H: Host> Tracker<H> {
    pub fn new(host: H, storage: H::Storage, pid: u32, options: Options) -> Self {
        let mut log = Log::new(host, storage, pid, options);
        log.fact(facts::LINKED, "");
        log.fact(facts::PAGE_SIZE, &options.page.to_string());
        if options.verifies() {
            log.fact(facts::VERIFIED, "");
        }
        if options.watches_accesses {
            log.fact(facts::ACCESSES_WATCHED, "");
        }
        let (transfers, requests, streams) = Default::default();
        let (memory, checks) =
            (Memory::new(options.witnesses), Checks::new(options.verified_messages));
        let repair = options.guard_bound.map(|bound| Repair::new(&mut log, bound));
        let accounting = Accounting::new(&mut log);
        Self {
            log,
            memory,
            transfers,
            requests,
            waits: Waits::default(),
            endings: Vec::new(),
            streams,
            accounting,
            checks,
            repair,
            captured: Vec::new(),
            communicates: false,
            gpu_envelope: Span::default(),
            latest_message: 0,
        }
    }

    pub fn host(&mut self) -> &mut H {
        &mut self.log.host
    }

    pub fn ring(&mut self) -> &mut Ring<H::Storage> {
        self.log.ring_mut()
    }

    /// Whether something has been written since the last asking that must reach the file now.
    #[inline]
    pub fn take_urgency(&mut self) -> bool {
        self.log.take_urgency()
    }

    pub fn fact(&mut self, key: &str, value: &str) {
        self.communicates |= key == facts::RANK;
        self.log.fact(key, value);
    }

    pub fn stated(&self, key: &str) -> Option<&str> {
        self.log.stated(key)
    }

    pub fn has_fact(&self, key: &str) -> bool {
        self.log.has_fact(key)
    }

    /// States what this run cannot show, for a reason that is no limit of ours.
    pub fn blind_spot(&mut self, name: &str, explanation: &str) {
        self.log.fact(&[facts::BLIND_SPOT, name].concat(), explanation);
    }

    pub fn report(&mut self, gap: &'static Gap) {
        self.log.report(gap);
    }

    pub fn enable_alarms(&mut self) {
        self.log.enable_alarms();
    }

    #[inline]
    pub fn has_alarm(&self) -> bool {
        self.log.has_alarm()
    }

    pub fn take_alarm(&mut self) -> Option<Alarm> {
        self.log.take_alarm()
    }

    pub fn call_name(&self, id: u16) -> &'static str {
        self.log.call_name(id)
    }

    pub fn define(&mut self, entry: &Entry) {
        self.log.define(entry);
    }

    pub fn site(&mut self, call: &Call) -> Site {
        self.log.site(call)
    }

    pub fn call_id(&mut self, name: &'static str) -> u16 {
        self.log.call_id(name)
    }

    pub fn next_seq(&mut self) -> u64 {
        self.log.next_seq()
    }
}
