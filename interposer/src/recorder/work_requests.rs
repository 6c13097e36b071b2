//! Records which keys the network adapter is given.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pinwatch_trace::{
    ALWAYS_COPIED_BYTES, Event, Pinner, Registration, Site, Slot, Span, Tally, WorkRequest,
};
use rustc_hash::FxHashMap;

use super::Recorder;
use super::decay::mix;
use super::log::Evidence;
use super::table::Id;
use crate::sys;

/// When the table is full it starts afresh, and its records become evictable.
const MAX_REPEATS: usize = 4096;

/// The record of each recent request, by its buffer, its two keys and its remote address.
pub type Repeats = FxHashMap<(Span, u32, u32, u64), Slot>;

static ANY_STALE: AtomicBool = AtomicBool::new(false);

/// While this is false, a work request that names no remote memory needs no look.
#[inline]
pub fn has_stale_keys() -> bool {
    ANY_STALE.load(Relaxed)
}

#[derive(Default)]
pub struct StaleKeys(FxHashMap<u32, Id>);

impl StaleKeys {
    pub fn insert(&mut self, registration: &Registration, holder: Id) {
        if registration.pinner == Pinner::Network {
            self.0.insert(registration.local_key, holder);
            ANY_STALE.store(true, Relaxed);
        }
    }

    pub fn remove(&mut self, key: u32, holder: Id) {
        if self.0.get(&key) == Some(&holder) {
            self.0.remove(&key);
            ANY_STALE.store(!self.0.is_empty(), Relaxed);
        }
    }
}

/// One segment of a work request.
pub struct Posted {
    pub span: Span,
    pub request: WorkRequest,
}

impl Posted {
    /// A stale sender posts nothing: only its peer's read names the stale key.
    pub fn may_prove_peer_stale(&self) -> bool {
        self.request.remote && self.span.len() > ALWAYS_COPIED_BYTES
    }
}

impl Recorder {
    pub fn posted(&mut self, name: &'static str, posted: &Posted) {
        let &Posted { span, request } = posted;
        let stale = self.holders.stale_keys.0.get(&{ request.local_key }).copied();
        if let Some(holder) = stale.filter(|&holder| self.holders.table[holder].decay.touches(span))
        {
            self.posted_with_stale_key(name, posted, holder);
        }
        if !posted.may_prove_peer_stale() {
            return;
        }
        let WorkRequest { local_key, remote_key, remote_address, .. } = request;
        let (key, now) = ((span, local_key, remote_key, remote_address), sys::now());
        let (log, known) = (&mut self.log, &mut self.work_requests);
        let repeated =
            known.get(&key).copied().inspect(|&slot| log.ring.add_tally(slot, Tally::Started, 1));
        let slot = repeated.or_else(|| {
            let site = Site { call: log.call_id(name), stack: 0 };
            let slot = log.write_at(now, site, span, Event::WorkRequest(request)).slot;
            if slot.is_none() || known.len() >= MAX_REPEATS.min(log.ring.memory().slots() / 8) {
                known.drain().for_each(|(_, slot)| log.ring.release(slot));
            }
            log.ring.retain(slot?);
            known.insert(key, slot?);
            slot
        });
        if let Some(slot) = slot {
            self.log.ring.set_tally(
                slot,
                Tally::Last,
                now.saturating_sub(self.log.started).div_ceil(1000),
            );
        }
    }

    fn posted_with_stale_key(&mut self, name: &'static str, posted: &Posted, holder: Id) {
        let news = self.episodes.note_stale_key(posted.span);
        if news == Some(false) {
            return;
        }
        let site = self.log.here(name);
        let record = self.log.write(site, posted.span, Event::WorkRequest(posted.request));
        if news.is_some() {
            return self.episodes.note(&mut self.log, posted.span, record);
        }
        // No recorded transfer explains it: the buffer is a library's own, or the message is tiny.
        let (holder, mut evidence, mut fingerprint) =
            (&self.holders.table[holder], Evidence::default(), 0);
        evidence.keep(&mut self.log, record.slot);
        evidence.keep_all(&mut self.log, &holder.decay.evidence);
        mix(&mut fingerprint, (site, holder.site, holder.decay.fingerprint));
        self.episodes.archive(&mut self.log, fingerprint, false, record.slot, evidence);
    }
}
