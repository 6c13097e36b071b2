//! Packs one process's picture, which `scripts/scene.js` unpacks when it is first shown.
//!
//! Shapes refer to sorted tables of times and addresses, which are the knots of the page's axes.
//! So only the tables need 64 bits. Every column holds differences, which deflate well.

use std::io::{self, BufWriter};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde::Serialize;
use serde_json::{Value, json};

use crate::output::pictures::make_printable;
use crate::report::timeline::{OPEN, Shape, Story, Timeline};

#[derive(Serialize)]
struct Packed<'a> {
    times: Vec<i64>,
    /// In hexadecimal.
    addresses: Vec<String>,
    label: Vec<u32>,
    low: Vec<i64>,
    height: Vec<i64>,
    from: Vec<i64>,
    duration: Vec<i64>,
    number: Vec<u64>,
    flags: Vec<u8>,
    pinned: &'a [(u64, u64)],
    /// The labels, and the stories by the number of their finding.
    text: Value,
}

pub fn pack(timeline: &Timeline, stories: &[(usize, &Story)]) -> io::Result<String> {
    let shapes = &timeline.shapes;
    let addresses = table(shapes.iter().flat_map(|it| [it.start, it.end]));
    let ends = shapes.iter().flat_map(|it| [it.from, it.to]).filter(|&time| time != OPEN);
    // What never ended reaches to one more knot, past everything else.
    let times = table(ends.chain([0, timeline.end + 1]));
    let knot = |time: u64| position(&times, time.min(timeline.end + 1));
    let level = |address: u64| position(&addresses, address);
    let flags = |it: &Shape| {
        u8::from(it.to == OPEN) | u8::from(it.is_remainder) << 1 | u8::from(it.is_estimated) << 2
    };
    let mut text = json!({ "labels": timeline.labels, "stories": stories });
    make_printable(&mut text);
    let below = [0].into_iter().chain(addresses.iter().copied());
    let packed = Packed {
        times: differences(times.iter().map(|&time| time as i64)),
        addresses: addresses
            .iter()
            .zip(below)
            .map(|(it, below)| format!("{:x}", it - below))
            .collect(),
        label: shapes.iter().map(|it| it.label).collect(),
        low: differences(shapes.iter().map(|it| level(it.start))),
        height: shapes.iter().map(|it| level(it.end) - level(it.start)).collect(),
        from: differences(shapes.iter().map(|it| knot(it.from))),
        duration: shapes.iter().map(|it| knot(it.to) - knot(it.from)).collect(),
        number: shapes.iter().map(|it| it.number).collect(),
        flags: shapes.iter().map(flags).collect(),
        pinned: &timeline.pinned,
        text,
    };
    let mut out = BufWriter::new(ZlibEncoder::new(Vec::new(), Compression::new(4)));
    serde_json::to_writer(&mut out, &packed)?;
    Ok(STANDARD.encode(out.into_inner()?.finish()?))
}

fn table(values: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut table: Vec<u64> = values.collect();
    table.sort_unstable();
    table.dedup();
    table
}

fn position(table: &[u64], value: u64) -> i64 {
    table.partition_point(|&it| it < value) as i64
}

fn differences(values: impl Iterator<Item = i64>) -> Vec<i64> {
    values.scan(0, |last, value| Some(value - std::mem::replace(last, value))).collect()
}
