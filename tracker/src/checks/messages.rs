//! Under `--verify`: the checksum of each point-to-point message, for matching up afterwards.
//!
//! The first messages are kept one by one. A running sum for each peer covers them all.

use pinwatch_trace::{Affects, Event, Message, Site, Span, Traffic};

use crate::host::{Cap, Gap, Host};
use crate::log::{Log, Repeats};

/// Sums must fit a tally.
const SUM_MASK: u64 = (1 << 47) - 1;

const PEERS: Cap = Cap::lossy(
    usize::MAX,
    &Gap {
        name: "verified-peers",
        affects: Affects::Verdicts,
        text: "--verify had too many peers for the trace; raise PINWATCH_MAX_MIB",
    },
)
.with_ring_share(4);

pub struct Messages {
    /// Lossless, since the analyzer says so if the sums cannot stand in for later messages.
    cap: Cap,
    kept: usize,
    /// By direction and peer.
    sums: Repeats<(bool, i32)>,
}

impl Messages {
    pub fn new(most: usize) -> Self {
        let cap = Cap::lossless(most, "verified-messages").with_ring_share(4);
        Self { cap, kept: 0, sums: Repeats::new(PEERS) }
    }

    pub fn add(&mut self, log: &mut Log<impl Host>, site: Site, span: Span, message: Message) {
        if log.has_room(&self.cap, self.kept) {
            self.kept += 1;
            let record = log.write_at(0, site, span, Event::Message(message));
            log.keep_for_good(&record);
        }
        let Message { is_sent, peer, .. } = message;
        let sum = self.sums.count(log, (is_sent, peer), |log| {
            let traffic = Event::Traffic(Traffic { is_sent, peer });
            log.write_at(0, Site { stack: 0, ..site }, Span::default(), traffic)
        });
        // The two counts differ if the process is killed between them, or a buffer was unreadable.
        log.set(
            &sum,
            Traffic::SUM,
            log.get(&sum, Traffic::SUM).wrapping_add(message.checksum) & SUM_MASK,
        );
        log.add(&sum, Traffic::READABLE, u64::from(message.is_readable));
    }
}
