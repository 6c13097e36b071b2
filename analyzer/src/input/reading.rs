//! Streams a trace file, keeping only the records that are wanted.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use pinwatch_trace::tallies::REPEATS;
use pinwatch_trace::{
    ALWAYS_COPIED_BYTES, Affects, Channel, Event, Gauge, MAX_TRACE_BYTES, Note, ReadError, Record,
    Trace, Transfer, facts,
};

use super::bundle::shown;
use crate::report::words::counted;

pub fn only(path: &Path, keep: impl FnMut(&Record) -> bool) -> Result<Trace> {
    let read = || {
        let file = fs::metadata(path)?;
        ensure!(file.is_file(), ReadError::NotATrace);
        ensure!(file.len() <= MAX_TRACE_BYTES, "it is larger than any trace");
        Ok(Trace::read(File::open(path)?, keep)??)
    };
    read().with_context(|| format!("cannot read {}", shown(path).display()))
}

pub fn whole(path: &Path) -> Result<Trace> {
    only(path, |_| true)
}

/// With the links that a trace of version 1 lacks.
pub fn for_judging(path: &Path) -> Result<Trace> {
    let mut trace = without_routine_transfers(path)?;
    pinwatch_tracker::add_links(&mut trace);
    Ok(trace)
}

/// Most of a long trace is small transfers that ended well. They are left out unless a record
/// may refer to one, or they are among the last calls of a process that died.
fn without_routine_transfers(path: &Path) -> Result<Trace> {
    let (mut may_refer, mut has_left_out) = (false, false);
    let trace = only(path, |record| {
        let is_routine = match record.event {
            Event::Transfer(it) => {
                it.channel != Channel::Gpu
                    && !it.suspect
                    && record.span.len() <= ALWAYS_COPIED_BYTES
                    && record.get(Transfer::STARTED) == record.get(Transfer::FINISHED)
            }
            Event::Allocation(_)
            | Event::Free(_)
            | Event::Registration(_)
            | Event::Deregistration(_)
            | Event::Release(_)
            | Event::Heard(_)
            | Event::Completion(_)
            | Event::WorkRequest(_)
            | Event::Message(_)
            | Event::Traffic(_)
            | Event::Repair(_)
            | Event::Account(_)
            | Event::Level(_)
            | Event::Growth(_) => false,
            _ => {
                may_refer = true;
                false
            }
        };
        has_left_out |= is_routine;
        !is_routine
    })?;
    let is_left_out = |seq| trace.records.binary_search_by_key(&seq, |it| it.seq).is_err();
    let cited = |note: &Record<Note>| match note.event {
        Note::Link(link) => link.holder.get(),
        Note::HostAccess(access) => access.transfer.get(),
        _ => None,
    };
    may_refer |= trace.notes.iter().filter_map(cited).any(is_left_out);
    if has_left_out && (may_refer || trace.catalog.fact(facts::FINALIZED).is_none()) {
        drop(trace);
        return whole(path);
    }
    Ok(trace)
}

/// The gaps that affect every command: lost events, damage, and an early stop.
pub fn losses(trace: &Trace) -> Vec<String> {
    let (catalog, lost) = (&trace.catalog, trace.gauge(Gauge::Lost));
    let losses = [
        trace.stopped().map(|stop| format!("recording stopped early: {}", stop.reason())),
        (lost > 0).then(|| format!("{} lost; raise PINWATCH_MAX_MIB", counted(lost, "event"))),
        (trace.damaged > 0).then(|| {
            format!("the trace file is damaged or cut short in {}", counted(trace.damaged, "place"))
        }),
        catalog
            .fact(facts::JOB)
            .is_none()
            .then(|| "the trace ends before it says whose it is".into()),
    ];
    losses.into_iter().flatten().collect()
}

/// What the tracker dropped at its limits.
pub fn dropped(trace: &Trace) -> impl Iterator<Item = (Affects, String)> {
    trace.notes.iter().filter_map(|note| {
        let Note::Gap(gap) = note.event else { return None };
        let name = trace.catalog.call(note.site.call);
        let text = trace.catalog.fact(&[facts::GAP, name].concat()).unwrap_or(name);
        Some((gap.affects, format!("{text} ({})", counted(note.get(REPEATS), "time"))))
    })
}
