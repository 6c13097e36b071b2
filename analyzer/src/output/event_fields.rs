//! The fields that `dump` shows of a record.
//!
//! They come from the trace crate's `Serialize`, so a new kind of note needs no code here.

use pinwatch_trace::tallies::{REPEATS, WEIGHT};
use pinwatch_trace::{
    Account, Allocation, Catalog, Event, Growth, Holdings, Import, Level, Note, Record,
    Registration, Run, Tallies, Traffic, Transfer,
};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::report::Address;

/// The key under which `Serialize` gives the kind of an event or a note.
pub const KIND: &str = "event";

pub type Fields = Map<String, Value>;

/// Its own fields, and those of its tallies that are not zero.
pub fn of_note(note: &Record<Note>) -> Fields {
    let Tallies { started, finished, last, received, weight } = note.tallies;
    let mut fields = fields_of(json!({
        "started": started, "finished": finished, "last": last, "received": received, "weight": weight,
    }));
    fields.retain(|_, tally| *tally != 0);
    fields.extend(fields_of(note.event));
    fields
}

pub fn of_event(catalog: &Catalog, record: &Record) -> Fields {
    let (mut fields, (hidden, added)) = (fields_of(record.event), adjustments(catalog, record));
    fields.retain(|name, _| !hidden.contains(&name.as_str()));
    fields.extend(fields_of(added));
    fields
}

fn fields_of(value: impl Serialize) -> Fields {
    if let Value::Object(fields) = json!(value) { fields } else { Fields::new() }
}

/// Where the released output differs from an event's declaration: the fields to hide, and those
/// to add or replace.
fn adjustments(catalog: &Catalog, record: &Record) -> (&'static [&'static str], Value) {
    let key = |key: u32| (key != 0).then(|| format!("{key:#x}"));
    let seq = |seq: u64| (seq != 0).then_some(seq);
    let digest = |digest: u64| format!("{digest:016x}");
    let repeats = record.get(REPEATS);
    match record.event {
        Event::Allocation(_) => (&[], json!({"ended": record.get(Allocation::ENDED)})),
        Event::Free(_) | Event::Release(_) => (&["cutoff", "after", "before"], json!({})),
        Event::Registration(it) => (
            &["pinner", "mpi_call", "domain"],
            json!({
                "with": it.pinner, "ended": record.get(Registration::ENDED),
                "inside": (it.mpi_call != 0).then(|| catalog.call(it.mpi_call)),
                "local_key": key(it.local_key), "remote_key": key(it.remote_key),
            }),
        ),
        Event::Transfer(it) => (
            &["direct", "largest_message"],
            json!({
                "peer": (it.peer >= 0).then_some(it.peer),
                "layout": catalog.layouts.get(&{ it.layout }).map(|runs| layout(runs)),
                "started": repeats, "finished": record.get(Transfer::FINISHED),
                "last": record.get(Transfer::LATEST).unwrap_or(0),
                "received": record.get(Transfer::RECEIVED),
            }),
        ),
        Event::Completion(it) => (&["comparison"], json!({"witness": it.comparison})),
        Event::WorkRequest(it) => (
            &["remote"],
            json!({
                "local_key": key(it.local_key), "remote_key": key(it.remote_key), "started": repeats,
                "remote_address": it.remote.then_some(Address(it.remote_address)),
            }),
        ),
        Event::Interference(it) => (&[], json!({"other": seq(it.other), "started": repeats})),
        Event::Message(it) => (
            &["is_sent", "is_readable", "posted"],
            json!({"sent": it.is_sent, "checksum": it.is_readable.then(|| digest(it.checksum))}),
        ),
        Event::Traffic(it) => {
            (&["is_sent"], json!({"sent": it.is_sent, "messages": record.get(Traffic::MESSAGES)}))
        }
        Event::Fork(_) => (&["registration"], json!({})),
        Event::Stray(it) => (&["free", "earlier"], json!({"transfer": seq(it.transfer)})),
        Event::Rejection(_) => (&[], json!({"released": record.get(WEIGHT) == 0})),
        Event::Holdings(_) => (
            &[],
            json!({
                "made": record.get(Holdings::MADE), "ended": record.get(Holdings::ENDED),
                "bytes": record.get(Holdings::BYTES_ALIVE),
            }),
        ),
        Event::Waits(_) => (&[], json!({"count": repeats})),
        Event::Export(it) => (&["block"], json!({"token": digest(it.token)})),
        Event::Import(it) => (
            &["mpi_call"],
            json!({"token": digest(it.token), "closed": record.get(Import::CLOSED).is_some()}),
        ),
        Event::ImportUse(_) => (&[], json!({"started": repeats})),
        Event::Account(_) => {
            (&[], json!({"bytes": record.get(Account::NOW), "peak": record.get(Account::PEAK)}))
        }
        Event::Level(_) => (
            &[],
            json!({"bytes": record.get(Level::LATEST_BYTES), "peak": record.get(Level::MOST_BYTES)}),
        ),
        Event::Growth(it) => (
            &["owner", "is_inside", "after"],
            json!({
                "bytes": record.get(Growth::BYTES), "times": record.get(Growth::TIMES),
                "inside": it.is_inside,
            }),
        ),
        _ => (&[], json!({})),
    }
}

fn layout(runs: &[Run]) -> Value {
    let run = |it: &Run| json!({"offset": it.offset, "length": it.length, "count": it.count, "stride": it.stride});
    runs.iter().map(run).collect()
}
