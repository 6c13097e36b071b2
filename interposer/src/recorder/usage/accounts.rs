//! How many bytes of each measure each stack holds, and has held at most.

use std::collections::hash_map::Entry;

use pinwatch_trace::{self as trace, Event, Measure, Site, Slot, Tally, facts};
use rustc_hash::FxHashMap;

use super::levels::Levels;
use crate::recorder::log::Log;

/// For each measure. Later stacks share the account of no call.
const MAX_SITES: usize = 4096;

struct Account {
    slot: Slot,
    bytes: i64,
    /// How much more it would have, if no GPU context had ended.
    torn_down: i64,
}

#[derive(Default)]
struct Book {
    accounts: Vec<Account>,
    places: FxHashMap<Site, usize>,
    /// Spares a loop its look-ups.
    latest: Option<(Site, usize)>,
    total: i64,
    levels: Levels,
}

#[derive(Default)]
pub struct Accounts {
    books: [Book; Measure::ALL.len()],
    /// A GPU context is ending. What goes with it was never released by the program.
    pub is_tearing_down: bool,
    has_torn_down: bool,
}

impl Accounts {
    pub fn total(&self, measure: Measure) -> i64 {
        self.books[measure as usize].total
    }

    pub fn change(&mut self, log: &mut Log, measure: Measure, site: Site, bytes: i64) {
        if bytes == 0 {
            return;
        }
        self.books[measure as usize].total += bytes;
        let torn_down = if self.is_tearing_down { -bytes } else { 0 };
        self.has_torn_down |= self.is_tearing_down;
        let Some(account) = self.account(log, measure, site) else { return };
        (account.bytes, account.torn_down) = (account.bytes + bytes, account.torn_down + torn_down);
        let (slot, now) = (account.slot, account.bytes.max(0) as u64);
        log.ring.set_tally(slot, Tally::Received, now);
        log.ring.set_tally(slot, Tally::Weight, log.ring.tally(slot, Tally::Weight).max(now));
        log.ring.set_tally(slot, Tally::Last, (account.bytes + account.torn_down).max(0) as u64);
    }

    /// Lays to no call whatever the accounts lack of the kernel's figure, and returns that.
    pub fn settle(&mut self, log: &mut Log, measure: Measure, total: u64) -> i64 {
        let difference = total as i64 - self.total(measure);
        self.change(log, measure, Site::default(), difference);
        self.note_level(log, measure);
        difference
    }

    pub fn change_untransferred(&mut self, log: &mut Log, site: Site, bytes: i64) {
        if let Some(&mut Account { slot, .. }) = self.account(log, Measure::Pinned, site) {
            let before = log.ring.tally(slot, Tally::Finished);
            log.ring.set_tally(slot, Tally::Finished, before.saturating_add_signed(bytes));
        }
    }

    /// The program goes on with another context, so the last one's end was not its exit.
    pub fn forget_teardown(&mut self, log: &Log) {
        if std::mem::take(&mut self.has_torn_down) {
            for account in self.books.iter_mut().flat_map(|book| &mut book.accounts) {
                account.torn_down = 0;
                log.ring.set_tally(account.slot, Tally::Last, account.bytes.max(0) as u64);
            }
        }
    }

    /// Ends a series of changes, between which the total may not be true.
    pub fn note_level(&mut self, log: &mut Log, measure: Measure) {
        let book = &mut self.books[measure as usize];
        book.levels.note(log, measure, book.total.max(0) as u64);
    }

    fn account(&mut self, log: &mut Log, measure: Measure, mut site: Site) -> Option<&mut Account> {
        let Book { accounts, places, latest, .. } = &mut self.books[measure as usize];
        if let Some((_, place)) = latest.filter(|&(known, _)| known == site) {
            return accounts.get_mut(place);
        }
        if !places.contains_key(&site) && accounts.len() >= MAX_SITES.min(log.share(128)) {
            log.fact(facts::ACCOUNTS_FULL, "");
            site = Site::default();
        }
        if let Entry::Vacant(place) = places.entry(site) {
            let slot = log.open_tally(site, Event::Account(trace::Account { measure }))?;
            place.insert(accounts.len());
            accounts.push(Account { slot, bytes: 0, torn_down: 0 });
        }
        accounts.get_mut(latest.insert((site, places[&site])).1)
    }
}
