//! Records which of its peers' keys a process gives its adapter. A stale sender posts nothing:
//! only its peer's read names the stale key.

use pinwatch_trace::{ALWAYS_COPIED_BYTES, Event, Span, WorkRequest};

use crate::host::{Call, Cap, Hints, Host};
use crate::log::{Log, Repeats};

/// Lossless, since a request that is not known as a repeat gets a record of its own. Once the ring
/// evicts records, the analyzer concludes nothing from a key's absence.
const REPEATED_REQUESTS: Cap = Cap::lossless(4096, "repeated-work-requests").with_ring_share(8);

/// One segment of a work request.
pub struct Posted {
    /// The adapter that it was given to.
    pub adapter: u64,
    pub span: Span,
    pub request: WorkRequest,
    /// The library copies the bytes into the request, and uses no local key.
    pub is_inline: bool,
}

impl Posted {
    /// Outside a window and the program's own registrations, a small access goes to a buffer of
    /// the peer's library.
    pub fn may_prove_peer_stale(&self, hints: &Hints) -> bool {
        self.request.remote && (self.span.len() > ALWAYS_COPIED_BYTES || hints.is_one_sided())
    }
}

/// By local buffer, the two keys and the remote address.
pub struct RemoteAccesses(Repeats<(Span, u32, u32, u64)>);

impl Default for RemoteAccesses {
    fn default() -> Self {
        Self(Repeats::new(REPEATED_REQUESTS))
    }
}

impl RemoteAccesses {
    pub fn posted(
        &mut self,
        log: &mut Log<impl Host>,
        call: &Call,
        &Posted { span, request, .. }: &Posted,
    ) {
        let WorkRequest { local_key, remote_key, remote_address, .. } = request;
        let record = self.0.count(log, (span, local_key, remote_key, remote_address), |log| {
            let (now, site) = (log.now(), log.named(call.name));
            log.write_at(now, site, span, Event::WorkRequest(request))
        });
        let now = log.elapsed();
        log.set(&record, WorkRequest::LATEST, now);
    }
}
