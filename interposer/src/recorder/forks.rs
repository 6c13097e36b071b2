//! Children that share registered pages with their parent, where the kernel lets them.
//!
//! Before Linux 5.9, the parent's next write to such a page moves the parent to a copy, while the
//! adapter keeps the original.

use std::ffi::CString;

use pinwatch_trace::{Channel, Event, Fork, Pinner, Site, Slot, Tally};

use super::Recorder;
use super::buffer::Buffer;
use super::folds::FoldId;
use super::log::{Evidence, cutoff};
use crate::sys;

const MAX_CHILDREN: usize = 64;

pub struct Child {
    pid: u32,
    site: Site,
    /// The sequence number at the fork.
    forked: u64,
    record: Option<Slot>,
}

enum State {
    Sharing,
    Replaced,
    Gone,
}

fn state_of(pid: u32) -> State {
    const FORKED_WITHOUT_EXEC: u64 = 0x40;
    let (mut status, path) =
        ([0; 256], CString::new(format!("/proc/{pid}/stat")).unwrap_or_default());
    if let Ok(file) = sys::open(&path, libc::O_RDONLY) {
        let _ = sys::read(file, &mut status);
        sys::close(file);
    }
    let status = String::from_utf8_lossy(&status);
    let fields: Vec<&str> = status.rsplit(") ").next().unwrap_or_default().split(' ').collect();
    match fields.get(6).and_then(|flags| flags.parse::<u64>().ok()) {
        Some(flags) if flags & FORKED_WITHOUT_EXEC == 0 => State::Replaced,
        Some(_) if fields[0] != "Z" => State::Sharing,
        _ => State::Gone,
    }
}

impl Recorder {
    pub fn has_network_registrations(&self) -> bool {
        self.holders.table.iter().any(|(_, holder)| holder.registration.pinner == Pinner::Network)
    }

    /// For a fork that nothing protects the registered pages from.
    pub fn forked(&mut self, pid: u32) {
        if self.children.len() < MAX_CHILDREN {
            let site = self.log.here("fork");
            self.children.push(Child { pid, site, forked: cutoff(), record: None });
        }
    }

    /// Records the first transfer that uses a registration older than a child that still shares it.
    #[inline]
    pub(super) fn check_forked_children(&mut self, buffer: &Buffer, fold: FoldId) {
        if !self.children.is_empty() && buffer.channel == Channel::Network {
            let mut children = std::mem::take(&mut self.children);
            children.retain_mut(|child| self.check_child(child, buffer, fold));
            self.children = children;
        }
    }

    /// Returns whether the child is still of interest.
    #[cold]
    fn check_child(&mut self, child: &mut Child, buffer: &Buffer, fold: FoldId) -> bool {
        match (state_of(child.pid), child.record) {
            (State::Sharing, None) => {}
            (State::Sharing, Some(_)) => return true,
            // It had only not got to its `exec` yet.
            (State::Replaced, Some(slot)) => {
                self.log.ring.set_tally(slot, Tally::Weight, 0);
                return false;
            }
            _ => return false,
        }
        let is_shared = self.block_of(buffer.span).is_some_and(|block| self.blocks[block].shared);
        let older = self.holders.table.overlapping(buffer.span).find(|&(id, _, holder)| {
            id <= child.forked
                && holder.registration.pinner == Pinner::Network
                && !holder.decay.has_begun()
        });
        if let Some((registration, _, holder)) = older.filter(|_| !is_shared) {
            let mut evidence = Evidence::default();
            evidence.keep_all(&mut self.log, &holder.decay.evidence);
            evidence.keep(&mut self.log, Some(self.folds[fold].slot));
            let fork = Fork { child: child.pid, registration, transfer: self.folds[fold].seq };
            child.record = self.log.write(child.site, buffer.span, Event::Fork(fork)).slot;
            evidence.keep(&mut self.log, child.record);
        }
        true
    }
}
