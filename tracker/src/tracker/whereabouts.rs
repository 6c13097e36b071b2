//! The tracker's side of what explains a hang or a crash: the call that each thread is in, and how
//! the process ends.

use pinwatch_trace::tallies::WEIGHT;
use pinwatch_trace::{Affects, Communicator, Ending, Note, Span};

use super::Tracker;
use crate::host::{Call, Cap, Gap, Host};
use crate::transfers::{Entered, Envelope};

/// The first one is the cause, unless its handler has gone on in a way that was not seen.
const ENDINGS: Cap = Cap::lossy(8, &UNRECORDED_SIGNALS);
pub static UNRECORDED_SIGNALS: Gap = Gap {
    name: "signals",
    affects: Affects::Detail,
    text: "the program handled so many faults itself that later ones were not recorded, so the cause \
           of a crash may be missing",
};

impl<H: Host> Tracker<H> {
    /// Before a call that may block until its `envelopes` are served.
    #[inline(always)]
    pub fn enter(
        &mut self,
        call: &Call,
        envelopes: impl Iterator<Item = Envelope>,
    ) -> Option<Entered> {
        let site = self.log.site(call);
        self.waits.enter(&mut self.log, site, envelopes.map(|it| (site, it)))
    }

    /// Before a call that may block until the `requests` are complete.
    #[inline(always)]
    pub fn enter_wait(
        &mut self,
        call: &Call,
        requests: impl Iterator<Item = u64>,
    ) -> Option<Entered> {
        let site = self.log.site(call);
        let awaited = requests.filter_map(|it| self.requests.awaited(&self.transfers, it));
        self.waits.enter(&mut self.log, site, awaited)
    }

    #[inline]
    pub fn leave(&mut self, entered: Entered) {
        self.waits.leave(&self.log, entered);
    }

    pub fn communicator_made(&mut self, call: &Call, handle: u64, made: Communicator) {
        self.waits.communicator_made(&mut self.log, call, handle, made);
    }

    pub fn communicator_freed(&mut self, handle: u64) {
        self.waits.communicator_freed(handle);
    }

    /// The sequence number of its record.
    #[inline]
    pub fn communicator(&self, handle: u64) -> Option<u64> {
        self.waits.communicator(handle)
    }

    /// Returns what [`Self::went_on`] takes. `address` is that of a fault.
    pub fn ending(&mut self, call: &Call, ending: Ending, address: u64) -> Option<u64> {
        self.log.has_room(&ENDINGS, self.endings.len()).then(|| {
            let (site, span) = (self.log.site(call), Span::new(address, 0));
            let record = self.log.write(site, span, Note::Ending(ending));
            self.endings.push_mut(record).seq
        })
    }

    /// The program has handled the signal of that ending.
    pub fn went_on(&mut self, ending: u64) {
        for record in self.endings.extract_if(.., |it| it.seq == ending) {
            self.log.set(&record, WEIGHT, 0);
            self.log.hurry();
        }
    }
}
