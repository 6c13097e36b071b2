//! Counts what each stack makes and ends, so that growth shows whatever the ring has evicted.

use pinwatch_trace::{self as trace, Event, Resource, Site, Slot, Span, Tally, Waits};
use rustc_hash::FxHashMap;

use crate::recorder::Recorder;

const MAX_SITES: usize = 2048;
/// Events and streams beyond these are not counted.
const MAX_OBJECTS: usize = 1 << 16;

struct Account {
    slot: Slot,
    alive: u64,
    peak: u64,
    bytes: u64,
    /// How many waits there had been when the peak last counted.
    waits: u64,
}

#[derive(Default)]
pub struct Holdings {
    accounts: FxHashMap<(Resource, Site), Account>,
    objects: FxHashMap<(Resource, u64), Site>,
    waits: u64,
    waits_record: Option<Slot>,
}

impl Recorder {
    #[inline]
    pub(super) fn count_wait(&mut self) {
        let (holdings, log) = (&mut self.gpu.holdings, &mut self.log);
        holdings.waits += 1;
        if holdings.waits == 1 {
            let record = log.write(Site::default(), Span::default(), Event::Waits(Waits {}));
            holdings.waits_record = record.slot.inspect(|&slot| log.ring.retain(slot));
        }
        if let Some(slot) = holdings.waits_record {
            let seq = log.next_seq();
            log.ring.set_tally(slot, Tally::Started, holdings.waits);
            log.ring.set_tally(slot, Tally::Last, seq);
        }
    }

    pub(super) fn object_created(&mut self, name: &'static str, resource: Resource, handle: u64) {
        // The last one with this handle ended with its context.
        self.object_destroyed(resource, handle);
        let site = self.log.here(name);
        if self.gpu.holdings.objects.len() < MAX_OBJECTS {
            self.gpu.holdings.objects.insert((resource, handle), site);
            self.count_made(resource, site, 0);
        } else {
            self.note_growth_unknown();
        }
    }

    pub(super) fn object_destroyed(&mut self, resource: Resource, handle: u64) {
        if let Some(site) = self.gpu.holdings.objects.remove(&(resource, handle)) {
            self.count_ended(resource, site, 0);
        }
    }

    pub(super) fn count_made(&mut self, resource: Resource, site: Site, bytes: u64) {
        let (holdings, log) = (&mut self.gpu.holdings, &mut self.log);
        if let Some(account) = holdings.accounts.get(&(resource, site)) {
            log.ring.add_tally(account.slot, Tally::Started, 1);
        } else if holdings.accounts.len() < MAX_SITES.min(log.share(16)) {
            let event = Event::Holdings(trace::Holdings { resource });
            let Some(slot) = log.write(site, Span::default(), event).slot else { return };
            log.ring.retain(slot);
            let account = Account { slot, alive: 0, peak: 0, bytes: 0, waits: holdings.waits };
            holdings.accounts.insert((resource, site), account);
        }
        let Some(account) = holdings.accounts.get_mut(&(resource, site)) else {
            return self.note_growth_unknown();
        };
        (account.alive, account.bytes) = (account.alive + 1, account.bytes + bytes);
        log.ring.set_tally(account.slot, Tally::Received, account.bytes);
        if account.alive > account.peak && account.waits < holdings.waits {
            let seq = log.next_seq();
            log.ring.add_tally(account.slot, Tally::Weight, 1);
            log.ring.set_tally(account.slot, Tally::Last, seq);
            account.waits = holdings.waits;
        }
        account.peak = account.peak.max(account.alive);
    }

    pub(super) fn count_ended(&mut self, resource: Resource, site: Site, bytes: u64) {
        if let Some(account) = self.gpu.holdings.accounts.get_mut(&(resource, site)) {
            account.alive = account.alive.saturating_sub(1);
            account.bytes = account.bytes.saturating_sub(bytes);
            self.log.ring.add_tally(account.slot, Tally::Finished, 1);
            self.log.ring.set_tally(account.slot, Tally::Received, account.bytes);
        }
    }

    fn note_growth_unknown(&mut self) {
        self.log.blind_spot(
            "holdings",
            "too many stacks made pinned memory, events or streams to follow the growth of each",
        );
    }
}
