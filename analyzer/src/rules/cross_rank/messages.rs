//! Matches what `--verify` saw leave with what it saw arrive.
//!
//! Between two ranks, the messages of one tag and size must arrive with the checksums that they
//! left with, in whatever order. That holds for any wildcard, communicator or thread.

use std::collections::{BTreeMap, VecDeque};

use pinwatch_trace::{Event, Span, Traffic};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::report::{Role, Step};
use crate::rules::Context;

/// What one process sent and received.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Messages {
    /// In the order in which they were posted.
    messages: Vec<Message>,
    /// A step for each call site that sent or received.
    pub steps: Vec<Step>,
    totals: Vec<Total>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Message {
    is_sent: bool,
    peer: u32,
    pub tag: i32,
    pub bytes: u64,
    checksum: Option<u64>,
    pub address: u64,
    pub step: usize,
    /// The sequence numbers between which its transfer began.
    pub posted: (u64, u64),
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Total {
    is_sent: bool,
    peer: u32,
    count: u64,
    readable: u64,
    sum: u64,
}

pub struct Corruption {
    pub sender: u32,
    pub receiver: u32,
    /// As it was sent and as it arrived. `None` if only the running sums show it.
    pub message: Option<(Message, Message)>,
}

#[derive(Default)]
pub struct Matching {
    pub corruptions: Vec<Corruption>,
    /// The ranks that received messages which could be checked in neither way.
    pub unchecked: Vec<u32>,
}

impl Messages {
    pub fn of(context: &Context) -> Self {
        let (mut all, mut steps) = (Self::default(), FxHashMap::default());
        for record in &context.trace.records {
            match record.event {
                Event::Message(it) => {
                    let step = *steps.entry(record.site).or_insert_with(|| {
                        all.steps.push(context.step_at(Role::Call, record.site, Span::default()));
                        all.steps.len() - 1
                    });
                    all.messages.push(Message {
                        is_sent: it.is_sent,
                        peer: it.peer as u32,
                        tag: it.tag,
                        bytes: it.bytes,
                        checksum: it.is_readable.then_some(it.checksum),
                        address: record.span.start,
                        step,
                        posted: (it.posted, record.seq),
                    });
                }
                Event::Traffic(it) => all.totals.push(Total {
                    is_sent: it.is_sent,
                    peer: it.peer as u32,
                    count: record.get(Traffic::MESSAGES),
                    readable: record.get(Traffic::READABLE),
                    sum: record.get(Traffic::SUM),
                }),
                _ => {}
            }
        }
        all.messages.sort_by_key(|message| message.posted);
        let starts: Vec<u64> = all.messages.iter().map(|message| message.posted.0).collect();
        for Message { posted, .. } in &mut all.messages {
            posted.1 = starts
                .get(starts.partition_point(|&start| start <= posted.0))
                .map_or(u64::MAX, |&next| next);
        }
        all
    }

    /// Whether any message lay in memory that the host cannot read.
    pub fn has_unreadable(&self) -> bool {
        self.totals.iter().any(|total| total.readable < total.count)
    }
}

impl Message {
    pub fn span(&self) -> Span {
        Span::new(self.address, self.bytes)
    }
}

impl Matching {
    /// Each rank's end of the damaged messages, in the order in which it posted them.
    pub fn corrupt_by_rank(&self) -> BTreeMap<u32, Vec<Message>> {
        let mut by_rank: BTreeMap<u32, Vec<Message>> = BTreeMap::new();
        for &Corruption { sender, receiver, message } in &self.corruptions {
            for (rank, message) in
                message.into_iter().flat_map(|(sent, got)| [(sender, sent), (receiver, got)])
            {
                by_rank.entry(rank).or_default().push(message);
            }
        }
        by_rank.values_mut().for_each(|messages| messages.sort_by_key(|message| message.posted));
        by_rank
    }
}

/// Both ends of the traffic from one rank to another: the sender's first.
#[derive(Default)]
struct Connection<'a> {
    messages: [Vec<&'a Message>; 2],
    totals: [Total; 2],
}

pub fn match_up<'a>(by_rank: impl Iterator<Item = (u32, &'a Messages)>) -> Matching {
    let mut connections: BTreeMap<(u32, u32), Connection> = BTreeMap::new();
    for (rank, own) in by_rank {
        let end = |is_sent, peer| if is_sent { ((rank, peer), 0) } else { ((peer, rank), 1) };
        for message in &own.messages {
            let (ranks, side) = end(message.is_sent, message.peer);
            connections.entry(ranks).or_default().messages[side].push(message);
        }
        for &total in &own.totals {
            let (ranks, side) = end(total.is_sent, total.peer);
            connections.entry(ranks).or_default().totals[side] = total;
        }
    }
    let mut matching = Matching::default();
    for ((sender, receiver), Connection { messages, totals: [sent, received] }) in connections {
        let is_whole =
            [0, 1].map(|side| messages[side].len() as u64 >= [sent, received][side].count);
        let are_sums_comparable =
            [sent.readable, received.count, received.readable] == [sent.count; 3];
        let differ = are_sums_comparable && sent.sum != received.sum;
        // If some sends are not listed, a receive without a partner may belong to one of those,
        // so it is believed only where the sums agree that something was damaged.
        let pairs = if is_whole[0] || differ { mismatches(&messages) } else { Vec::new() };
        let unplaced = (differ && pairs.is_empty()).then_some(None);
        let found = pairs.into_iter().map(Some).chain(unplaced);
        matching.corruptions.extend(found.map(|message| Corruption { sender, receiver, message }));
        if is_whole != [true; 2] && !are_sums_comparable {
            matching.unchecked.push(receiver);
        }
    }
    matching.unchecked.sort_unstable();
    matching
}

fn mismatches([sends, receives]: &[Vec<&Message>; 2]) -> Vec<(Message, Message)> {
    let mut waiting: FxHashMap<(i32, u64, Option<u64>), VecDeque<&Message>> = FxHashMap::default();
    for &send in sends {
        waiting.entry((send.tag, send.bytes, send.checksum)).or_default().push_back(send);
    }
    let mut take =
        |it: &Message, checksum| waiting.get_mut(&(it.tag, it.bytes, checksum))?.pop_front();
    let mut unmatched: Vec<&Message> =
        receives.iter().copied().filter(|it| it.checksum.is_some()).collect();
    unmatched.retain(|receive| take(receive, receive.checksum).is_none());
    // A send that could not be read may have held anything.
    unmatched.retain(|receive| take(receive, None).is_none());

    let mut unclaimed: Vec<&Message> = waiting.into_values().flatten().collect();
    unclaimed.sort_by_key(|send| send.posted);
    let mut by_envelope: FxHashMap<(i32, u64), VecDeque<&Message>> = FxHashMap::default();
    unclaimed
        .into_iter()
        .for_each(|send| by_envelope.entry((send.tag, send.bytes)).or_default().push_back(send));
    let pair = |receive: &Message| {
        Some((*by_envelope.get_mut(&(receive.tag, receive.bytes))?.pop_front()?, *receive))
    };
    unmatched.into_iter().filter_map(pair).collect()
}
