//! The call sites that hold memory, and the calls during which it became resident.

use std::collections::BTreeMap;

use pinwatch_trace::{Account, Event, Growth, Measure, Record, Trace, facts};
use serde::Serialize;

use super::amounts::{Amount, Amounts};
use super::place::{During, Place};
use crate::symbols::Symbols;

#[derive(Debug, Serialize)]
pub struct Holding {
    #[serde(flatten)]
    pub place: Place,
    pub ranks: Vec<u32>,
    #[serde(flatten)]
    pub amounts: Amounts,
    /// Pinned bytes that no copy and no message used. A site that pins again and again adds them up.
    pub never_transferred: u64,
}

#[derive(Debug, Serialize)]
pub struct Jump {
    pub bytes: u64,
    pub times: u64,
    pub ranks: Vec<u32>,
    pub during: During,
    pub reserved_by: Option<Place>,
}

/// Of one process, or the sum of several.
#[derive(Default)]
pub struct Ledger {
    pub holdings: BTreeMap<String, Holding>,
    pub jumps: BTreeMap<String, Jump>,
    pub unattributed: Amounts,
}

fn add_ranks(ranks: &mut Vec<u32>, more: Vec<u32>) {
    for rank in more {
        if let Err(place) = ranks.binary_search(&rank) {
            ranks.insert(place, rank);
        }
    }
}

impl Ledger {
    pub fn of(trace: &Trace, symbols: &Symbols, rank: u32) -> Self {
        let is_measured = trace.catalog.fact(facts::MEASURED).is_some();
        let place = |site| Place::of(&trace.catalog, symbols, site);
        let unattributed = Amounts::new(is_measured, |_| Amount::default());
        let mut ledger = Self { unattributed, ..Self::default() };
        for record @ &Record { site, event, .. } in &trace.records {
            match event {
                Event::Account(account) => {
                    let amount = Amount {
                        peak: record.get(Account::PEAK),
                        at_exit: record.get(Account::AT_EXIT),
                    };
                    let only_this = |it: Measure| {
                        if it == account.measure { amount } else { Amount::default() }
                    };
                    let (amounts, never_transferred) =
                        (Amounts::new(is_measured, only_this), record.get(Account::UNTRANSFERRED));
                    match place(site) {
                        Some(place) => ledger.add_holding(Holding {
                            place,
                            ranks: vec![rank],
                            amounts,
                            never_transferred,
                        }),
                        None => ledger.unattributed.add(&amounts),
                    }
                }
                Event::Growth(Growth { owner, is_inside, after }) => {
                    let during = match place(site).map(Box::new) {
                        Some(call) if is_inside => During::Call { call },
                        Some(before) => During::between(
                            place(after).map(Box::new),
                            before,
                            { after.stack } < { site.stack },
                        ),
                        None => During::Unknown,
                    };
                    let (bytes, times) = (record.get(Growth::BYTES), record.get(Growth::TIMES));
                    ledger.add_jump(Jump {
                        bytes,
                        times,
                        ranks: vec![rank],
                        during,
                        reserved_by: place(owner),
                    });
                }
                _ => {}
            }
        }
        ledger
    }

    pub fn add(&mut self, other: Self) {
        self.unattributed.add(&other.unattributed);
        other.holdings.into_values().for_each(|holding| self.add_holding(holding));
        other.jumps.into_values().for_each(|jump| self.add_jump(jump));
    }

    fn add_holding(&mut self, new: Holding) {
        let identity = new.place.identity();
        let Some(known) = self.holdings.get_mut(&identity) else {
            return drop(self.holdings.insert(identity, new));
        };
        known.amounts.add(&new.amounts);
        known.never_transferred = known.never_transferred.saturating_add(new.never_transferred);
        add_ranks(&mut known.ranks, new.ranks);
    }

    fn add_jump(&mut self, new: Jump) {
        let identity =
            format!("{} {:?}", new.during, new.reserved_by.as_ref().map(Place::identity));
        let Some(known) = self.jumps.get_mut(&identity) else {
            return drop(self.jumps.insert(identity, new));
        };
        known.bytes = known.bytes.saturating_add(new.bytes);
        known.times = known.times.saturating_add(new.times);
        add_ranks(&mut known.ranks, new.ranks);
    }
}
