//! Lays slices out in lanes, and writes them as trace events.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::slices::{Slice, TRACKS};
use crate::output::pictures::make_printable;

pub struct Writer<'a> {
    out: &'a mut dyn Write,
    separator: &'static str,
    pub pid: usize,
    /// How much later than the first this process began.
    pub offset: u64,
    /// Each lane is a thread, with an id that no process has.
    threads: usize,
}

impl<'a> Writer<'a> {
    pub fn begin(out: &'a mut dyn Write, pid: usize) -> io::Result<Self> {
        write!(out, r#"{{"displayTimeUnit":"ms","traceEvents":["#)?;
        Ok(Self { out, separator: "\n", pid, offset: 0, threads: 0 })
    }

    pub fn finish(self) -> io::Result<()> {
        writeln!(self.out, "\n]}}")
    }

    /// The slices of one thread must nest, so those that overlap go to further lanes of a track.
    pub fn process(&mut self, name: &str, mut slices: Vec<Slice>) -> io::Result<()> {
        self.event("M", "process_name", 0, json!({ "args": { "name": name } }))?;
        self.event("M", "process_sort_index", 0, json!({ "args": { "sort_index": self.pid } }))?;
        slices.sort_by_key(|it| (TRACKS.iter().position(|&track| track == it.track), it.from));
        for track in slices.chunk_by(|a, b| a.track == b.track) {
            let mut lanes: BinaryHeap<Reverse<(u64, usize)>> = BinaryHeap::new();
            for slice in track {
                // Readers round times, so neighbours keep their distance.
                let is_free = lanes.peek().is_some_and(|&Reverse((end, _))| end + 1 < slice.from);
                let tid = match is_free.then(|| lanes.pop()).flatten() {
                    Some(Reverse((_, tid))) => tid,
                    None => self.lane(slice.track)?,
                };
                lanes.push(Reverse((slice.to.unwrap_or(slice.from), tid)));
                let (name, args) = (slice.describe)();
                let mut fields = json!({ "tid": tid, "cat": slice.track, "args": args });
                match slice.to {
                    Some(to) => fields["dur"] = microseconds(to.saturating_sub(slice.from)).into(),
                    None => fields["s"] = "t".into(),
                }
                self.event(if slice.to.is_some() { "X" } else { "I" }, &name, slice.from, fields)?;
            }
        }
        Ok(())
    }

    fn lane(&mut self, track: &str) -> io::Result<usize> {
        self.threads += 1;
        let tid = (1 << 24) + self.threads;
        self.event("M", "thread_name", 0, json!({ "tid": tid, "args": { "name": track } }))?;
        self.event(
            "M",
            "thread_sort_index",
            0,
            json!({ "tid": tid, "args": { "sort_index": tid } }),
        )?;
        Ok(tid)
    }

    pub fn event(
        &mut self,
        phase: &str,
        name: &str,
        time: u64,
        mut fields: Value,
    ) -> io::Result<()> {
        (fields["ph"], fields["name"], fields["pid"]) =
            (phase.into(), name.into(), self.pid.into());
        if phase != "M" {
            fields["ts"] = microseconds(self.offset.saturating_add(time)).into();
        }
        make_printable(&mut fields);
        write!(self.out, "{}{fields}", std::mem::replace(&mut self.separator, ",\n"))
    }
}

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1000.0
}
