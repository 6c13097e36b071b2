//! Records the start of a persistent request whose memory has been freed since it was made.
//!
//! The free alone is no fault: many programs free the buffer first, and then the request.

use pinwatch_trace::{Access, Channel, DeadStart, Lent, Note, Site, Span};
use rustc_hash::FxHashMap;

use super::marks_for;
use crate::host::{Call, Host};
use crate::log::{FEW, Hazard, Id, Kept, Log, Occurrence, Table};
use crate::memory::Blocks;
use crate::transfers::{Buffer, Marks};

/// A buffer or an array of one request.
struct Part {
    buffer: Buffer,
    marks: Marks,
    what: Lent,
    made: Site,
    freed: Option<Freed>,
}

struct Freed {
    site: Site,
    span: Span,
    block: Option<Kept>,
}

#[derive(Default)]
pub struct PersistentBuffers {
    parts: Table<Part>,
    by_handle: FxHashMap<u64, Vec<Id>>,
    /// How many of the parts have been freed.
    freed: usize,
}

impl PersistentBuffers {
    pub fn made(
        &mut self,
        log: &mut Log<impl Host>,
        blocks: &Blocks,
        call: &Call,
        handle: u64,
        buffers: &[Buffer],
    ) {
        self.forget(log, handle);
        let arrays = buffers.iter().flat_map(|it| it.arrays.iter().flat_map(|all| all.iter()));
        let arrays = arrays
            .map(|&(what, span)| (what, Buffer::contiguous(Channel::Local, Access::Read, span)));
        for (what, buffer) in buffers.iter().map(|it| (Lent::Buffer, it.clone())).chain(arrays) {
            let (id, made) = (log.next_seq(), log.site(call));
            let marks = marks_for(log, blocks, &buffer);
            marks.count(log, &buffer, 1);
            log.hints().note_use(buffer.span);
            self.parts.insert(id, buffer.span, Part { buffer, marks, what, made, freed: None });
            self.by_handle.entry(handle).or_default().push(id);
        }
    }

    pub fn renamed(&mut self, old: u64, new: u64) {
        self.by_handle.remove(&old).map(|parts| self.by_handle.insert(new, parts));
    }

    pub fn forget(&mut self, log: &Log<impl Host>, handle: u64) {
        for id in self.by_handle.remove(&handle).unwrap_or_default() {
            if let Some((_, part)) = self.parts.remove(id) {
                part.marks.count(log, &part.buffer, -1);
                self.freed -= usize::from(part.freed.is_some());
            }
        }
    }

    /// `span` is going back to the heap, by a call that began at `cutoff`.
    pub fn heap_freed(
        &mut self,
        log: &mut Log<impl Host>,
        blocks: &mut Blocks,
        call: &Call,
        span: Span,
        cutoff: u64,
    ) {
        let is_hit =
            |id, it: &Part| id <= cutoff && it.freed.is_none() && it.buffer.surely_touches(span);
        for id in self.parts.ids(span, is_hit) {
            let block = blocks.record_around(log, self.parts[id].buffer.span);
            self.parts[id].freed = Some(Freed { site: log.site(call), span, block });
            self.freed += 1;
        }
    }

    #[inline]
    pub fn started(&mut self, log: &mut Log<impl Host>, call: &Call, handle: u64) {
        if self.freed > 0 {
            for &id in self.by_handle.get(&handle).into_iter().flatten() {
                self.parts[id].record_if_freed(log, call);
            }
        }
    }
}

impl Part {
    fn record_if_freed(&self, log: &mut Log<impl Host>, call: &Call) {
        let &Self { ref buffer, what, made, freed: Some(ref freed), .. } = self else { return };
        let needed = buffer.span.intersection(freed.span);
        let is_replaced = log.host.heap_block(freed.span).is_ok_and(|new| {
            new.is_some_and(|new| new.start == freed.span.start && new.contains(needed))
        });
        let start = DeadStart {
            made,
            free: freed.site,
            block: Kept::reference(freed.block.as_ref()),
            freed_start: freed.span.start,
            freed_bytes: freed.span.len(),
            what,
            access: buffer.access,
            is_replaced,
        };
        [made, freed.site].into_iter().for_each(|site| log.define_stack(site));
        let site = log.site(call);
        let record = log.write(site, buffer.span, Note::DeadStart(start));
        log.raise(Hazard::UseAfterRelease, &record, freed.site);
        let mut occurrence = Occurrence::new(record, (made, freed.site, what, is_replaced));
        occurrence.attach(&freed.block);
        log.keep_example(occurrence, &FEW);
    }
}
