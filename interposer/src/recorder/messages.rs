//! Under `--verify`: the checksum of each point-to-point message, for matching up afterwards.
//!
//! The first messages are kept one by one. A running sum for each peer covers them all.

use pinwatch_trace::{Event, Message, Site, Slot, Span, Tally, Traffic};
use rustc_hash::FxHashMap;

use super::Recorder;
use super::buffer::Caller;
use crate::options;

/// Sums must fit a tally.
const SUM_MASK: u64 = (1 << 47) - 1;

#[derive(Default)]
pub struct Messages {
    kept: usize,
    sums: FxHashMap<(bool, i32), Option<Slot>>,
}

impl Recorder {
    pub fn message_site(&mut self, caller: Caller) -> Site {
        self.log.here(caller.name)
    }

    pub fn message(&mut self, site: Site, span: Span, message: Message) {
        let Message { is_sent, peer, .. } = message;
        let (log, messages) = (&mut self.log, &mut self.messages);
        let is_kept =
            messages.kept < options::verified_messages().min(log.ring.memory().slots() / 4);
        if is_kept {
            messages.kept += 1;
            let record = log.write_at(0, site, span, Event::Message(message));
            record.slot.inspect(|&slot| log.ring.retain(slot));
        }
        let sum = messages.sums.entry((is_sent, peer)).or_insert_with(|| {
            let record = log.write_at(
                0,
                Site { stack: 0, ..site },
                Span::default(),
                Event::Traffic(Traffic { is_sent, peer }),
            );
            record.slot.inspect(|&slot| {
                log.ring.retain(slot);
                log.ring.set_tally(slot, Tally::Started, 0);
            })
        });
        if let Some(slot) = *sum {
            // The two counts differ if the process is killed between them, or a buffer was unreadable.
            log.ring.add_tally(slot, Tally::Started, 1);
            let total = log.ring.tally(slot, Tally::Received).wrapping_add(message.checksum);
            log.ring.set_tally(slot, Tally::Received, total & SUM_MASK);
            log.ring.add_tally(slot, Tally::Finished, u64::from(message.is_readable));
        }
    }
}
