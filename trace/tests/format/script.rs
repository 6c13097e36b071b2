//! Random work for a ring, and a naive account of what the ring should then hold.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use pinwatch_trace::*;
use proptest::prelude::*;
use proptest::sample::Index;

pub const IDENTITY: Identity = Identity { pid: 4711, started: 1_700_000_000_000_000_000 };

#[derive(Clone, Debug)]
pub enum Step {
    Append { retain: bool },
    Retain(Index),
    Release(Index),
    Finish(Index),
    Define { length: usize },
}

pub fn steps(most: usize) -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        8 => prop::bool::weighted(0.3).prop_map(|retain| Step::Append { retain }),
        1 => any::<Index>().prop_map(Step::Retain),
        3 => any::<Index>().prop_map(Step::Release),
        3 => any::<Index>().prop_map(Step::Finish),
        1 => (0..200usize).prop_map(|length| Step::Define { length }),
    ];
    prop::collection::vec(step, 1..most)
}

/// A record whose fields all depend on `seq`, so that a mixture of two is noticed.
pub fn record(seq: u64) -> Record {
    let event = Event::Deregistration(Deregistration { registration: !seq });
    let tallies = Tallies { started: seq, finished: seq, last: seq, received: seq, weight: seq };
    let site = Site { call: seq as u16, stack: seq as u32 + 1 };
    let plain = Record::new(seq, event, Span::new(seq << 12, seq));
    Record { time: seq * 1000, thread: seq as u32 + 2, site, tallies, ..plain }
}

/// Memory that remembers its stores, in order.
pub struct Journal {
    pub words: VecMemory,
    pub stores: RefCell<Vec<(usize, u64)>>,
}

impl Memory for Journal {
    fn load(&self, word: usize, order: Ordering) -> u64 {
        self.words.load(word, order)
    }

    fn store(&self, word: usize, value: u64, order: Ordering) {
        self.stores.borrow_mut().push((word, value));
        self.words.store(word, value, order);
    }

    fn reserve(&mut self, slots: usize) -> bool {
        self.words.reserve(slots)
    }
}

pub struct Writer {
    pub ring: Ring<Journal>,
    /// The last record given to each slot that holds one.
    held: Vec<(Slot, Record)>,
    /// Once for each owner.
    pub owned: Vec<(Slot, u64)>,
    pub facts: BTreeMap<String, String>,
    /// How many appends and definitions found no room.
    pub refused: u64,
    seq: u64,
}

impl Writer {
    pub fn new(slots: usize) -> Self {
        let journal = Journal { words: VecMemory::with_slots(slots), stores: RefCell::default() };
        let ring = Ring::create(journal, IDENTITY);
        Self { ring, held: vec![], owned: vec![], facts: BTreeMap::new(), refused: 0, seq: 0 }
    }

    pub fn after(slots: usize, steps: &[Step]) -> Self {
        let mut writer = Self::new(slots);
        steps.iter().for_each(|step| writer.take(step));
        writer
    }

    pub fn take(&mut self, step: &Step) {
        self.seq += 1;
        match step {
            Step::Append { retain } => self.append(*retain),
            Step::Define { length } => self.define(*length),
            _ if self.owned.is_empty() => {}
            Step::Retain(which) => self.own(*which.get(&self.owned)),
            Step::Release(which) => {
                self.ring.release(self.owned.swap_remove(which.index(self.owned.len())).0);
            }
            Step::Finish(which) => {
                let (slot, _) = *which.get(&self.owned);
                self.ring.add_tally(slot, Tally::Finished, 1);
                let (_, record) = self.held.iter_mut().find(|held| held.0 == slot).unwrap();
                record.tallies.finished += 1;
            }
        }
    }

    /// The record with this sequence number, with its tallies, unless another took its slot.
    pub fn expected(&self, seq: u64) -> Option<&Record> {
        self.held.iter().map(|(_, record)| record).find(|record| record.seq == seq)
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.ring.memory().words.bytes()
    }

    pub fn trace(&self) -> Trace {
        Trace::parse(&self.bytes()).unwrap()
    }

    fn append(&mut self, retain: bool) {
        let record = record(self.seq);
        let Some(slot) = self.ring.append(&record) else {
            self.refused += 1;
            return;
        };
        self.held.retain(|held| held.0 != slot);
        self.held.push((slot, record));
        if retain {
            self.own((slot, record.seq));
        }
    }

    fn define(&mut self, length: usize) {
        let key = format!("fact.{}", self.seq);
        let value: String = ('a'..='z').cycle().skip(self.seq as usize).take(length).collect();
        let lost = self.ring.gauge(Gauge::Lost);
        self.ring.define(self.seq, &Entry::Fact(key.clone(), value.clone()));
        if self.ring.gauge(Gauge::Lost) == lost {
            self.facts.insert(key, value);
        } else {
            self.refused += 1;
        }
    }

    fn own(&mut self, owned: (Slot, u64)) {
        self.ring.retain(owned.0);
        self.owned.push(owned);
    }
}
