//! Prints errors and warnings as `pinwatch: error: ...`. `PINWATCH_LOG=debug` adds detail.

use std::fmt::{self, Write};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::report::words::printable;

pub fn install() {
    let level = std::env::var("PINWATCH_LOG").ok().and_then(|level| level.parse().ok());
    tracing_subscriber::fmt()
        .with_max_level(level.unwrap_or(Level::WARN))
        .with_writer(std::io::stderr)
        .event_format(Plain)
        .init();
}

struct Plain;

impl<S, F> FormatEvent<S, F> for Plain
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    F: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<S, F>, mut out: Writer, event: &Event) -> fmt::Result {
        // What a library logs about the files that it reads is detail, whatever level it claims.
        let is_ours = event.metadata().target().starts_with("pinwatch");
        let kind = match *event.metadata().level() {
            Level::ERROR if is_ours => "error",
            Level::WARN if is_ours => "warning",
            _ if tracing::enabled!(Level::DEBUG) => "debug",
            _ => return Ok(()),
        };
        let mut message = String::new();
        event.record(&mut |_: &tracing::field::Field, value: &dyn fmt::Debug| {
            let _ = write!(message, "{value:?}");
        });
        writeln!(out, "pinwatch: {kind}: {}", printable(&message))
    }
}
