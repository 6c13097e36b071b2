//! Children that share registered pages with their parent, where the kernel lets them.
//!
//! Before Linux 5.9, the parent's next write to such a page moves the parent to a copy, while the
//! adapter keeps the original.

use pinwatch_trace::tallies::WEIGHT;
use pinwatch_trace::{Affects, Event, Fork, Pinner, Site};

use crate::host::{Call, Cap, Child, Gap, Host};
use crate::log::{BoundedQueue, Kept, Log, Written};
use crate::memory::Memory;

const CHILDREN: Cap = Cap::lossy(
    64,
    &Gap {
        name: "children",
        affects: Affects::Verdicts,
        text: "too many forked children shared registered pages to follow each one",
    },
);

struct Forked {
    pid: u32,
    site: Site,
    /// The sequence number at the fork.
    cutoff: u64,
    record: Option<Kept>,
}

pub struct Forks(BoundedQueue<Forked>);

impl Default for Forks {
    fn default() -> Self {
        Self(BoundedQueue::new(CHILDREN))
    }
}

impl Forks {
    /// For a fork that nothing protects the registered pages from.
    pub fn forked(&mut self, log: &mut Log<impl Host>, call: &Call, pid: u32) {
        self.forget_unsharing(log);
        let child =
            Forked { pid, site: log.site(call), cutoff: log.hints().cutoff(), record: None };
        self.0.push(log, child);
    }

    #[inline]
    pub fn has_children(&self) -> bool {
        !self.0.is_empty()
    }

    /// Records, for each child, the first transfer through a registration that is older than it.
    #[cold]
    pub fn transferred(&mut self, log: &mut Log<impl Host>, memory: &Memory, transfer: &Written) {
        self.forget_unsharing(log);
        if memory.blocks.around(transfer.span).is_some_and(|block| block.what.is_shared) {
            return;
        }
        for child in self.0.iter_mut().filter(|child| child.record.is_none()) {
            let older = memory.holders.over(transfer.span).find(|&(id, holder)| {
                id <= child.cutoff
                    && holder.is_registration_with(Pinner::Network)
                    && !holder.has_lost_pages()
            });
            if let Some((registration, holder)) = older {
                let fork = Fork { child: child.pid, registration, transfer: transfer.seq };
                let record =
                    child.record.insert(log.write(child.site, transfer.span, Event::Fork(fork)));
                let story = holder.block.iter().chain([&holder.record, record]);
                story.map(|it| &**it).chain([transfer]).for_each(|it| log.keep_for_good(it));
            }
        }
    }

    fn forget_unsharing(&mut self, log: &Log<impl Host>) {
        self.0.retain(|child| match (log.host.child(child.pid), &child.record) {
            (Child::Forked, _) => true,
            // It had only not got to its `exec` yet.
            (Child::Executed, Some(record)) => {
                log.set(record, WEIGHT, 0);
                false
            }
            _ => false,
        });
    }
}
