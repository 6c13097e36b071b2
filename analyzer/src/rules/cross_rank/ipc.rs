//! Joins the device blocks that one process exported with the mappings that others made of them.

use pinwatch_trace::tallies::{Elapsed, REPEATS};
use pinwatch_trace::{Access, Event, Export, Import, ImportUse, Record, Site, Span};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Participant;
use crate::libraries::{cures, setup};
use crate::report::{Address, Role, Step, words};
use crate::rules::Context;

/// One process's exports and mappings. Times are nanoseconds since the Unix epoch; sharing stays
/// within a host.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct IpcRecords {
    /// A step for each call site.
    steps: Vec<Step>,
    /// By call site: how many mappings it made, and when it made the last.
    opened: FxHashMap<usize, (usize, u64)>,
    freed: Vec<Freed>,
    mappings: Vec<Mapping>,
    /// What turns off the MPI library's cache of mappings.
    pub cache_off: Option<String>,
    pub is_guarded: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Call {
    /// A position among the process's steps, which identifies the call site.
    pub step: usize,
    pub time: u64,
    address: u64,
    pub length: u64,
}

/// A block that was exported and later freed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Freed {
    token: u64,
    allocation: Call,
    export: Call,
    pub free: Call,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Mapping {
    token: u64,
    pub open: Call,
    pub error: i32,
    pub is_by_mpi: bool,
    pub closed: Option<u64>,
    pub uses: Vec<Uses>,
}

/// Uses of a mapping by one line, in a row.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Uses {
    pub first_time: u64,
    pub latest: Call,
    pub count: u64,
    pub writes: bool,
    pub is_kernel: bool,
}

/// A mapping of a block that its owner freed at some time.
#[derive(Clone, Copy)]
pub struct SharedBlock<'a> {
    pub owner: &'a Participant,
    pub block: &'a Freed,
    pub peer: &'a Participant,
    pub mapping: &'a Mapping,
}

impl IpcRecords {
    pub fn of(context: &Context) -> Self {
        let (mut ipc, history) = (Self::default(), context.history);
        let (mut steps, mut by_seq) = (FxHashMap::<Site, usize>::default(), FxHashMap::default());
        let mut call = |record: &Record| {
            let step = *steps.entry(record.site).or_insert_with(|| {
                ipc.steps.push(context.step_at(Role::Call, record.site, Span::default()));
                ipc.steps.len() - 1
            });
            Call { step, time: record.time, address: record.span.start, length: record.span.len() }
        };
        let absolute = |time: Elapsed| time.after(context.trace.identity.started);
        for record in &context.trace.records {
            match record.event {
                Event::Export(it) => {
                    let free = record.get(Export::FREE).and_then(|seq| history.record(seq));
                    let ends = history.record(it.block).zip(free);
                    ipc.freed.extend(ends.map(|(allocation, free)| Freed {
                        token: it.token,
                        allocation: call(allocation),
                        export: call(record),
                        free: call(free),
                    }));
                }
                Event::Import(it) => {
                    let open = call(record);
                    let (count, latest) = ipc.opened.entry(open.step).or_default();
                    (*count, *latest) = (*count + 1, open.time.max(*latest));
                    by_seq.insert(record.seq, ipc.mappings.len());
                    ipc.mappings.push(Mapping {
                        token: it.token,
                        open,
                        error: it.error,
                        is_by_mpi: it.mpi_call != 0,
                        closed: record.get(Import::CLOSED).map(absolute),
                        uses: Vec::new(),
                    });
                }
                Event::ImportUse(it) => {
                    let Some(&at) = by_seq.get(&{ it.import }) else { continue };
                    let Some(time) = record.get(ImportUse::LATEST).map(absolute) else { continue };
                    ipc.mappings[at].uses.push(Uses {
                        first_time: record.time,
                        latest: Call { time, ..call(record) },
                        count: record.get(REPEATS).max(1),
                        writes: it.access.writes(),
                        is_kernel: it.access == Access::ReadWrite,
                    });
                }
                _ => {}
            }
        }
        let title = setup::mpi_title(&context.trace.catalog).unwrap_or_default();
        let cache_off = cures::ipc_cache_off(&title).map(String::from);
        Self { cache_off, is_guarded: context.is_guarded(), ..ipc }
    }

    pub fn has_mappings(&self) -> bool {
        !self.mappings.is_empty()
    }

    /// How many mappings were made at the site of `open`, and when the last one was.
    pub fn mappings_like(&self, open: Call) -> (usize, u64) {
        self.opened.get(&open.step).copied().unwrap_or_default()
    }
}

/// Pairs each mapping with its freed block. A driver may give a later block the handle of an
/// earlier one, so a token that was exported twice names the latest block before the mapping.
pub fn join<'a>(participants: &[&'a Participant]) -> Vec<SharedBlock<'a>> {
    let mut blocks: FxHashMap<(&str, u64), Vec<(&Participant, &Freed)>> = FxHashMap::default();
    for &owner in participants {
        for block in &owner.ipc.freed {
            blocks.entry((&owner.member.host, block.token)).or_default().push((owner, block));
        }
    }
    blocks.values_mut().for_each(|exports| exports.sort_by_key(|(_, block)| block.export.time));
    let mappings =
        participants.iter().flat_map(|&peer| peer.ipc.mappings.iter().map(move |it| (peer, it)));
    let share = |(peer, mapping): (&'a Participant, &'a Mapping)| {
        let exports = blocks.get(&(peer.member.host.as_str(), mapping.token))?;
        let earlier = exports.partition_point(|(_, block)| block.export.time <= mapping.open.time);
        let &(owner, block) = exports[..earlier].last()?;
        // A handle that opens names a live block, whichever had it before.
        (mapping.error != 0 || mapping.open.time <= block.free.time).then_some(SharedBlock {
            owner,
            block,
            peer,
            mapping,
        })
    };
    mappings.filter_map(share).collect()
}

impl SharedBlock<'_> {
    pub fn ranks(&self) -> Vec<u32> {
        let mut ranks = vec![self.owner.member.rank, self.peer.member.rank];
        ranks.sort_unstable();
        ranks.dedup();
        ranks
    }

    /// The steps of a shared block in order: allocation, export, mapping and free.
    pub fn story(&self) -> Vec<Step> {
        let mut steps = vec![
            step(self.owner, Role::Allocation, "allocated", self.block.allocation),
            step(self.owner, Role::Export, "exported", self.block.export),
            step(self.peer, Role::Mapping, "mapped", self.mapping.open),
            step(self.owner, Role::Release, "freed", self.block.free),
        ];
        if self.mapping.error != 0 {
            steps[2].label = format!("in rank {}, {} failed", self.peer.member.rank, steps[2].api);
            steps.swap(2, 3);
        }
        steps
    }
}

pub fn step(process: &Participant, role: Role, verb: &str, call: Call) -> Step {
    let step = process.ipc.steps.get(call.step).cloned().unwrap_or_default();
    let (rank, size) = (process.member.rank, words::bytes(call.length));
    Step {
        role,
        label: format!("in rank {rank}, {} {verb} {size} at {:#x}", step.api, call.address),
        address: Address(call.address),
        length: call.length,
        ..step
    }
}
