//! `pinwatch dump`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use pinwatch_trace::{Event, Note, Record, Site, Span, Trace};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::Format;
use super::analyze::Traces;
use crate::input::bundle::shown;
use crate::input::jobs::{self, Member};
use crate::input::reading;
use crate::libraries::is_start_up;
use crate::output::event_fields::{self, Fields};
use crate::report::words::printable;
use crate::report::{Address, Status, json};
use crate::symbols::Symbols;

const BACKGROUND: &str = "the libraries' start-up and shutdown, and pinwatch's own counters:";

#[derive(clap::Args)]
pub struct Dump {
    #[command(flatten)]
    traces: Traces,
    /// Show only this rank's events
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Show only the events that touch this hexadecimal address
    #[arg(long, value_name = "A", value_parser = |text: &str| Address::try_from(text.to_owned()))]
    address: Option<Address>,
    /// Text lists the program's own events first; JSON gives one object per line, in sequence
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,
    /// Also look for programs, libraries and their debug files in DIR
    #[arg(long, value_name = "DIR")]
    symbols: Vec<PathBuf>,
}

impl Dump {
    pub fn execute(self) -> Result<Status> {
        let selection = self.traces.find()?;
        let read: Vec<_> = selection
            .files
            .par_iter()
            .map(|path| Ok((path, Member::of(&reading::only(path, |_| false)?))))
            .collect();
        let errors: Vec<String> = read
            .iter()
            .filter_map(|it: &Result<_>| Some(format!("{:#}", it.as_ref().err()?)))
            .collect();
        let (paths, members): (Vec<_>, Vec<_>) =
            read.iter().flatten().map(|(path, member)| (*path, member)).unzip();
        if let Some(error) = errors.first().filter(|_| members.is_empty()) {
            return Err(selection.unreadable(error));
        }
        let is_wanted = |member: &Member| self.rank.is_none_or(|rank| rank == member.rank);
        if let Some(rank) = self.rank.filter(|_| !members.iter().any(|member| is_wanted(member))) {
            return Err(selection.missing_rank(rank));
        }
        errors.iter().chain(&selection.notes).for_each(|problem| tracing::warn!("{problem}"));

        let symbols = selection.symbols(&self.symbols);
        let mut is_whole = errors.is_empty() && !members.is_empty();
        super::print(|out| {
            for job in jobs::group(&members) {
                for &index in job.members.iter().filter(|&&index| is_wanted(members[index])) {
                    let trace = reading::whole(paths[index]).map_err(io::Error::other)?;
                    if trace.damaged > 0 {
                        tracing::warn!("{} is damaged or cut short", shown(paths[index]).display());
                        is_whole = false;
                    }
                    self.write(out, &job.name, members[index], &trace, &symbols)?;
                }
            }
            Ok(())
        })?;
        Ok(if is_whole { Status::Passed } else { Status::Incomplete })
    }

    fn write(
        &self,
        out: &mut dyn Write,
        job: &str,
        member: &Member,
        trace: &Trace,
        symbols: &Symbols,
    ) -> io::Result<()> {
        let Member { rank, pid, host, .. } = member;
        if self.format == Format::Text {
            writeln!(
                out,
                "{}",
                printable(&format!("job {job}, rank {rank}, pid {pid} on {host}"))
            )?;
        }
        let printer = Printer { format: self.format, job, member, trace, symbols };
        let is_wanted = |span: Span| self.address.is_none_or(|it| span.range().contains(&it.0));
        if self.format == Format::Json || self.address.is_some() {
            return printer.print_all(out, |span, _, _| is_wanted(span));
        }
        let mut start_up = FxHashMap::<Site, bool>::default();
        let mut is_background = |site: Site, is_counter: bool| {
            is_counter || *start_up.entry(site).or_insert_with(|| printer.is_start_up(site))
        };
        let mut has_background = false;
        printer.print_all(out, |_, site, is_counter| {
            let is_later = is_background(site, is_counter);
            has_background |= is_later;
            !is_later
        })?;
        if has_background {
            writeln!(out, "  {BACKGROUND}")?;
            printer.print_all(out, |_, site, is_counter| is_background(site, is_counter))?;
        }
        Ok(())
    }
}

/// Prints the events and notes of one process, a line each.
struct Printer<'a> {
    format: Format,
    job: &'a str,
    member: &'a Member,
    trace: &'a Trace,
    symbols: &'a Symbols,
}

impl Printer<'_> {
    /// In sequence. `is_wanted` gets a record's span and site, and whether it is only a counter.
    fn print_all(
        &self,
        out: &mut dyn Write,
        mut is_wanted: impl FnMut(Span, Site, bool) -> bool,
    ) -> io::Result<()> {
        let is_counter = |note: Note| matches!(note, Note::Watched(_) | Note::AccessesWatched(_));
        let notes = self.trace.notes.iter();
        let notes = notes.filter(|it| is_wanted(it.span, it.site, is_counter(it.event)));
        let mut notes = notes.collect::<Vec<_>>().into_iter().peekable();
        for record in &self.trace.records {
            let is_counter = matches!(
                record.event,
                Event::Account(_) | Event::Level(_) | Event::Growth(_) | Event::Holdings(_)
            );
            if !is_wanted(record.span, record.site, is_counter) {
                continue;
            }
            while let Some(note) = notes.next_if(|note| note.seq < record.seq) {
                self.print(out, note, event_fields::of_note(note))?;
            }
            self.print(out, record, event_fields::of_event(&self.trace.catalog, record))?;
        }
        notes.try_for_each(|note| self.print(out, note, event_fields::of_note(note)))
    }

    fn is_start_up(&self, site: Site) -> bool {
        let stack = self.symbols.stack(&self.trace.catalog, site.stack);
        let api = stack.api.as_deref().unwrap_or(self.trace.catalog.call(site.call));
        is_start_up(api, &stack.frames, stack.site.as_ref())
    }

    fn print<E>(
        &self,
        out: &mut dyn Write,
        record: &Record<E>,
        mut fields: Fields,
    ) -> io::Result<()> {
        let (catalog, Member { rank, pid, .. }) = (&self.trace.catalog, self.member);
        let (call, stack) =
            (catalog.call(record.site.call), self.symbols.stack(catalog, record.site.stack));
        let api = stack.api.as_deref().unwrap_or(call);
        let (seq, address, length) = (record.seq, record.span.start, record.span.len());
        if self.format == Format::Json {
            let common = json!({
                "job": self.job, "rank": rank, "pid": pid, "thread": record.thread, "seq": seq,
                "time": Some(record.time).filter(|&time| time != 0), "call": call, "api": api,
                "address": Address(address), "length": length, "site": stack.site, "stack": stack.frames,
            });
            fields.extend(common.as_object().cloned().unwrap_or_default());
            return json::write_on_one_line(out, &fields);
        }
        let kind = fields.remove(event_fields::KIND).unwrap_or_default();
        let kind = kind.as_str().unwrap_or_default();
        let details: String =
            fields.iter().filter_map(|(name, value)| detail(name, value)).collect();
        let site = stack.site.map_or(String::new(), |site| format!("  in {site}"));
        let line =
            format!("{seq:>8}  {kind:<14} {address:#014x} {length:>10}  {api}{details}{site}");
        writeln!(out, "{}", printable(&line))
    }
}

fn detail(name: &str, value: &Value) -> Option<String> {
    match value {
        Value::Null | Value::Bool(false) => None,
        Value::Bool(true) => Some(format!(" {name}")),
        Value::String(text) => Some(format!(" {name}={text}")),
        Value::Array(items) => Some(format!(" {name}=[{}]", items.len())),
        other => Some(format!(" {name}={other}")),
    }
}
