//! A stack's facts, for a terminal.

use std::io::{self, Write};

use super::facts::{Outcome, SeenCache, Stack};
use super::routes::{self, CONTROL, MESSAGE_BYTES};
use super::verdicts::{Bandwidth, Rdma};
use crate::libraries::Family;
use crate::output::wrapping::paragraph;
use crate::report::words::{self, counted, printable};

const LABEL_WIDTH: usize = 18;

impl Stack {
    /// What the test of host buffers showed, in one sentence.
    pub fn conclusion(&self) -> String {
        let (mpi, releases) = (&self.job.mpi, || self.as_configured.releases());
        let count = |is: fn(Outcome) -> bool| releases().filter(|it| is(it.worst())).count();
        let tested = counted(count(|it| it != Outcome::Untested) as u64, "way");
        let tested = format!("the {tested} of releasing a buffer that doctor tested");
        match (count(|it| it == Outcome::Corrupt), count(Outcome::is_harm)) {
            _ if self.as_configured.outcome(CONTROL) == Outcome::Corrupt => {
                format!("{mpi} delivers wrong data even when no buffer is released.")
            }
            (corrupt @ 1.., _) if self.has_sound_control() => {
                format!("{mpi} silently delivers wrong data after {corrupt} of {tested}.")
            }
            (_, harmful @ 1..) if self.has_sound_control() => {
                format!("{mpi} hangs or crashes after {harmful} of {tested}.")
            }
            _ if self.proves_anything() => {
                format!("{mpi} delivered correct data over RDMA after each of {tested}.")
            }
            _ => format!("The test could not show whether {mpi} corrupts data over RDMA."),
        }
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "MPI stack")?;
        for (label, text) in self.rows() {
            paragraph(out, &format!("  {label:LABEL_WIDTH$}"), LABEL_WIDTH + 2, &text)?;
        }
        if self.job.ranks < 2 {
            return Ok(());
        }
        let mut row = |route: &str, send: &str, recv: &str, meaning: &str| {
            let line = format!("  {route:LABEL_WIDTH$}{send:12}{recv:12}{meaning}");
            writeln!(out, "{}", printable(line.trim_end()))
        };
        row("", "", "", "")?;
        row("released by", "send", "receive", "")?;
        let is_proof = self.has_sound_control() && self.rdma() == Rdma::Used;
        let word = |outcome| match outcome {
            Outcome::Ok if is_proof => "ok",
            Outcome::Ok => "unproved",
            Outcome::Untested => "not tested",
            Outcome::Hung => "HANGS",
            Outcome::Crashed => "CRASHES",
            Outcome::Corrupt => "CORRUPT",
        };
        self.as_configured.routes.iter().try_for_each(|result| {
            let meaning = routes::named(&result.route).map_or("", |route| route.meaning);
            row(&result.route, word(result.send), word(result.recv), meaning)
        })
    }

    fn rows(&self) -> Vec<(&'static str, String)> {
        let job = &self.job;
        let (ranks, hosts) = (counted(job.ranks.into(), "rank"), job.hosts.join(" and "));
        let place = match job.hosts.first() {
            Some(host) if !self.spans_hosts() => format!("on {host}"),
            _ => format!("between {hosts}"),
        };
        let may_use_rdma = self.rdma() != Rdma::Unused;
        let mut rows = vec![
            ("library", format!("{} ({})", job.mpi, job.library)),
            ("tested", format!("{}, with {ranks} of {}, {place}", self.measured_at, self.launcher)),
        ];
        if let Some(network) = &self.network {
            rows.push(("transport", network.transport.clone()));
            rows.extend(network.caches.is_empty().then(|| ("cache", "none was seen".into())));
            rows.extend(network.caches.iter().map(|cache| ("cache", describe(cache))));
            rows.extend(network.leave_pinned.iter().filter(|_| may_use_rdma).map(|it| {
                let other = network.caches.iter().find(|cache| cache.family != Family::OpenMpi);
                let remark = other.map_or("", |_| "; it does not control that cache");
                ("mpi_leave_pinned", format!("{}, from {}{remark}", it.value, it.source))
            }));
        }
        rows.extend(self.speeds().map(|speeds| ("bandwidth", speeds)));
        rows.extend(self.device_reuse.iter().map(|it| ("device buffer", it.describe())));
        let limit = job.memlock_bytes.map_or("unlimited".into(), words::bytes);
        if may_use_rdma || !job.adapters.is_empty() {
            rows.push(("locked memory", format!("{limit} inside the ranks")));
        }
        rows.extend(self.notes.iter().map(|note| ("note", note.clone())));
        rows
    }

    fn speeds(&self) -> Option<String> {
        let speed = |bytes| format!("{}/s", words::bytes(bytes));
        let speeds = match self.bandwidth() {
            Bandwidth { cache_on: Some(on), cache_off: Some(off) } => {
                format!("{} with the cache on, {} with it off", speed(on), speed(off))
            }
            _ => speed(self.as_configured.bytes_per_second?),
        };
        Some(format!("{speeds} ({} messages)", words::bytes(MESSAGE_BYTES as u64)))
    }
}

fn describe(cache: &SeenCache) -> String {
    let why = match (cache.family, cache.on) {
        _ if !cache.settings.is_empty() => format!("with {}", cache.settings.join(" ")),
        (Family::OpenMpi, _) => "by mpi_leave_pinned".into(),
        (_, true) => "by default".into(),
        (_, false) => "by a configuration file, or because it has no memory hooks".into(),
    };
    let evidence = match (cache.observed, cache.on) {
        (false, _) => "judged by the settings alone",
        (true, true) => "a buffer stayed registered after its transfer",
        (true, false) => "each buffer was deregistered after its transfer",
    };
    format!("{}: {}, {why} ({evidence})", cache.known().title, if cache.on { "on" } else { "off" })
}
