//! Device blocks that are shared between processes. Neither side sees what the other does, so
//! both record when things happened, and the analyzer compares.

use pinwatch_trace::tallies::REPEATS;
use pinwatch_trace::{
    Access, Affects, Event, Export, ExportRefused, Import, ImportUse, Note, Site, Span,
};
use rustc_hash::FxHashMap;

use crate::host::{Call, Cap, Gap, Host};
use crate::log::{BoundedMap, BoundedQueue, Id, Kept, Log};
use crate::memory::GpuBlock;

static TOO_MUCH_SHARING: Gap = Gap {
    name: "ipc",
    affects: Affects::Verdicts,
    text: "more device blocks were shared between processes than the trace has room for; raise \
           PINWATCH_MAX_MIB",
};
/// The records of exports and imports that have ended. Only the analyzer can tell which matter.
const ENDED: Cap = Cap::lossy(usize::MAX, &TOO_MUCH_SHARING).with_ring_share(3);
/// For one block.
const TOKENS: Cap = Cap::lossy(1024, &TOO_MUCH_SHARING);
const USES: Cap = Cap::lossy(1024, &TOO_MUCH_SHARING);

struct Imported {
    token: u64,
    opens: u32,
    uses: BoundedMap<(Site, Access), Uses>,
}

/// The uses of a mapping by one line. Later records count more of them each, so that the analyzer
/// can tell about how many came after any point in time.
struct Uses {
    records: Vec<Kept>,
    count: u64,
    /// The message that the latest was for.
    message: Option<u64>,
}

/// Both maps are by block.
pub struct Ipc {
    exports: FxHashMap<Id, Vec<(u64, Kept)>>,
    imports: FxHashMap<Id, Imported>,
    ended: BoundedQueue<Kept>,
    /// A refusal matters only if the job ends there, so only the latest is kept.
    refusal: Option<[Kept; 3]>,
}

impl Default for Ipc {
    fn default() -> Self {
        Self {
            exports: Default::default(),
            imports: Default::default(),
            ended: BoundedQueue::new(ENDED),
            refusal: None,
        }
    }
}

impl Ipc {
    pub fn exported(&mut self, log: &mut Log<impl Host>, call: &Call, block: &Kept, token: u64) {
        let exports = self.exports.entry(block.seq).or_default();
        if exports.iter().all(|&(known, _)| known != token) && log.has_room(&TOKENS, exports.len())
        {
            let (site, export) = (log.site(call), Export { token, block: block.seq });
            exports.push((token, log.write(site, block.span, Event::Export(export))));
        }
    }

    /// A communication library could not export the `block` of a `transfer`.
    pub fn refused(
        &mut self,
        log: &mut Log<impl Host>,
        call: &Call,
        [block, transfer]: [&Kept; 2],
        error: i32,
    ) {
        let refusal =
            ExportRefused { block: block.seq.into(), transfer: transfer.seq.into(), error };
        let site = log.site(call);
        let note = log.write(site, block.span, Note::ExportRefused(refusal));
        self.refusal = Some([note, block.clone(), transfer.clone()]);
    }

    /// Returns the record of a mapping that is new. `known` is the block at that address, if any,
    /// and `span` is empty if the driver returned an `error`.
    pub fn imported(
        &mut self,
        log: &mut Log<impl Host>,
        call: &Call,
        known: Option<Id>,
        span: Span,
        token: u64,
        error: i32,
    ) -> Option<Kept> {
        if let Some(import) =
            known.and_then(|id| self.imports.get_mut(&id)).filter(|it| it.token == token)
        {
            import.opens += 1;
            return None;
        }
        let (site, mpi_call) = (log.site(call), call.library_call.map_or(0, |it| log.call_id(it)));
        let record = log.write(site, span, Event::Import(Import { token, error, mpi_call }));
        if span.is_empty() {
            self.ended.push(log, record);
            return None;
        }
        self.imports.insert(record.seq, Imported { token, opens: 1, uses: BoundedMap::new(USES) });
        Some(record)
    }

    /// Returns whether that was the last opening of the block.
    pub fn closed(&mut self, block: Id) -> bool {
        self.imports.get_mut(&block).is_some_and(|import| {
            import.opens -= 1;
            import.opens == 0
        })
    }

    /// A library's uses for one `message` count once.
    pub fn used(
        &mut self,
        log: &mut Log<impl Host>,
        call: &Call,
        import: Id,
        (span, access): (Span, Access),
        message: Option<u64>,
    ) {
        let (Some(imported), site) = (self.imports.get_mut(&import), log.site(call)) else {
            return;
        };
        if !imported.uses.contains_key(&(site, access)) {
            imported.uses.insert(
                log,
                (site, access),
                Uses { records: Vec::new(), count: 0, message: None },
            );
        }
        let Some(uses) = imported.uses.get_mut(&(site, access)) else { return };
        if std::mem::replace(&mut uses.message, message).is_none_or(|it| Some(it) != message) {
            let per_record = (uses.count + 1).next_power_of_two().div_ceil(8);
            match uses.records.last().filter(|_| !uses.count.is_multiple_of(per_record)) {
                Some(record) => log.add(record, REPEATS, 1),
                None => uses.records.push(log.write(
                    site,
                    span,
                    Event::ImportUse(ImportUse { import, access }),
                )),
            }
            uses.count += 1;
        }
        let now = log.elapsed();
        uses.records.last().inspect(|record| log.set(record, ImportUse::LATEST, now));
    }

    /// `free` is `None` also if the block went with its context: peers still map most blocks when
    /// their owner exits.
    pub fn block_ended(&mut self, log: &mut Log<impl Host>, block: &GpuBlock, free: Option<&Kept>) {
        let mut story = Vec::new();
        for (_, export) in
            self.exports.remove(&block.record.seq).into_iter().flatten().filter(|_| free.is_some())
        {
            log.set(&export, Export::FREE, free.map(|free| free.seq));
            story.push(export);
        }
        if let Some(import) = self.imports.remove(&block.record.seq) {
            let now = log.elapsed();
            log.set(&block.record, Import::CLOSED, now);
            story.extend(import.uses.values().flat_map(|uses| &uses.records).cloned());
        }
        if block.is_imported || !story.is_empty() {
            story.extend(free.into_iter().chain([&block.record]).cloned());
            story.into_iter().for_each(|record| _ = self.ended.push(log, record));
            log.hurry();
        }
    }
}
