//! Compares buffers byte by byte, at a bounded cost.

use pinwatch_trace::{Run, Span};

use crate::host::{Cap, Gap, Host};
use crate::log::{BoundedMap, Log, hash};
use crate::transfers::{Buffer, Certainty, TOO_SCATTERED};

/// Walking through more blocks than this would stall the job.
const BLOCKS: Cap = Cap::lossy(1 << 22, &TOO_SCATTERED);
/// Lossless, since an arrangement that is forgotten is compared again.
const DISJOINT: Cap = Cap::lossless(1 << 15, "disjoint-arrangements");

/// Remembers the arrangements of scattered buffers that share no byte.
pub struct Comparer(BoundedMap<u64, ()>);

impl Default for Comparer {
    fn default() -> Self {
        Self(BoundedMap::new(DISJOINT))
    }
}

/// The only run of a buffer, with its true address.
fn only_run(buffer: &Buffer) -> Option<Run> {
    let &[run] = buffer.bytes().runs? else { return None };
    Some(Run { offset: buffer.span.start.wrapping_add(run.offset), ..run })
        .filter(|it| it.stride > 0)
}

/// Whether the two are different columns of one array.
fn are_interleaved(a: &Buffer, b: &Buffer) -> bool {
    only_run(a).zip(only_run(b)).is_some_and(|(a, b)| {
        let (low, high) = if a.offset <= b.offset { (a, b) } else { (b, a) };
        let shift = (high.offset - low.offset) % low.stride;
        a.stride == b.stride && low.length <= shift && high.length <= low.stride - shift
    })
}

impl Comparer {
    /// The lowest bytes that both have, or the gap that keeps that from being known.
    pub fn first_shared(
        &mut self,
        log: &mut Log<impl Host>,
        a: &Buffer,
        b: &Buffer,
    ) -> Result<Option<Span>, &'static Gap> {
        let shape = |it: &Buffer| (it.layout.as_ref().map(|layout| layout.digest()), it.span.len());
        let arrangement = hash((shape(a), shape(b), a.span.start.wrapping_sub(b.span.start)));
        // Even the next test takes a look at each run.
        if self.0.contains_key(&arrangement) || are_interleaved(a, b) {
            return Ok(None);
        }
        if !a.bytes().touches(b.span) || !b.bytes().touches(a.span) {
            self.0.insert_afresh(log, arrangement, ());
            return Ok(None);
        }
        if let (Certainty::Bounds(gap), _) | (_, Certainty::Bounds(gap)) =
            (a.certainty, b.certainty)
        {
            return Err(gap);
        }
        if a.layout.is_none() && b.layout.is_none() {
            return Ok(Some(a.span.intersection(b.span)));
        }
        let blocks = || a.bytes().block_count().saturating_add(b.bytes().block_count());
        Ok(self.search(log, arrangement, blocks, || a.bytes().first_shared(b.bytes())))
    }

    /// Whether the elements of a buffer overlap each other.
    #[inline]
    pub fn repeats_a_byte(&mut self, log: &mut Log<impl Host>, buffer: &Buffer) -> bool {
        let Some(layout) = &buffer.layout else { return buffer.size > buffer.span.len() };
        if let [run] = layout.runs() {
            return buffer.size > run.length.saturating_mul(run.count);
        }
        let (bytes, arrangement) = (buffer.bytes(), hash((layout.digest(), buffer.size)));
        let find = || (buffer.size > bytes.count()).then_some(bytes.span);
        self.search(log, arrangement, || bytes.block_count(), find).is_some()
    }

    fn search(
        &mut self,
        log: &mut Log<impl Host>,
        arrangement: u64,
        blocks: impl FnOnce() -> u64,
        find: impl FnOnce() -> Option<Span>,
    ) -> Option<Span> {
        if self.0.contains_key(&arrangement) || !log.has_room(&BLOCKS, blocks() as usize) {
            return None;
        }
        let found = find();
        if found.is_none() {
            self.0.insert_afresh(log, arrangement, ());
        }
        found
    }
}
