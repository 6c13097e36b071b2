//! The private copy of one buffer. The library works there, so only the program touches the buffer.

use pinwatch_trace::Span;
use pinwatch_tracker::{Buffer, Ticket};

use crate::host::checksum;
use crate::host::watch::pool::Chunk;
use crate::host::watch::snapshot::{self, Snapshot, bytes_at};
use crate::os::sys;
use crate::session::{self, watches};

/// A reduction may write the padding of its last element.
const SLACK: u64 = 64;

pub struct PrivateCopy {
    pub buffer: Buffer,
    chunk: Chunk,
    /// For a buffer that is written: the copy as the program last got it. Only what has changed
    /// since goes back, so a short message leaves the rest of the buffer alone.
    given: Option<Snapshot>,
    state: State,
    ticket: Option<Ticket>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    InUse,
    /// What arrives is passed on before the transfer is over.
    Open,
}

impl PrivateCopy {
    /// `None` if there is no room for it.
    pub fn new(buffer: Buffer) -> Option<Self> {
        // It keeps the buffer's alignment, on which the rounding of a vector reduction can depend.
        let room = buffer.span.len().checked_add(buffer.span.start % sys::page() + SLACK)?;
        let chunk = Chunk::new(room)?;
        let given = match buffer.access.writes() {
            true => Some(Snapshot::with_room(buffer.bytes().blocks().map(Span::len).sum())?),
            false => None,
        };
        Some(Self { buffer, chunk, given, state: State::Idle, ticket: None })
    }

    /// What to add to an address in the buffer.
    pub fn offset(&self) -> u64 {
        let start = self.buffer.span.start;
        (self.chunk.start as u64).wrapping_sub(start - start % sys::page())
    }

    fn place(&self, block: Span) -> Span {
        Span::new(block.start.wrapping_add(self.offset()), block.len())
    }

    /// Returns false if the buffer cannot be read, as device memory cannot.
    pub fn fill(&mut self) -> bool {
        let (bytes, offset) = (self.buffer.bytes(), self.offset());
        let is_readable = checksum::can_read(bytes);
        // SAFETY: the buffer was readable just now, and both the others have room for it.
        is_readable.then(|| unsafe {
            bytes.blocks().for_each(|it| snapshot::copy(it, it.start.wrapping_add(offset)));
            self.given.iter_mut().for_each(|given| given.take(bytes.blocks()));
        });
        is_readable
    }

    /// As [`Self::fill`], for the start of a transfer.
    pub fn begin(&mut self, ticket: Option<Ticket>) -> bool {
        (self.state, self.ticket) = (if self.fill() { State::InUse } else { State::Idle }, ticket);
        self.is_in_use()
    }

    pub fn is_in_use(&self) -> bool {
        self.state != State::Idle
    }

    pub fn is_receiving(&self) -> bool {
        self.is_in_use() && self.given.is_some()
    }

    pub fn is_for(&self, ticket: Ticket) -> bool {
        self.ticket == Some(ticket)
    }

    /// Whether data has arrived that the program could be spinning on, unseen.
    pub fn is_overdue(&self) -> bool {
        let blocks = self.buffer.bytes().blocks().map(|block| self.place(block));
        // SAFETY: these are the copies of the blocks that were taken.
        let has_data = |given: &Snapshot| unsafe { given.changes(blocks) }.next().is_some();
        let gives_up = |ticket| watches::step("", |step| step.give_up_unless_whole(ticket));
        self.state == State::InUse
            && self.given.as_ref().is_some_and(has_data)
            && self.ticket.and_then(gives_up) != Some(false)
    }

    /// From now on, the program gets the data as it arrives.
    pub fn open(&mut self) {
        self.state = State::Open;
        self.pass_on(true);
    }

    pub fn pass_on_if_open(&mut self) -> bool {
        (self.state == State::Open).then(|| self.pass_on(true)).is_some()
    }

    pub fn give_back(&mut self) {
        if self.is_receiving() {
            self.pass_on(false);
        }
        self.state = State::Idle;
    }

    /// `may_go_on`: the library may be writing to the copy, now or later.
    pub fn pass_on(&mut self, may_go_on: bool) {
        let name = session::call("").library_call.unwrap_or_default();
        let is_lost = |ticket| {
            watches::step(name, |step| {
                step.end(ticket, true);
                step.tracker.is_lost(ticket)
            })
        };
        let is_lost = self.ticket.and_then(is_lost) == Some(true);
        let Some(given) = self.given.as_ref().filter(|_| !is_lost) else { return };
        for (block, old) in given.places(self.buffer.bytes().blocks()) {
            // SAFETY: the program has handed over the buffer for writing, and the other two are ours.
            unsafe { merge(self.place(block), old.start, block.start, may_go_on) };
        }
    }
}

/// Stores at `target` each byte of `new` that differs from the one at `old`, and there too if
/// `may_go_on`.
///
/// # Safety
/// Each of the three must have that many bytes.
unsafe fn merge(new: Span, old: u64, target: u64, may_go_on: bool) {
    const STEP: u64 = 1024;
    for offset in (0..new.len()).step_by(STEP as usize) {
        let length = STEP.min(new.len() - offset);
        let [new, old, target] = [new.start, old, target].map(|it| Span::new(it + offset, length));
        // SAFETY: passed on to the caller. Each byte that may be arriving is read once.
        unsafe {
            if bytes_at(new) == bytes_at(old) {
                continue;
            }
            if !may_go_on && bytes_at(target) == bytes_at(old) {
                snapshot::copy(new, target.start);
                continue;
            }
            for ((new, old), target) in new.range().zip(old.range()).zip(target.range()) {
                let byte = (new as *const u8).read_volatile();
                if (old as *mut u8).replace(byte) != byte {
                    (target as *mut u8).write_volatile(byte);
                }
            }
        }
    }
}
