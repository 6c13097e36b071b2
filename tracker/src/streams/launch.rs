//! A kernel's arguments and, under `--verify`, what it wrote.
//!
//! Checksums before and after a kernel show which pieces of its blocks changed while it ran. Other
//! work may have run then too, so a change is the kernel's only if no such writer can explain it.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use pinwatch_trace::Span;
use rangemap::RangeSet;

use crate::host::{Cap, Checksums, Host};
use crate::log::Log;
use crate::transfers::{Buffer, Ticket};

/// Lossless, like the sizes below: bytes that no piece settles are reported as undecided when met.
const WRITERS: Cap = Cap::lossless(256, "kernel-rivals");
/// Of a larger block, this much is taken from an argument on.
const BLOCK_BYTES: u64 = 64 << 20;
const EVEN_PIECES: u64 = 64;
/// Where the pieces behind an argument end. They tell how much is written from there on.
const STEPS: [u64; 8] = [0, 64, 256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10];
/// Some GPUs' clocks move in steps of a microsecond.
const CLOCK_STEP: u64 = 1024;

/// A word among a kernel's parameters that may be an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Argument {
    pub address: u64,
    /// Whether it lies in a parameter so large that it may be left over, or go unused.
    pub is_among_many: bool,
}

/// One launch of a kernel, or of all the kernels in a graph.
pub struct Launch {
    /// By address.
    pub arguments: Vec<Argument>,
    pub changes: Rc<RefCell<Changes>>,
    /// What else may have written its blocks while it ran.
    writers: RefCell<Vec<Writer>>,
}

pub enum Changes {
    Unknown,
    /// The checksums are `None` until the launch has returned.
    Awaited(Vec<Span>, Option<Box<dyn Checksums>>),
    Known {
        time: Range<u64>,
        changed: Vec<Written>,
        unchanged: RangeSet<u64>,
    },
}

/// A piece that changed.
#[derive(Clone, Copy)]
pub struct Written {
    pub piece: Span,
    first_words: [u64; 2],
}

pub enum Writer {
    Transfer(Ticket, Buffer),
    /// Another kernel that was given this block.
    Kernel(Rc<RefCell<Changes>>, Span),
    Anything,
}

impl Argument {
    /// Leaves one for each address.
    pub fn sort(arguments: &mut Vec<Self>) {
        arguments.sort_unstable_by_key(|it| (it.address, it.is_among_many));
        arguments.dedup_by_key(|it| it.address);
    }
}

/// The pieces of `block` to take checksums of, for one of a launch's `blocks`.
pub fn pieces_of(block: Span, arguments: &[Argument], blocks: usize) -> impl Iterator<Item = Span> {
    let start = if block.len() <= BLOCK_BYTES { block.start } else { arguments[0].address };
    let range = Span::new(start, BLOCK_BYTES).intersection(block);
    let count = (2 * EVEN_PIECES / blocks as u64).clamp(1, EVEN_PIECES);
    let size = range.len().div_ceil(count).next_power_of_two().max(8);
    let even =
        range.range().step_by(size as usize).map(move |at| Span::new(at, size).intersection(range));
    let behind = arguments.iter().take(4).flat_map(|&Argument { address, .. }| {
        STEPS.windows(2).map(move |step| Span { start: address + step[0], end: address + step[1] })
    });
    even.chain(behind.filter(move |it| it.start < block.end).map(move |it| it.intersection(block)))
}

impl Written {
    /// The address of each byte that is known to have changed, and its new value.
    pub fn bytes(self) -> impl Iterator<Item = (u64, u8)> {
        let [before, after] = self.first_words.map(u64::to_le_bytes);
        let bytes = (self.piece.start & !7..).zip(before.into_iter().zip(after));
        bytes.filter_map(|(address, (before, after))| (before != after).then_some((address, after)))
    }
}

impl Changes {
    /// Takes the checksums if they have come. Returns whether they are still awaited.
    pub fn poll(&mut self) -> bool {
        let Self::Awaited(pieces, checksums) = self else { return false };
        let Some(results) = checksums.as_ref().and_then(|it| it.results()) else { return true };
        let (mut changed, mut unchanged, mut time) = (Vec::new(), RangeSet::new(), (u64::MAX, 0));
        for (&piece, [before, after]) in pieces.iter().zip(results) {
            time = (time.0.min(before.time), time.1.max(after.time));
            match before.sum == after.sum {
                true => unchanged.insert(piece.range()),
                false => changed
                    .push(Written { piece, first_words: [before.first_word, after.first_word] }),
            }
        }
        let time = time.0.saturating_sub(CLOCK_STEP)..time.1.saturating_add(CLOCK_STEP);
        *self = Self::Known { time, changed, unchanged };
        false
    }

    /// Whether it is known that no byte of `span` changed.
    pub fn has_left(&self, span: Span) -> bool {
        matches!(self, Self::Known { unchanged, .. } if unchanged.gaps(&span.range()).next().is_none())
    }

    pub fn changed(&self) -> &[Written] {
        if let Self::Known { changed, .. } = self { changed } else { &[] }
    }

    fn ran_apart_from(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Known { time: a, .. }, Self::Known { time: b, .. })
            if a.end <= b.start || b.end <= a.start)
    }
}

impl Launch {
    pub fn new(arguments: Vec<Argument>) -> Self {
        let changes = Rc::new(RefCell::new(Changes::Unknown));
        Self { arguments, changes, writers: RefCell::default() }
    }

    pub fn await_checksums(&mut self, pieces: &[Span]) {
        *self.changes.borrow_mut() = Changes::Awaited(pieces.to_vec(), None);
    }

    pub fn arguments_in(&self, span: Span) -> &[Argument] {
        let at = |address| self.arguments.partition_point(|it| it.address < address);
        &self.arguments[at(span.start)..at(span.end)]
    }

    /// Whether `address` is an argument that it can be expected to use.
    pub fn is_given(&self, address: u64) -> bool {
        self.arguments_in(Span::new(address, 1)).iter().any(|it| !it.is_among_many)
    }

    /// Work that is unordered with the kernel has begun, or was there when the kernel came.
    pub fn add_writer(&self, log: &mut Log<impl Host>, writer: impl FnOnce() -> Writer) {
        let mut writers = self.writers.borrow_mut();
        if self.changes.borrow_mut().poll() && !matches!(writers[..], [Writer::Anything]) {
            writers.push(writer());
            if !log.has_room(&WRITERS, writers.len())
                || matches!(writers.last(), Some(Writer::Anything))
            {
                *writers = vec![Writer::Anything];
            }
        }
    }

    /// That transfer is known not to explain what changed.
    pub fn remove_writer(&self, ticket: Ticket) {
        self.writers
            .borrow_mut()
            .retain(|it| !matches!(it, Writer::Transfer(it, _) if *it == ticket));
    }

    /// Whether the checksums of the kernel, and of all that may have run beside it, have come.
    pub fn is_settled(&self) -> bool {
        let is_awaited =
            |it: &Writer| matches!(it, Writer::Kernel(it, _) if it.borrow_mut().poll());
        !self.changes.borrow_mut().poll() && !self.writers.borrow().iter().any(is_awaited)
    }

    pub fn has_begun(&self) -> bool {
        !matches!(&*self.changes.borrow(), Changes::Awaited(_, Some(it)) if !it.has_begun())
    }

    /// The pieces that only this kernel, or else one of the `suspects`, can have changed.
    pub fn written(&self, is_suspect: impl Fn(&Writer) -> bool) -> Vec<Written> {
        let (own, writers) = (self.changes.borrow(), self.writers.borrow());
        let explains = |writer: &Writer, piece: Span| match writer {
            Writer::Transfer(_, buffer) => buffer.bytes().touches(piece),
            Writer::Kernel(other, block) => {
                let other = other.borrow();
                block.overlaps(piece) && !other.has_left(piece) && !other.ran_apart_from(&own)
            }
            Writer::Anything => true,
        };
        let others: Vec<&Writer> = writers.iter().filter(|it| !is_suspect(it)).collect();
        let is_own = |it: &Written| !others.iter().any(|writer| explains(writer, it.piece));
        own.changed().iter().copied().filter(is_own).collect()
    }

    pub fn is(&self, writer: &Writer) -> bool {
        matches!(writer, Writer::Kernel(changes, _) if Rc::ptr_eq(changes, &self.changes))
    }

    /// About how many bytes in a row are among the `written`, from `start` on.
    pub fn run_from(&self, written: &[Written], start: u64) -> u64 {
        let changes = self.changes.borrow();
        let next = |&end: &u64| {
            let around = written.iter().filter(|it| it.piece.range().contains(&end));
            let is_first = |it: &&Written| end > start || it.piece.start == start;
            let nearest = around.filter(is_first).map(|it| it.piece.end).min();
            nearest.filter(|_| !changes.has_left(Span::new(end, 1)))
        };
        std::iter::successors(Some(start), next).last().unwrap_or(start) - start
    }
}
