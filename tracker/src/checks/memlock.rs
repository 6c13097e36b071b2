//! Network registrations that fail because the process may lock no more memory.

use pinwatch_trace::{Denial, Event, Span};

use crate::host::{Call, Host};
use crate::log::{Log, ONE, Occurrence};

/// Other failures are how libraries probe an adapter, and are not recorded.
pub fn registration_failed(log: &mut Log<impl Host>, call: &Call, span: Span, denial: Denial) {
    let needed = span.outer_pages(log.options.page).len().saturating_add(denial.pinned);
    // No buffer starts at zero: that is a request for on-demand paging of everything.
    if needed > denial.limit && span.start != 0 {
        let site = log.site(call);
        let occurrence = Occurrence::new(log.write(site, span, Event::Denial(denial)), ());
        log.keep_example(occurrence, &ONE);
    }
}
