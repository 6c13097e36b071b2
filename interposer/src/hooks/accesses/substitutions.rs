//! The private copies that a library has been given in place of the program's pending buffers.
//!
//! The job's results depend on each being given back. So they are listed apart from the tracker,
//! which has caps, takes some transfers to have ended early, and may stop.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use pinwatch_tracker::Ticket;

use super::copy::PrivateCopy;
use crate::os::guarded::Guarded;
use crate::os::{side_stack, sys};

/// A program may spin on a pending buffer, with its loads unseen. It gets its data after this many
/// calls, if those take this long.
const PATIENCE_CALLS: u64 = 10_000;
const PATIENCE_NANOSECONDS: u64 = 1_000_000_000;

static SUBSTITUTIONS: Guarded<Substitutions> = Guarded::new(Substitutions::new());
static ARE_ANY: AtomicBool = AtomicBool::new(false);
/// Numbers the substitutions in the order in which they were listed.
static NEXT: AtomicU64 = AtomicU64::new(1);

/// What can end a substitution.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    Request(usize),
    /// A window or a file.
    Owner(u64),
}

/// The copies of one call.
pub struct Substitution {
    pub copies: Vec<PrivateCopy>,
    pub request: Option<usize>,
    /// With the target.
    pub owner: Option<(u64, i32)>,
    /// It is used again at each start of its request, and lasts until that is freed.
    pub is_persistent: bool,
}

struct Substitutions {
    by_number: BTreeMap<u64, Substitution>,
    by_holder: BTreeMap<(Holder, u64), i32>,
    /// The substitutions that have a copy which is [open](PrivateCopy::open).
    open: Vec<u64>,
    /// When the long-lived ones were last looked at, and the first number that was then to come.
    last_look: (u64, u64),
    calls: u64,
}

impl Substitution {
    fn holders(&self) -> impl Iterator<Item = (Holder, i32)> + use<> {
        let owner = self.owner.map(|(owner, target)| (Holder::Owner(owner), target));
        self.request.map(|it| (Holder::Request(it), 0)).into_iter().chain(owner)
    }
}

impl Substitutions {
    const fn new() -> Self {
        Self {
            by_number: BTreeMap::new(),
            by_holder: BTreeMap::new(),
            open: Vec::new(),
            last_look: (0, 0),
            calls: 0,
        }
    }

    fn add(&mut self, substitution: Substitution) {
        let number = NEXT.fetch_add(1, Relaxed);
        self.by_holder
            .extend(substitution.holders().map(|(holder, target)| ((holder, number), target)));
        self.by_number.insert(number, substitution);
    }

    fn remove(&mut self, number: u64) -> Option<Substitution> {
        let substitution = self.by_number.remove(&number)?;
        substitution.holders().for_each(|(holder, _)| _ = self.by_holder.remove(&(holder, number)));
        Some(substitution)
    }

    /// The numbers and targets of the substitutions that `holder` had at `cutoff`.
    fn of(&self, holder: Holder, cutoff: u64) -> Vec<(u64, i32)> {
        let held = self.by_holder.range((holder, 0)..(holder, cutoff));
        held.map(|(&(_, number), &target)| (number, target)).collect()
    }

    fn latest_of(&self, request: usize) -> Option<u64> {
        self.of(Holder::Request(request), u64::MAX).pop().map(|(number, _)| number)
    }

    fn open(&mut self, number: u64, is_meant: impl Fn(&PrivateCopy) -> bool) {
        let copies = self.by_number.get_mut(&number).into_iter().flat_map(|it| &mut it.copies);
        let opened = copies.filter(|it| it.is_receiving() && is_meant(it)).map(PrivateCopy::open);
        if opened.count() > 0 && !self.open.contains(&number) {
            self.open.push(number);
        }
    }
}

#[inline]
pub fn are_any() -> bool {
    ARE_ANY.load(Relaxed)
}

/// To be read before a call that may end substitutions: its handle may pass to another thread meanwhile.
#[inline]
pub fn cutoff() -> u64 {
    NEXT.load(Relaxed)
}

/// Unlike the tracker's work, this goes on after the trace has stopped.
fn with<R>(work: impl FnOnce(&mut Substitutions) -> R) -> Option<R> {
    let work = |all: &mut Substitutions| {
        let result = side_stack::run(|| work(all));
        ARE_ANY.store(!all.by_number.is_empty(), Relaxed);
        result.ok()
    };
    sys::preserving_errno(|| SUBSTITUTIONS.with(work)).flatten()
}

pub fn add(substitution: Substitution) {
    with(|all| all.add(substitution));
}

/// The operations that `holder` had at `cutoff` are over, for the targets that it `completes`.
/// Requests that share a handle have all completed at once, so all of those end.
#[inline]
pub fn end(holder: Holder, cutoff: u64, completes: &dyn Fn(i32) -> bool) {
    let end = |all: &mut Substitutions| {
        for (number, _) in all.of(holder, cutoff).into_iter().filter(|it| completes(it.1)) {
            let Some(substitution) = all.by_number.get_mut(&number) else { continue };
            substitution.copies.iter_mut().for_each(PrivateCopy::give_back);
            (!substitution.is_persistent).then(|| all.remove(number));
        }
    };
    are_any().then(|| with(end));
}

/// Runs `work` on the copies of a persistent request.
pub fn of_persistent<R>(request: usize, work: impl FnOnce(&mut [PrivateCopy]) -> R) -> Option<R> {
    with(|all| {
        let substitution = all.by_number.get_mut(&all.latest_of(request)?)?;
        substitution.is_persistent.then(|| work(&mut substitution.copies))
    })?
}

pub fn renamed(old: usize, new: usize) {
    if !are_any() {
        return;
    }
    with(|all| {
        let substitution = all.remove(all.latest_of(old)?)?;
        all.add(Substitution { request: Some(new), ..substitution });
        Some(())
    });
}

/// The program is freeing a request. Returns whether the library may still be using its copies.
pub fn abandoned(request: usize) -> bool {
    let abandon = |all: &mut Substitutions| {
        let number = all.latest_of(request)?;
        let substitution = all.by_number.get_mut(&number)?;
        substitution.is_persistent = false;
        if !substitution.copies.iter().any(PrivateCopy::is_in_use) {
            all.remove(number);
            return None;
        }
        all.open(number, |_| true);
        Some(())
    };
    are_any() && with(abandon).flatten().is_some()
}

/// The program is using the buffer of this transfer, so its data must arrive as it would have.
pub fn open(ticket: Ticket) {
    let open = |all: &mut Substitutions| {
        let has_it =
            |substitution: &Substitution| substitution.copies.iter().any(|it| it.is_for(ticket));
        let (&number, _) = all.by_number.iter().rfind(|(_, substitution)| has_it(substitution))?;
        all.open(number, |copy| copy.is_for(ticket));
        Some(())
    };
    are_any().then(|| with(open));
}

/// For the end of each of the library's calls: passes on what has arrived in the open copies.
pub fn pass_on_arrivals() {
    with(|all| {
        let Substitutions { by_number, open, .. } = all;
        open.retain(|number| {
            let copies = by_number.get_mut(number).into_iter().flat_map(|it| &mut it.copies);
            copies.map(PrivateCopy::pass_on_if_open).filter(|&is_open| is_open).count() > 0
        });
        all.calls += 1;
        let (then, older) = all.last_look;
        if all.calls > PATIENCE_CALLS && sys::now().abs_diff(then) > PATIENCE_NANOSECONDS {
            (all.last_look, all.calls) = ((sys::now(), cutoff()), 0);
            for number in all.by_number.range(..older).map(|(&it, _)| it).collect::<Vec<_>>() {
                all.open(number, PrivateCopy::is_overdue);
            }
        }
    });
}

/// For when the library has shut down, and no call will complete what is left.
pub fn open_all() {
    with(|all| {
        for number in all.by_number.keys().copied().collect::<Vec<_>>() {
            all.open(number, |_| true);
        }
    });
}

/// For a forked child.
pub extern "C" fn reset() {
    SUBSTITUTIONS.reset(Substitutions::new());
    ARE_ANY.store(false, Relaxed);
}
