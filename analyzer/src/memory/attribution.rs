//! The call sites that hold memory, and the calls during which it became resident.

use std::collections::BTreeMap;

use pinwatch_trace::{Account, Event, Growth, Measure, Record, Trace, facts};
use serde::Serialize;

use super::amounts::{Amount, Amounts};
use super::call_site::{CallSite, During};
use crate::symbols::Symbols;

#[derive(Debug, Serialize)]
pub struct SiteUsage {
    #[serde(flatten)]
    pub call_site: CallSite,
    pub ranks: Vec<u32>,
    #[serde(flatten)]
    pub amounts: Amounts,
    /// Pinned bytes that no copy and no message used. A site that pins again and again adds them up.
    pub never_transferred: u64,
}

#[derive(Debug, Serialize)]
pub struct ResidentGrowth {
    pub bytes: u64,
    pub times: u64,
    pub ranks: Vec<u32>,
    pub during: During,
    pub reserved_by: Option<CallSite>,
}

impl ResidentGrowth {
    /// Judged by the call that reserved the memory, or else by when it grew.
    pub fn is_overhead(&self) -> bool {
        match (&self.reserved_by, &self.during) {
            (Some(owner), _) => owner.is_overhead(),
            (None, During::Call { call }) => call.is_overhead(),
            (None, During::Between { after: None, .. }) => true,
            (None, _) => false,
        }
    }
}

/// Memory by call site, for one process or summed over several.
#[derive(Default)]
pub struct Attribution {
    pub sites: BTreeMap<String, SiteUsage>,
    pub growth: BTreeMap<String, ResidentGrowth>,
    pub unattributed: Amounts,
}

fn add_ranks(ranks: &mut Vec<u32>, more: Vec<u32>) {
    for rank in more {
        if let Err(position) = ranks.binary_search(&rank) {
            ranks.insert(position, rank);
        }
    }
}

impl Attribution {
    pub fn of(trace: &Trace, symbols: &Symbols, rank: u32) -> Self {
        let is_measured = trace.catalog.fact(facts::MEASURED).is_some();
        let call_site = |site| CallSite::of(&trace.catalog, symbols, site);
        let unattributed = Amounts::new(is_measured, |_| Amount::default());
        let mut attribution = Self { unattributed, ..Self::default() };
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
                    match call_site(site) {
                        Some(call_site) => attribution.add_site(SiteUsage {
                            call_site,
                            ranks: vec![rank],
                            amounts,
                            never_transferred,
                        }),
                        None => attribution.unattributed.add(&amounts),
                    }
                }
                Event::Growth(Growth { owner, is_inside, after }) => {
                    let during = match call_site(site).map(Box::new) {
                        Some(call) if is_inside => During::Call { call },
                        Some(before) => During::between(
                            call_site(after).map(Box::new),
                            before,
                            { after.stack } < { site.stack },
                        ),
                        None => During::Unknown,
                    };
                    let (bytes, times) = (record.get(Growth::BYTES), record.get(Growth::TIMES));
                    attribution.add_growth(ResidentGrowth {
                        bytes,
                        times,
                        ranks: vec![rank],
                        during,
                        reserved_by: call_site(owner),
                    });
                }
                _ => {}
            }
        }
        attribution
    }

    pub fn add(&mut self, other: Self) {
        self.unattributed.add(&other.unattributed);
        other.sites.into_values().for_each(|usage| self.add_site(usage));
        other.growth.into_values().for_each(|growth| self.add_growth(growth));
    }

    fn add_site(&mut self, new: SiteUsage) {
        let identity = new.call_site.identity();
        let Some(known) = self.sites.get_mut(&identity) else {
            return drop(self.sites.insert(identity, new));
        };
        known.amounts.add(&new.amounts);
        known.never_transferred = known.never_transferred.saturating_add(new.never_transferred);
        add_ranks(&mut known.ranks, new.ranks);
    }

    fn add_growth(&mut self, new: ResidentGrowth) {
        let identity =
            format!("{} {:?}", new.during, new.reserved_by.as_ref().map(CallSite::identity));
        let Some(known) = self.growth.get_mut(&identity) else {
            return drop(self.growth.insert(identity, new));
        };
        known.bytes = known.bytes.saturating_add(new.bytes);
        known.times = known.times.saturating_add(new.times);
        add_ranks(&mut known.ranks, new.ranks);
    }
}
