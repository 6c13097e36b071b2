//! The commands on well-formed traces with absurd values, under caps on memory and time.
//!
//! This runs the debug build, in which an overflow is a panic. `ABSURD_CASES` lengthens the run.

mod traces;

use std::cell::Cell;
use std::process::{Command, Output};

use clap::ValueEnum;
use pinwatch::output::Format;
use pinwatch_trace::{Identity, Record, Span};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tempfile::TempDir;

use crate::traces::{ESCAPE, Process};

fn runner() -> TestRunner {
    let cases = std::env::var("ABSURD_CASES").map_or(100, |cases| cases.parse().unwrap());
    TestRunner::new(Config {
        cases,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })
}

fn saved(processes: &[Process]) -> TempDir {
    let directory = TempDir::new().unwrap();
    for (number, process) in processes.iter().enumerate() {
        std::fs::write(directory.path().join(format!("{number}.pwt")), process.bytes()).unwrap();
    }
    directory
}

/// Returns the status, which must be that of a result.
fn pinwatch(directory: &TempDir, arguments: &[&str]) -> i32 {
    let Output { status, stdout, stderr } = Command::new("prlimit")
        .args(["--data=1073741824", "--cpu=60", "timeout", "600", env!("CARGO_BIN_EXE_pinwatch")])
        .args(arguments)
        .arg(directory.path())
        .output()
        .unwrap();
    let [stdout, stderr] = [&stdout, &stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(matches!(status.code(), Some(0 | 1 | 3)), "{arguments:?}: {status}\n{stderr}");
    let escaped = stdout.lines().chain(stderr.lines()).find(|line| line.contains(ESCAPE));
    assert_eq!(escaped, None, "{arguments:?}");
    status.code().unwrap()
}

#[test]
fn every_command_gives_a_result() {
    let names = Format::value_variants().iter().filter_map(Format::to_possible_value);
    let formats =
        select(names.map(|name| format!("--format={}", name.get_name())).collect::<Vec<_>>());
    let cases = (vec(traces::process(), 1..4), formats, any::<bool>());
    let with_findings = Cell::new(0);
    let outcome = runner().run(&cases, |(processes, format, as_if)| {
        let directory = saved(&processes);
        let stack = if as_if { "--as=openmpi-4.0.1" } else { "--fail-on=latent" };
        let status = pinwatch(&directory, &["analyze", &format, stack]);
        assert!(status != 0 || !processes.iter().any(Process::admits_a_loss), "a false clean");
        with_findings.update(|count| count + u32::from(status == 1));
        for command in ["dump", "memory"] {
            pinwatch(&directory, &[command, if as_if { "--format=json" } else { "--format=text" }]);
        }
        Ok(())
    });
    // The case is too long to print, and the seed brings it back.
    assert!(outcome.is_ok());
    assert!(with_findings.get() >= 10, "the traces hardly reach the rules");
}

#[test]
fn a_trace_in_which_everything_overlaps_stays_within_the_caps() {
    let mut runner = runner();
    for round in 0..runner.config().cases.div_ceil(30) {
        // With few kinds of event, nothing ends what the others begin.
        let kinds = if round == 0 { 200 } else { 5 };
        let events = vec(traces::event(), kinds).new_tree(&mut runner).unwrap().current();
        let record = |(seq, &event)| Record::new(seq, event, Span::new(seq << 4, 1 << 30));
        let records = (1..=30_000).zip(events.iter().cycle()).map(record).collect();
        let (identity, entries, gauges) = (Identity::default(), vec![], vec![]);
        println!("round {round}: {events:?}");
        let directory = saved(&[Process { identity, entries, records, gauges }]);
        pinwatch(
            &directory,
            &["analyze", if round == 1 { "--format=html" } else { "--format=text" }],
        );
    }
}
