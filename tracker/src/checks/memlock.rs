//! Network registrations that fail because the process may lock no more memory.

use pinwatch_trace::{Denial, Event, Site, Span};

use crate::host::{Call, Cap, Host};
use crate::log::{Log, Repeats};

/// Lossless, since the record of each site stays for good.
const SITES: Cap = Cap::lossless(4096, "denials");

pub struct Denials(Repeats<Site>);

impl Default for Denials {
    fn default() -> Self {
        Self(Repeats::new(SITES))
    }
}

impl Denials {
    /// Other failures are how libraries probe an adapter, and are not recorded.
    pub fn failed(&mut self, log: &mut Log<impl Host>, call: &Call, span: Span, denial: Denial) {
        let needed = span.outer_pages(log.options.page).len().saturating_add(denial.pinned);
        // No buffer starts at zero: that is a request for on-demand paging of everything.
        if needed > denial.limit && span.start != 0 {
            let site = log.site(call);
            let record =
                self.0.count(log, site, |log| log.write(site, span, Event::Denial(denial)));
            log.keep_for_good(&record);
        }
    }
}
