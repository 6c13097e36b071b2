//! The process as the tracker sees it.

pub mod checksum;
pub mod heap_blocks;
pub mod modules;
pub mod monitor;
pub mod signals;
mod stacks;
pub mod storage;
pub mod watch;
pub mod witness;

use std::ffi::CString;

use pinwatch_trace::{Bytes, Entry, Span};
use pinwatch_tracker::{
    Child, Frames, Gap, Hints, Host, Mapping, MappingOwner, NoWitness, Pages, Report, Totals,
    Witness,
};

use self::monitor::Monitor;
pub use self::stacks::Code;
use self::stacks::Stacks;
use self::storage::Storage;
use self::witness::Witnesses;
use crate::os::arch::PRIVATE_ADDRESSES;
use crate::os::descriptors::Descriptor;
use crate::os::thread::Thread;
use crate::os::{mappings, sys};

pub static HINTS: Hints = Hints::new();

/// Where the library asks the kernel to put its own mappings.
const OURS: Span = Span::new(PRIVATE_ADDRESSES as u64, 1 << 33);

pub struct Process {
    pub stacks: Stacks,
    monitor: Monitor,
    witnesses: Witnesses,
    statm: Option<Descriptor>,
}

impl Process {
    pub fn new() -> Self {
        let (monitor, witnesses) = Default::default();
        Self { stacks: Stacks::new(), monitor, witnesses, statm: None }
    }
}

/// glibc discards a thread's stack when the thread ends, which would make every such buffer suspect.
fn is_worth_watching(span: Span, pages: Pages) -> bool {
    pages.are_registered || !Thread::current().has_on_secondary_stack(span.start)
}

impl Host for Process {
    type Storage = Storage;

    #[inline(always)]
    fn hints(&self) -> &Hints {
        &HINTS
    }

    #[inline]
    fn now(&self) -> u64 {
        sys::now()
    }

    #[inline]
    fn roughly_now(&self) -> u64 {
        sys::roughly_now()
    }

    #[inline]
    fn thread(&self) -> u32 {
        Thread::current().id()
    }

    #[inline(always)]
    fn stack(&mut self) -> u32 {
        self.stacks.capture()
    }

    #[inline(always)]
    fn unwritten(&mut self, stack: u32) -> Option<Entry> {
        self.stacks.take_unwritten(stack)
    }

    #[inline(always)]
    fn frames(&mut self, address: u64) -> Option<&Frames> {
        self.stacks.frames(address)
    }

    #[inline(always)]
    fn may_leave_heap_block(&self, span: Span) -> bool {
        heap_blocks::may_end_in(span)
    }

    #[inline(always)]
    fn heap_block(&self, span: Span) -> Result<Option<Span>, &'static Gap> {
        heap_blocks::ending_in(span)
    }

    fn is_readable(&self, address: u64) -> bool {
        sys::is_readable(address)
    }

    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        let is_readable =
            checksum::can_read(Bytes { span: Span::new(address, into.len() as u64), runs: None });
        for (address, byte) in (address..).zip(into).filter(|_| is_readable) {
            // SAFETY: the pages were readable just now. The reads are volatile, as an adapter may be writing.
            *byte = unsafe { (address as *const u8).read_volatile() };
        }
        is_readable
    }

    fn checksum(&self, bytes: Bytes) -> Option<u64> {
        checksum::of(bytes)
    }

    fn witness(&mut self, span: Span, pages: Pages) -> Result<Box<dyn Witness>, NoWitness> {
        is_worth_watching(span, pages).then_some(()).ok_or(NoWitness::Unsuitable)?;
        self.witnesses.of(span, pages.are_shared)
    }

    fn monitor(&mut self, span: Span, pages: Pages) -> bool {
        is_worth_watching(span, pages) && self.monitor.watch(span)
    }

    fn await_reports(&mut self, span: Span) {
        self.monitor.await_reports(span);
    }

    fn next_report(&mut self) -> Option<Report> {
        self.monitor.next_report(&mut self.stacks)
    }

    fn child(&self, pid: u32) -> Child {
        const FORKED_WITHOUT_EXEC: u64 = 0x40;
        let path = CString::new(format!("/proc/{pid}/stat")).unwrap_or_default();
        let status = sys::read_text(&path).unwrap_or_default();
        let fields: Vec<&str> = status.rsplit(") ").next().unwrap_or_default().split(' ').collect();
        match fields.get(6).and_then(|flags| flags.parse::<u64>().ok()) {
            Some(flags) if flags & FORKED_WITHOUT_EXEC == 0 => Child::Executed,
            Some(_) if fields[0] != "Z" => Child::Forked,
            _ => Child::Gone,
        }
    }

    fn totals(&mut self) -> Option<Totals> {
        // The program may have closed the descriptor, and opened another file under its number.
        if !self.statm.as_ref().is_some_and(Descriptor::is_still_ours) {
            self.statm =
                sys::open(c"/proc/self/statm", libc::O_RDONLY).and_then(Descriptor::adopt).ok();
        }
        let mut line = [0; 160];
        let length = sys::read_from_start(self.statm.as_ref()?.fd(), &mut line).ok()?;
        let mut bytes =
            mappings::numbers(&line[..length]).map(|pages| pages.saturating_mul(sys::page()));
        Some(Totals { reserved: bytes.next()?, resident: bytes.next()? })
    }

    fn mappings(&self) -> Vec<Mapping> {
        let describe = |it: mappings::Mapping| Mapping {
            span: it.span,
            resident: it.resident,
            owner: match it.is_communal {
                _ if OURS.contains(it.span) => MappingOwner::Pinwatch,
                true => MappingOwner::Everyone,
                false => MappingOwner::Unknown,
            },
        };
        mappings::with_residence().into_iter().map(describe).collect()
    }

    fn resident_bytes(&self, span: Span) -> u64 {
        sys::resident_bytes(span)
    }
}
