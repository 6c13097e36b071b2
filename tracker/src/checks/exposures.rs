//! Records the parts that a registration loses while peers hold its key, through a window or by
//! itself. Its process posts nothing when they use that key, so only their traces show the use.

use pinwatch_trace::{
    Access, Affects, Channel, Comparison, Completion, Event, Hold, Site, Span, Transfer,
};
use rustc_hash::FxHashMap;

use crate::host::{Cap, Gap, Host};
use crate::log::{FEW, Id, Kept, Log, Occurrence};
use crate::memory::{Holder, Noted, write_notes};
use crate::transfers::{Buffer, Flying, Ticket, Transfers};

const LOSSES: Cap = Cap::lossy(
    4096,
    &Gap {
        name: "exposures",
        affects: Affects::Verdicts,
        text: "too many parts of live registrations were released to judge the peers' access to each",
    },
)
.with_ring_share(32);

#[derive(Default)]
pub struct Exposures {
    /// These stay in the trace while their registration lives, and then age like the peers' accesses.
    by_registration: FxHashMap<Id, Vec<Occurrence>>,
    count: usize,
    /// The latest loss of each window.
    by_window: FxHashMap<Ticket, Kept>,
}

impl Exposures {
    /// The network registration `holder` has lost `part`.
    pub fn lost(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        holder: &Holder,
        part: Span,
    ) {
        let is_window = |it: &Buffer| (it.hold, it.channel) == (Hold::Exposure, Channel::Network);
        let windows = transfers.in_flight.over(part).filter(|(_, it)| is_window(&it.buffer));
        for ticket in windows.map(|(ticket, _)| ticket).collect::<Vec<_>>() {
            let Flying { buffer, record, .. } = &transfers.in_flight[ticket];
            let lost =
                (record.site, Buffer { span: buffer.span.intersection(part), ..buffer.clone() });
            let loss = write_loss(log, transfers, holder, lost);
            self.by_window.insert(ticket, loss.record.clone());
            log.keep_example(loss, &FEW);
        }
        if holder.registration().is_some_and(|it| it.is_exposed)
            && log.has_room(&LOSSES, self.count)
        {
            let buffer = Buffer::contiguous(Channel::Network, Access::ReadWrite, part);
            let loss = write_loss(log, transfers, holder, (holder.record.site, buffer));
            log.hurry();
            self.by_registration.entry(holder.record.seq).or_default().push(loss);
            self.count += 1;
        }
    }

    /// A window's loss counts as a finished use once an epoch has ended on what it has `exposed`.
    pub fn epoch_ended(&mut self, log: &Log<impl Host>, exposed: impl Iterator<Item = Ticket>) {
        if self.by_window.is_empty() {
            return;
        }
        for record in exposed.filter_map(|ticket| self.by_window.remove(&ticket)) {
            log.set(&record, Transfer::FINISHED, 1);
        }
    }

    pub fn withdrawn(&mut self, window: Ticket) {
        self.by_window.remove(&window);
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

/// A loss is written as a use that is not direct, at the site that exposed the buffer.
fn write_loss(
    log: &mut Log<impl Host>,
    transfers: &mut Transfers,
    holder: &Holder,
    (site, buffer): (Site, Buffer),
) -> Occurrence {
    let lost = Buffer { hold: Hold::Exposure, direct: false, ..buffer };
    let record = transfers.write(log, (site, &0.into()), &lost, true);
    let record = log.share(record);
    let mut loss = Occurrence::new(record.clone(), ());
    write_notes(log, &mut loss, Noted::of_use(holder, &record, None));
    loss
}
