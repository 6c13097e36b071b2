//! Judges a kernel against the transfers, copies and other kernels that it is unordered with.
//!
//! A kernel may use any part of a block that it was given. So by default it conflicts only with
//! what writes the whole block. Under `--verify`, the verdict waits for what it is seen to write.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use pinwatch_trace::{Affects, Chance, Channel, Intrusion, KernelUse, MemoryKind, Span};
use rustc_hash::FxHashMap;

use super::conflicts::{add_evidence, write_interference};
use super::readbacks::Readbacks;
use crate::host::{Cap, Checksums, Gap, Host};
use crate::log::{FEW, Id, Kept, Log};
use crate::memory::Blocks;
use crate::streams::{Changes, DOUBTED, Launch, Rival, Standing, Writer, Written};
use crate::transfers::{Buffer, Certainty, InFlight, Ticket};

pub static UNVERIFIED: Gap = Gap {
    name: "unverified-kernels",
    affects: Affects::Detail,
    text: "kernels ran beside other work that may share their memory; --verify would tell whether \
           they write the same bytes",
};
static UNDECIDED: Gap = Gap {
    name: "undecided-kernels",
    affects: Affects::Detail,
    text: "kernels ran beside other work on a part of their memory, and checksums could not show \
           that they left it alone: a kernel's reads cannot be seen",
};

/// For one transfer. When it is full, those whose checksums have come are judged to make room.
const MET_KERNELS: Cap = Cap::lossy(1024, &UNDECIDED);
/// For one block. Lossless, since bytes that no checksum settles are reported when they are met.
const KNOWN_SPANS: Cap = Cap::lossless(32, "transferred-spans");
/// Less than this is as likely a halo as a whole array.
const ARRAY_BYTES: u64 = 1024;
/// Of the pieces in the pools of PyTorch and CuPy. A header before an array, as in Kokkos, is smaller.
const POOL_ALIGNMENT: u64 = 512;

/// What is left of a transfer once it has ended.
struct Party {
    ticket: Ticket,
    record: Kept,
    /// For a kernel, the block that it was given.
    buffer: Buffer,
    launch: Option<Rc<Launch>>,
}

struct Met {
    kernel: Party,
    launch: Rc<Launch>,
    chance: Chance,
    /// Whether the CPU can write the block.
    is_on_host: bool,
    /// Whether nothing that the kernel indexes can lie outside the block.
    is_whole: bool,
}

/// The kernels that one piece of work was unordered with.
struct Meeting {
    other: Party,
    kernels: Vec<Met>,
    /// One of those kernels, and what it left in a byte that is being read back.
    left_byte: Option<(Rc<Launch>, u8)>,
}

#[derive(Default)]
pub struct Kernels {
    launches: FxHashMap<Ticket, Rc<Launch>>,
    /// By the launch's number.
    awaited: Vec<(u64, Rc<RefCell<Changes>>)>,
    /// By the other side, until that has ended.
    open: FxHashMap<Ticket, Meeting>,
    closed: Vec<Meeting>,
    /// By block: the parts that other work has used, which get checksums of their own.
    known_spans: FxHashMap<Id, VecDeque<Span>>,
}

/// What happens to launches and their checksums.
impl Kernels {
    pub fn add(&mut self, ticket: Ticket, launch: &Rc<Launch>) {
        self.launches.insert(ticket, launch.clone());
    }

    pub fn await_checksums(&mut self, number: u64, launch: &Launch) {
        self.awaited.push((number, launch.changes.clone()));
    }

    /// `None` if they could not be queued.
    pub fn checksums_queued(&mut self, number: u64, checksums: Option<Box<dyn Checksums>>) {
        let Some((_, changes)) = self.awaited.iter().rfind(|(it, _)| *it == number) else { return };
        match (&mut *changes.borrow_mut(), checksums) {
            (Changes::Awaited(_, place), checksums @ Some(_)) => *place = checksums,
            (changes, _) => *changes = Changes::Unknown,
        }
    }

    pub fn known_spans(&self, block: Id) -> impl Iterator<Item = Span> {
        self.known_spans.get(&block).into_iter().flatten().copied()
    }

    /// Of scattered bytes, a few parts stand for all.
    pub fn learn(&mut self, log: &mut Log<impl Host>, blocks: &Blocks, buffer: &Buffer) {
        let Some(block) = blocks.gpu_at(buffer.span.start).filter(|_| buffer.is_exact()) else {
            return;
        };
        let spans = self.known_spans.entry(block.id).or_default();
        for span in buffer.bytes().blocks().take(4).map(|it| it.intersection(block.what.span)) {
            if !span.is_empty() && span != block.what.span && !spans.contains(&span) {
                let has_room = log.has_room(&KNOWN_SPANS, spans.len());
                spans.pop_front_if(|_| !has_room);
                spans.push_back(span);
            }
        }
    }

    pub fn block_ended(&mut self, block: Id) {
        self.known_spans.remove(&block);
    }

    /// Work that is not followed may be running.
    pub fn anything_may_write(&self, log: &mut Log<impl Host>) {
        self.launches.values().for_each(|launch| launch.add_writer(log, || Writer::Anything));
    }

    /// Takes the checksums that have come, and judges what they settle.
    #[inline]
    pub fn poll(&mut self, log: &mut Log<impl Host>, blocks: &mut Blocks) {
        if !self.awaited.is_empty() || !self.closed.is_empty() {
            self.awaited.retain(|(_, changes)| changes.borrow_mut().poll());
            self.closed.extract_if(.., |it| it.is_settled()).for_each(|it| it.judge(log, blocks));
        }
    }

    /// No more checksums will come.
    pub fn give_up(&mut self, log: &mut Log<impl Host>, blocks: &mut Blocks) {
        self.poll(log, blocks);
        self.awaited.drain(..).for_each(|(_, changes)| *changes.borrow_mut() = Changes::Unknown);
        self.closed.extend(self.open.drain().map(|(_, meeting)| meeting));
        self.poll(log, blocks);
    }
}

/// What happens between kernels and other work.
impl Kernels {
    /// For a transfer that has just begun, and a rival, where either is a kernel.
    pub fn meet(
        &mut self,
        log: &mut Log<impl Host>,
        blocks: &mut Blocks,
        in_flight: &mut InFlight,
        new: Ticket,
        rival: Rival,
    ) {
        let (mut kernel, mut other) =
            (self.party(log, in_flight, rival.ticket), self.party(log, in_flight, new));
        if kernel.launch.is_none() {
            std::mem::swap(&mut kernel, &mut other);
        }
        let (Some(launch), block) = (kernel.launch.clone(), kernel.buffer.span) else { return };
        if !other.buffer.bytes().touches(block) {
            return;
        }
        if other.buffer.access.writes() {
            launch.add_writer(log, || other.as_writer());
        }
        other.launch.iter().for_each(|other| other.add_writer(log, || kernel.as_writer()));
        let shares_argument = |other: &Rc<Launch>| {
            other.arguments_in(block).iter().any(|it| launch.is_given(it.address))
        };
        if other.launch.as_ref().is_some_and(|other| !shares_argument(other)) {
            return;
        }
        let chance = match (rival.standing, other.buffer.certainty) {
            (Standing::Doubted, _) => return log.report(&DOUBTED),
            (_, Certainty::Bounds(gap)) => return log.report(gap),
            (Standing::Unordered(chance), _) => chance,
        };
        in_flight.want_size(log, other.ticket);
        let known = blocks.gpu_at(block.start).map(|it| it.what);
        let is_continued = known.is_some_and(|it| it.is_part) && blocks.gpu_at(block.end).is_some();
        let is_on_host = known.is_none_or(|it| it.kind != MemoryKind::Device);
        let met = Met { kernel, launch, chance, is_on_host, is_whole: !is_continued };
        if other.buffer.access.writes() && met.is_covered_by(&other) {
            in_flight[other.ticket].has_conflict = true;
            met.write(log, blocks, &other, met.given(), block);
        } else if log.options.verifies() {
            self.add_to_meeting(log, blocks, other, met);
        } else if met.may_be_sent_by(&other) {
            met.write(
                log,
                blocks,
                &other,
                KernelUse::Unverified,
                other.buffer.span.intersection(block),
            );
        } else {
            log.report(&UNVERIFIED);
        }
    }

    /// For a window, or a buffer that is unpacked into, beside a kernel on its block.
    pub fn may_write(
        &self,
        log: &mut Log<impl Host>,
        in_flight: &InFlight,
        kernel: Ticket,
        writer: Ticket,
    ) {
        if let Some(launch) = self.launches.get(&kernel) {
            launch.add_writer(log, || Writer::Transfer(writer, in_flight[writer].buffer.clone()));
        }
    }

    /// A transfer has left the list of those in flight.
    #[inline]
    pub fn landed(
        &mut self,
        log: &mut Log<impl Host>,
        readbacks: &mut Readbacks,
        ticket: Ticket,
        is_seen: bool,
    ) {
        if self.launches.remove(&ticket).is_some() {
            return;
        }
        let Some(mut meeting) = self.open.remove(&ticket) else { return };
        let Party { buffer, .. } = &meeting.other;
        if is_seen && buffer.access.writes() && !buffer.is_stream_ordered() {
            let unstarted = meeting.kernels.iter().filter(|met| !met.launch.has_begun());
            unstarted.for_each(|met| met.launch.remove_writer(ticket));
            // A message writes each byte once, so one that has changed again was not its work.
            if let Some((launch, (address, byte))) = meeting.changed_byte() {
                readbacks.request(log, ticket, Span::new(address, 1));
                meeting.left_byte = Some((launch, byte));
                self.open.insert(ticket, meeting);
                return;
            }
        }
        self.closed.push(meeting);
    }

    /// `copy` is where the byte that was requested for `ticket` now lies.
    pub fn read_back(&mut self, host: &impl Host, ticket: Ticket, copy: Option<u64>) {
        let Some((launch, left)) = self.open.get_mut(&ticket).and_then(|it| it.left_byte.take())
        else {
            return;
        };
        let mut now = [left];
        if copy.is_some_and(|copy| host.read(copy, &mut now)) && now != [left] {
            launch.remove_writer(ticket);
        }
        self.closed.extend(self.open.remove(&ticket));
    }

    fn party(&self, log: &mut Log<impl Host>, in_flight: &InFlight, ticket: Ticket) -> Party {
        let (flying, launch) = (&in_flight[ticket], self.launches.get(&ticket).cloned());
        Party { ticket, record: log.keep(&flying.record), buffer: flying.buffer.clone(), launch }
    }

    fn add_to_meeting(
        &mut self,
        log: &mut Log<impl Host>,
        blocks: &mut Blocks,
        other: Party,
        met: Met,
    ) {
        if other.launch.is_some() {
            return self.closed.push(Meeting { other, kernels: vec![met], left_byte: None });
        }
        self.learn(log, blocks, &other.buffer);
        let ticket = other.ticket;
        let meeting = self.open.entry(ticket).or_insert(Meeting {
            other,
            kernels: Vec::new(),
            left_byte: None,
        });
        if !log.has_room(&MET_KERNELS, meeting.kernels.len()) {
            meeting.judge(log, blocks);
            meeting.kernels.clear();
        }
        meeting.kernels.push(met);
    }
}

impl Party {
    fn as_writer(&self) -> Writer {
        match &self.launch {
            Some(launch) => Writer::Kernel(launch.changes.clone(), self.buffer.span),
            None => Writer::Transfer(self.ticket, self.buffer.clone()),
        }
    }

    fn has_all_of(&self, piece: Span) -> bool {
        let mut blocks = self.buffer.bytes().blocks().take_while(|it| it.start <= piece.start);
        self.buffer.span.contains(piece) && blocks.any(|it| it.contains(piece))
    }

    fn is(&self, writer: &Writer) -> bool {
        matches!(writer, Writer::Transfer(ticket, _) if *ticket == self.ticket)
            || self.launch.as_ref().is_some_and(|launch| launch.is(writer))
    }
}

impl Met {
    fn is_covered_by(&self, other: &Party) -> bool {
        self.is_whole && other.launch.is_none() && other.has_all_of(self.kernel.buffer.span)
    }

    fn given(&self) -> KernelUse {
        given(&self.launch, self.kernel.buffer.span)
    }

    /// Whether a message looks like the kernel's output.
    fn may_be_sent_by(&self, other: &Party) -> bool {
        let is_sent = other.buffer.channel != Channel::Gpu && !other.buffer.access.writes();
        let is_whole = self.is_covered_by(other) && self.given() == KernelUse::Given;
        is_sent && (is_whole || self.launch.is_given(other.buffer.span.start))
    }

    fn write(
        &self,
        log: &mut Log<impl Host>,
        blocks: &mut Blocks,
        other: &Party,
        used: KernelUse,
        shared: Span,
    ) {
        write_conflict(log, blocks, [&self.kernel, other], (used, self.chance), shared);
    }
}

fn given(launch: &Launch, block: Span) -> KernelUse {
    match launch.arguments_in(block).iter().all(|it| it.is_among_many) {
        true => KernelUse::GivenAmongMany,
        false => KernelUse::Given,
    }
}

/// `used` describes the first of the two.
fn write_conflict(
    log: &mut Log<impl Host>,
    blocks: &mut Blocks,
    [kernel, other]: [&Party; 2],
    (used, chance): (KernelUse, Chance),
    shared: Span,
) {
    let is_later = kernel.ticket > other.ticket;
    let (earlier, later) = if is_later { (other, kernel) } else { (kernel, other) };
    let (place, by) = ((later.record.site, shared), Some(&*later.record));
    let mut occurrence =
        write_interference(log, blocks, &earlier.record, Intrusion::Transfer, place, by);
    add_evidence(log, &mut occurrence, (used, is_later), chance);
    log.keep_example(occurrence, &FEW);
}

/// Whether a kernel that was given the start of `overwritten` is seen to work on arrays of that
/// size from their start, as a framework's kernels do. One that takes an offset is not.
fn is_input(launch: &Launch, block: Span, overwritten: Span, writer: &Party) -> bool {
    let written = launch.written(|it| writer.is(it));
    let is_writers = |address| match &writer.launch {
        Some(writer) => !writer.arguments_in(Span::new(address, 1)).is_empty(),
        None => writer.buffer.span.range().contains(&address),
    };
    let outputs = launch.arguments.iter().filter(|it| !is_writers(it.address));
    let sizes: Vec<u64> = outputs.map(|it| launch.run_from(&written, it.address)).collect();
    let bytes = overwritten.len();
    // An output that already held the result shows no size. Then the pointer must be a pool's
    // piece, since a kernel that is given a block's start often adds an offset of its own.
    let is_reused_piece = sizes.iter().max() == Some(&0)
        && writer.buffer.channel == Channel::Gpu
        && overwritten.start >= block.start + POOL_ALIGNMENT;
    launch.is_given(overwritten.start)
        && bytes >= ARRAY_BYTES
        && (is_reused_piece
            || sizes.iter().any(|size| (bytes / 4..=bytes.saturating_mul(4)).contains(size)))
}

impl Meeting {
    fn is_settled(&self) -> bool {
        let launches = self.kernels.iter().map(|met| &met.launch).chain(&self.other.launch);
        launches.into_iter().all(|launch| launch.is_settled())
    }

    /// The changes within the other side's bytes that only the kernels which met it can explain.
    fn written(&self, met: &Met, is_other_suspect: bool) -> impl Iterator<Item = Written> {
        let is_suspect = |writer: &Writer| {
            is_other_suspect && self.other.is(writer)
                || self.kernels.iter().any(|it| it.launch.is(writer))
        };
        met.launch.written(is_suspect).into_iter().filter(|it| self.other.has_all_of(it.piece))
    }

    fn changed_byte(&self) -> Option<(Rc<Launch>, (u64, u8))> {
        self.kernels.iter().filter(|met| met.launch.is_settled()).find_map(|met| {
            Some((met.launch.clone(), self.written(met, true).flat_map(Written::bytes).next()?))
        })
    }

    fn judge(&self, log: &mut Log<impl Host>, blocks: &mut Blocks) {
        let other = &self.other;
        if let (Some(_), [met]) = (&other.launch, &self.kernels[..]) {
            let verdict = [[&met.kernel, other], [other, &met.kernel]]
                .into_iter()
                .filter_map(|pair| Some((pair, judge_kernels(pair, met.is_whole)?)))
                .min_by_key(|&(_, (used, _))| used);
            return match verdict {
                Some((pair, (used, shared))) => {
                    write_conflict(log, blocks, pair, (used, met.chance), shared)
                }
                None => log.report(&UNDECIDED),
            };
        }
        // A long kernel is seen to change all that a short one beside it wrote.
        let changed_bytes = |met: &Met| {
            met.launch.changes.borrow().changed().iter().map(|it| it.piece.len()).sum::<u64>()
        };
        let writers = self
            .kernels
            .iter()
            .rev()
            .filter_map(|met| Some((met, self.written(met, false).next()?)));
        let span = other.buffer.span;
        let overwrites = |met: &&Met| {
            other.buffer.access.writes()
                && other.has_all_of(span)
                && is_input(&met.launch, met.kernel.buffer.span, span, other)
        };
        if let Some((met, written)) = writers.min_by_key(|(met, _)| changed_bytes(met)) {
            let used = match () {
                _ if !met.is_on_host || met.is_covered_by(other) => KernelUse::Wrote,
                _ if met.launch.is_given(span.start) => KernelUse::ChangedAtArgument,
                _ => KernelUse::Changed,
            };
            met.write(log, blocks, other, used, written.piece);
        } else if let Some(met) = self.kernels.iter().find(overwrites) {
            met.write(log, blocks, other, KernelUse::InputOverwritten, span);
        } else {
            let has_left = |it: &Met| {
                it.launch.changes.borrow().has_left(span.intersection(it.kernel.buffer.span))
            };
            if other.buffer.access.writes() || !self.kernels.iter().all(has_left) {
                log.report(&UNDECIDED);
            }
        }
    }
}

/// How the first of two kernels on one block uses what the second wrote, and which bytes those are.
fn judge_kernels([reader, writer]: [&Party; 2], is_whole: bool) -> Option<(KernelUse, Span)> {
    let (read, wrote, block) =
        (reader.launch.as_ref()?, writer.launch.as_ref()?, reader.buffer.span);
    let in_block = |launch: &Launch| {
        launch
            .written(|_| false)
            .into_iter()
            .filter(|it| block.contains(it.piece))
            .collect::<Vec<_>>()
    };
    let (by_reader, by_writer) = (in_block(read), in_block(wrote));
    // Two that both write may well do so by atomic operations.
    if !by_reader.is_empty() {
        let mut bytes = by_reader.iter().flat_map(|it| it.bytes()).map(|(address, _)| address);
        let is_shared =
            |&address: &u64| by_writer.iter().flat_map(|it| it.bytes()).any(|it| it.0 == address);
        if let Some(address) = bytes.find(is_shared) {
            return Some((KernelUse::BothWrote, Span::new(address, 1)));
        }
    } else if is_whole && block.is_covered_by(by_writer.iter().map(|it| it.piece)) {
        return Some((given(read, block), block));
    }
    let by_either = wrote.written(|it| reader.is(it));
    let overwritten = wrote
        .arguments_in(block)
        .iter()
        .map(|it| Span::new(it.address, wrote.run_from(&by_either, it.address)));
    overwritten
        .into_iter()
        .find(|&span| is_input(read, block, span, writer))
        .map(|span| (KernelUse::InputOverwritten, span))
}
