//! The names under which `dump` shows each kind of event and its own fields.

use std::fmt::Debug;

use pinwatch_trace::{Catalog, Event, Record};
use serde_json::{Map, Value, json};

use crate::finding::Address;

/// A variant's name in lower case, with hyphens.
pub fn name(variant: impl Debug) -> String {
    let mut name = String::new();
    for letter in format!("{variant:?}").chars() {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('-');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}

pub fn of(catalog: &Catalog, record: &Record) -> (&'static str, Map<String, Value>) {
    let tallies = record.tallies;
    let ended = Some(tallies.last).filter(|&seq| seq != 0);
    let (kind, fields) = match record.event {
        Event::Allocation(it) => ("allocation", json!({"kind": name(it.kind), "ended": ended})),
        Event::Free(it) => ("free", json!({"kind": name(it.kind)})),
        Event::Registration(it) => (
            "registration",
            json!({
                "with": name(it.pinner), "on_demand": it.on_demand, "ended": ended,
                "inside": (it.mpi_call != 0).then(|| catalog.call(it.mpi_call)),
                "local_key": key(it.local_key), "remote_key": key(it.remote_key),
            }),
        ),
        Event::Deregistration(it) => {
            ("deregistration", json!({"registration": ({ it.registration })}))
        }
        Event::Release(it) => (
            "release",
            json!({"route": name(it.route), "by_driver": it.by_driver, "witnessed": it.witnessed}),
        ),
        Event::Heard(it) => ("heard", json!({"hooks": name(it.hooks)})),
        Event::Transfer(it) => {
            let layout = catalog.layouts.get(&{ it.layout }).map(|runs| {
                let runs = runs.iter().map(|run| {
                    json!({"offset": run.offset, "length": run.length, "count": run.count, "stride": run.stride})
                });
                runs.collect::<Vec<_>>()
            });
            let fields = json!({
                "channel": name(it.channel), "access": name(it.access), "suspect": it.suspect,
                "hold": name(it.hold),
                "peer": (it.peer >= 0).then_some(it.peer), "layout": layout,
                "started": tallies.started, "finished": tallies.finished, "last": tallies.last,
                "received": tallies.received.checked_sub(1),
            });
            ("transfer", fields)
        }
        Event::Completion(it) => (
            "completion",
            json!({
                "transfer": ({ it.transfer }), "error": ({ it.error }), "witness": name(it.comparison),
                "wrote_old_pages": it.wrote_old_pages, "wrote_new_pages": it.wrote_new_pages,
            }),
        ),
        Event::WorkRequest(it) => (
            "work-request",
            json!({
                "local_key": key(it.local_key), "remote_key": key(it.remote_key), "started": tallies.started,
                "remote_address": it.remote.then_some(Address(it.remote_address)),
            }),
        ),
        Event::Interference(it) => (
            "interference",
            json!({
                "transfer": ({ it.transfer }), "other": (it.other != 0).then_some(it.other),
                "how": name(it.how), "started": tallies.started,
            }),
        ),
        Event::Message(it) => (
            "message",
            json!({
                "sent": it.is_sent, "peer": ({ it.peer }), "tag": ({ it.tag }), "bytes": ({ it.bytes }),
                "checksum": it.is_readable.then(|| format!("{:016x}", { it.checksum })),
            }),
        ),
        Event::Traffic(it) => (
            "traffic",
            json!({"sent": it.is_sent, "peer": ({ it.peer }), "messages": tallies.started}),
        ),
        Event::Denial(it) => (
            "denial",
            json!({"error": ({ it.error }), "limit": ({ it.limit }), "pinned": ({ it.pinned })}),
        ),
        Event::Fork(it) => {
            ("fork", json!({"child": ({ it.child }), "transfer": ({ it.transfer })}))
        }
        Event::Stray(it) => (
            "stray",
            json!({
                "how": name(it.how), "access": name(it.access), "block": ({ it.block }),
                "transfer": (it.transfer != 0).then_some(it.transfer),
            }),
        ),
        Event::Rejection(it) => (
            "rejection",
            json!({"error": ({ it.error }), "held": ({ it.held }), "released": tallies.weight == 0}),
        ),
        Event::Holdings(it) => (
            "holdings",
            json!({
                "resource": name(it.resource), "made": tallies.started, "ended": tallies.finished,
                "bytes": tallies.received,
            }),
        ),
        Event::Waits(_) => ("waits", json!({"count": tallies.started})),
        Event::Export(it) => ("export", json!({"token": format!("{:016x}", { it.token })})),
        Event::Import(it) => (
            "import",
            json!({
                "token": format!("{:016x}", { it.token }), "error": ({ it.error }),
                "closed": ended.is_some(),
            }),
        ),
        Event::ImportUse(it) => (
            "import-use",
            json!({"import": ({ it.import }), "access": name(it.access), "started": tallies.started}),
        ),
        Event::Repair(it) => (
            "repair",
            json!({
                "remedy": name(it.remedy), "registration": ({ it.registration }), "error": ({ it.error }),
                "reached_open_mpi": it.reached_open_mpi, "reached_ucx": it.reached_ucx,
            }),
        ),
        Event::Account(it) => (
            "account",
            json!({"measure": name(it.measure), "bytes": tallies.received, "peak": tallies.weight}),
        ),
        Event::Level(it) => (
            "level",
            json!({"measure": name(it.measure), "bytes": tallies.received, "peak": tallies.weight}),
        ),
        Event::Growth(it) => (
            "growth",
            json!({"bytes": tallies.received, "times": tallies.started, "inside": it.is_inside}),
        ),
        Event::Refusal(it) => ("refusal", json!({"error": ({ it.error })})),
    };
    (kind, if let Value::Object(fields) = fields { fields } else { Map::new() })
}

fn key(key: u32) -> Option<String> {
    (key != 0).then(|| format!("{key:#x}"))
}
