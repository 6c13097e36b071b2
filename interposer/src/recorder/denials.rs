//! Network registrations that fail because the process may lock no more memory.

use pinwatch_trace::{Denial, Event, Site, Slot, Span, Tally};
use rustc_hash::FxHashMap;

use super::Recorder;
use crate::arch::PAGE;
use crate::sys;

/// The record of each place that was denied.
pub type Denials = FxHashMap<Site, Option<Slot>>;

/// What the kernel has charged to the limit, which includes the adapter's own queues.
fn pinned_bytes() -> Option<u64> {
    let (mut text, file) = (vec![0; 8192], sys::open(c"/proc/self/status", libc::O_RDONLY).ok()?);
    let length = sys::read(file, &mut text);
    sys::close(file);
    let text = String::from_utf8_lossy(&text[..length.ok()?]);
    let kibibytes = text.lines().find_map(|line| line.strip_prefix("VmPin:"))?;
    Some(kibibytes.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
}

impl Recorder {
    /// Other failures are how libraries probe an adapter, and are not recorded.
    pub fn registration_failed(&mut self, name: &'static str, span: Span, error: i32) {
        let limit = sys::limit(libc::RLIMIT_MEMLOCK);
        if !matches!(error, libc::ENOMEM | libc::EPERM | libc::EAGAIN) || limit == u64::MAX {
            return;
        }
        let pinned = pinned_bytes().unwrap_or(0);
        // No buffer is this large: it is a request for on-demand paging of everything.
        if pinned.saturating_add(span.outer_pages(PAGE).len()) <= limit || span.start == 0 {
            return;
        }
        let site = self.log.here(name);
        if let Some(&Some(slot)) = self.denials.get(&site) {
            return self.log.ring.add_tally(slot, Tally::Started, 1);
        }
        let slot = self.log.write(site, span, Event::Denial(Denial { error, limit, pinned })).slot;
        self.denials.insert(site, slot.inspect(|&slot| self.log.ring.retain(slot)));
    }
}
