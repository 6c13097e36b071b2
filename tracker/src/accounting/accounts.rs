//! What each call site holds, and has held at most, in records that stay whatever the ring evicts.

use pinwatch_trace::tallies::{REPEATS, WEIGHT};
use pinwatch_trace::{
    self as trace, Affects, Event, Holdings, Measure, Resource, Site, Span, Waits, facts,
};

use super::levels::Levels;
use crate::host::{Cap, Gap, Host};
use crate::log::{BoundedMap, Kept, Log};

/// Later sites share the account of no call.
pub(super) static TOO_MANY_SITES: Gap = Gap {
    name: "accounts",
    affects: Affects::Detail,
    text: "there were too many call stacks or regions to say which one holds all of the memory",
};
const MEASURED_SITES: Cap = Cap::lossy(4096, &TOO_MANY_SITES).with_ring_share(128);

pub(super) static GROWTH_UNKNOWN: Gap = Gap {
    name: "holdings",
    affects: Affects::Verdicts,
    text: "too many stacks made pinned memory, events or streams to follow the growth of each",
};
const COUNTED_SITES: Cap = Cap::lossy(4096, &GROWTH_UNKNOWN).with_ring_share(16);

/// What a book counts.
#[derive(Clone, Copy)]
enum Subject {
    Bytes(Measure),
    Objects(Resource),
}

struct Account {
    record: Kept,
    bytes: i64,
    /// How much more it would have, if no GPU context had ended.
    torn_down: i64,
    objects: u64,
    most_objects: u64,
    /// How many waits there had been when its peak last counted.
    waits: u64,
}

struct Book {
    accounts: BoundedMap<Site, Account>,
    /// The account of no call.
    unowned: Option<Account>,
    total: i64,
    levels: Levels,
}

pub struct Accounts {
    /// By measure, and then by resource.
    books: [Book; 8],
    /// A GPU context is ending. What goes with it was never released by the program.
    pub is_tearing_down: bool,
    has_torn_down: bool,
    waits: Option<Kept>,
}

impl Subject {
    fn book(self) -> usize {
        match self {
            Self::Bytes(measure) => measure as usize,
            Self::Objects(resource) => Measure::ALL.len() + resource as usize,
        }
    }
}

/// Writes a record that stays for good, and whose tallies do the counting.
pub(super) fn open_tally(log: &mut Log<impl Host>, site: Site, event: Event) -> Kept {
    // These follow the record of the change that they count, and share its time.
    let time = match event {
        Event::Level(_) | Event::Account(trace::Account { measure: Measure::Pinned }) => {
            log.latest_time()
        }
        _ => log.now(),
    };
    let record = log.write_at(time, site, Span::default(), event);
    log.keep_for_good(&record);
    log.set(&record, WEIGHT, 0);
    record
}

impl Default for Accounts {
    fn default() -> Self {
        let book = |index| {
            let cap = if index < Measure::ALL.len() { MEASURED_SITES } else { COUNTED_SITES };
            Book {
                accounts: BoundedMap::new(cap),
                unowned: None,
                total: 0,
                levels: Levels::default(),
            }
        };
        Self {
            books: std::array::from_fn(book),
            is_tearing_down: false,
            has_torn_down: false,
            waits: None,
        }
    }
}

impl Accounts {
    #[inline(always)]
    pub fn change(&mut self, log: &mut Log<impl Host>, measure: Measure, site: Site, bytes: i64) {
        if bytes != 0 {
            self.book(log, measure, site, bytes);
        }
    }

    fn book(&mut self, log: &mut Log<impl Host>, measure: Measure, site: Site, bytes: i64) {
        self.books[measure as usize].total += bytes;
        let torn_down = if self.is_tearing_down { -bytes } else { 0 };
        self.has_torn_down |= self.is_tearing_down;
        let Some(account) = self.account(log, Subject::Bytes(measure), site) else { return };
        (account.bytes, account.torn_down) = (account.bytes + bytes, account.torn_down + torn_down);
        let (record, now) = (&account.record, account.bytes.max(0) as u64);
        log.set(record, trace::Account::NOW, now);
        log.set(record, trace::Account::PEAK, log.get(record, trace::Account::PEAK).max(now));
        log.set(record, trace::Account::AT_EXIT, (account.bytes + account.torn_down).max(0) as u64);
    }

    /// Attributes to no call whatever the accounts lack of the kernel's `total`, and returns that.
    pub fn reconcile(&mut self, log: &mut Log<impl Host>, measure: Measure, total: u64) -> i64 {
        let difference = total as i64 - self.books[measure as usize].total;
        self.change(log, measure, Site::default(), difference);
        self.note_level(log, measure);
        difference
    }

    pub fn change_untransferred(&mut self, log: &mut Log<impl Host>, site: Site, bytes: i64) {
        if let Some(Account { record, .. }) =
            self.account(log, Subject::Bytes(Measure::Pinned), site)
        {
            let before = log.get(record, trace::Account::UNTRANSFERRED);
            log.set(record, trace::Account::UNTRANSFERRED, before.saturating_add_signed(bytes));
        }
    }

    /// The program goes on with another context, so the last one's end was not its exit.
    pub fn forget_teardown(&mut self, log: &Log<impl Host>) {
        if std::mem::take(&mut self.has_torn_down) {
            let measures = &mut self.books[..Measure::ALL.len()];
            for account in measures
                .iter_mut()
                .flat_map(|book| book.accounts.values_mut().chain(&mut book.unowned))
            {
                account.torn_down = 0;
                log.set(&account.record, trace::Account::AT_EXIT, account.bytes.max(0) as u64);
            }
        }
    }

    /// Ends a series of changes, between which the total may not be true.
    pub fn note_level(&mut self, log: &mut Log<impl Host>, measure: Measure) {
        let book = &mut self.books[measure as usize];
        book.levels.note(log, measure, book.total.max(0) as u64);
    }

    /// Growth counts only with a wait for the GPU in between, which tells a loop from a set-up.
    #[inline]
    pub fn count_wait(&mut self, log: &mut Log<impl Host>) {
        self.waits.as_ref().inspect(|record| log.add(record, REPEATS, 1));
        let record = self.waits.get_or_insert_with(|| {
            log.write(Site::default(), Span::default(), Event::Waits(Waits {}))
        });
        let seq = log.next_seq();
        log.set(record, Waits::LATEST, Some(seq));
    }

    pub fn count_made(
        &mut self,
        log: &mut Log<impl Host>,
        resource: Resource,
        site: Site,
        bytes: u64,
    ) {
        let waits = wait_count(log, &self.waits);
        let Some(account) = self.account(log, Subject::Objects(resource), site) else { return };
        (account.objects, account.bytes) = (account.objects + 1, account.bytes + bytes as i64);
        log.add(&account.record, Holdings::MADE, 1);
        log.set(&account.record, Holdings::BYTES_ALIVE, account.bytes as u64);
        if account.objects > account.most_objects && account.waits < waits {
            let seq = log.next_seq();
            log.add(&account.record, Holdings::PEAKS, 1);
            log.set(&account.record, Holdings::LATEST_PEAK, Some(seq));
            account.waits = waits;
        }
        account.most_objects = account.most_objects.max(account.objects);
    }

    pub fn count_ended(
        &mut self,
        log: &Log<impl Host>,
        resource: Resource,
        site: Site,
        bytes: u64,
    ) {
        let book = &mut self.books[Subject::Objects(resource).book()];
        if let Some(account) = book.accounts.get_mut(&site).filter(|_| !self.is_tearing_down) {
            account.objects = account.objects.saturating_sub(1);
            account.bytes = (account.bytes - bytes as i64).max(0);
            log.add(&account.record, Holdings::ENDED, 1);
            log.set(&account.record, Holdings::BYTES_ALIVE, account.bytes as u64);
        }
    }

    #[inline]
    fn account(
        &mut self,
        log: &mut Log<impl Host>,
        subject: Subject,
        site: Site,
    ) -> Option<&mut Account> {
        let book = &mut self.books[subject.book()];
        let open = |log: &mut Log<_>, site| {
            let (record, waits) = (first_record(log, subject, site), wait_count(log, &self.waits));
            Account { record, bytes: 0, torn_down: 0, objects: 0, most_objects: 0, waits }
        };
        if site != Site::default() {
            match (book.accounts.get_or_make(log, site, |log| open(log, site)), subject) {
                (None, Subject::Bytes(_)) => log.fact(facts::ACCOUNTS_FULL, ""),
                (account, _) => return account,
            }
        }
        Some(book.unowned.get_or_insert_with(|| open(log, Site::default())))
    }
}

fn wait_count(log: &Log<impl Host>, waits: &Option<Kept>) -> u64 {
    waits.as_ref().map_or(0, |record| log.get(record, REPEATS))
}

#[cold]
fn first_record(log: &mut Log<impl Host>, subject: Subject, site: Site) -> Kept {
    match subject {
        Subject::Bytes(measure) => {
            open_tally(log, site, Event::Account(trace::Account { measure }))
        }
        Subject::Objects(resource) => {
            let record = log.write(site, Span::default(), Event::Holdings(Holdings { resource }));
            log.set(&record, Holdings::MADE, 0);
            record
        }
    }
}
