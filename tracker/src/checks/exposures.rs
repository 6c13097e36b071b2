//! Records the parts that a registration loses while peers hold its key. Its process posts nothing
//! when they use that key, so only their traces show the use.

use pinwatch_trace::{Access, Affects, Channel, Comparison, Completion, Event, Hold, Site, Span};
use rustc_hash::FxHashMap;

use crate::host::{Cap, Gap, Host};
use crate::log::{Id, Log, Occurrence};
use crate::memory::{Holder, Noted, write_notes};
use crate::transfers::{Buffer, Transfers};

const LOSSES: Cap = Cap::lossy(
    4096,
    &Gap {
        name: "exposures",
        affects: Affects::Verdicts,
        text: "too many parts of live registrations were released to judge the peers' access to each",
    },
)
.with_ring_share(32);

/// A loss stays in the trace while its registration lives, and then ages like the peers' accesses.
#[derive(Default)]
pub struct Exposures {
    by_registration: FxHashMap<Id, Vec<Occurrence>>,
    count: usize,
}

impl Exposures {
    /// The loss is written as a use that is not direct, at the site of the registration.
    pub fn lost(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        holder: &Holder,
        part: Span,
    ) {
        if !log.has_room(&LOSSES, self.count) {
            return;
        }
        let whole = Buffer::contiguous(Channel::Network, Access::ReadWrite, part);
        let lost = Buffer { hold: Hold::Exposure, direct: false, ..whole };
        let record = transfers.write(log, holder.record.site, &lost, true);
        let mut loss = Occurrence::new(record.clone(), ());
        write_notes(log, &mut loss, Noted::of_use(holder, &record, None));
        log.hurry();
        self.by_registration.entry(holder.record.seq).or_default().push(loss);
        self.count += 1;
    }

    /// Within `span`, peers can reach no lost pages through this registration any more.
    pub fn ended(&mut self, log: &mut Log<impl Host>, registration: Id, span: Span) {
        let Some(mut losses) = self.by_registration.remove(&registration) else { return };
        for Occurrence { record, .. } in losses.extract_if(.., |it| span.contains(it.record.span)) {
            let (transfer, comparison) = (record.seq, Comparison::NotSampled);
            let (error, wrote_old_pages, wrote_new_pages) = Default::default();
            let end = Completion { transfer, error, comparison, wrote_old_pages, wrote_new_pages };
            log.write(Site { stack: 0, ..record.site }, record.span, Event::Completion(end));
            self.count -= 1;
        }
        self.by_registration.extend((!losses.is_empty()).then_some((registration, losses)));
    }
}
