//! `dump` on a trace that has notes among its events.

use std::process::Command;

use pinwatch_trace::tallies::REPEATS;
use pinwatch_trace::*;
use serde_json::{Value, json};

fn dump(options: &[&str]) -> Vec<String> {
    let mut ring = Ring::create(VecMemory::with_slots(16), Identity { pid: 7, started: 0 });
    let (span, block) =
        (Span::new(0x1000, 64), Event::Allocation(Allocation { kind: MemoryKind::Heap }));
    let mut routes = Routes::default();
    routes.insert(Route::Overlay, true);
    let link = Link {
        subject: 1.into(),
        block: Reference::default(),
        holder: Reference::default(),
        holder_block: Reference::default(),
        cause: Reference::default(),
        routes,
        heard_by_open_mpi: false,
        heard_by_ucx: true,
        was_registered: false,
    };
    let mut gap = Record::new(4, Note::Gap(Gap { affects: Affects::AnyCache }), Span::default());
    gap.set(REPEATS, 5);
    ring.append(&Record::new(1, block, span));
    ring.append(&Record::new(2, Note::Link(link), span));
    ring.append(&Record::new(3, block, span));
    ring.append(&gap);

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, ring.memory().bytes()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_pinwatch"));
    let output = command.arg("dump").arg(file.path()).args(options).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}

fn objects(options: &[&str]) -> Vec<Value> {
    let lines = dump(&[&["--format=json"], options].concat());
    lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn kinds(objects: &[Value]) -> Vec<&str> {
    objects.iter().map(|object| object["event"].as_str().unwrap()).collect()
}

#[test]
fn notes_come_in_sequence_with_their_fields_and_tallies() {
    let objects = objects(&[]);
    assert_eq!(kinds(&objects), ["allocation", "link", "allocation", "gap"]);
    let (link, gap) = (&objects[1], &objects[3]);
    assert_eq!((&link["subject"], &link["cause"]), (&json!(1), &Value::Null));
    assert_eq!(link["routes"], json!({"direct": [], "by_driver": ["overlay"]}));
    assert_eq!((&gap["affects"], &gap["started"]), (&json!("any-cache"), &json!(5)));
}

#[test]
fn an_address_selects_notes_too() {
    assert_eq!(kinds(&objects(&["--address=1000"])), ["allocation", "link", "allocation"]);
}

#[test]
fn a_note_is_one_line_of_text() {
    let words = dump(&[])[4].split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(words, "4 gap 0x000000000000 0 unknown affects=any-cache started=5 weight=1");
}
