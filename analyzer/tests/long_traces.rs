//! A verdict does not depend on how much else a trace holds.

use std::process::Command;

use pinwatch_trace::tallies::Elapsed;
use pinwatch_trace::*;
use serde_json::Value;

const BUFFER: Span = Span::new(0x7f00_0000_0000, 1 << 20);
const OTHER_BUFFER: Span = Span::new(0x7e00_0000_0000, 1 << 20);

/// The trace of a process that ended well. Its records are a microsecond apart.
#[derive(Default)]
struct Script {
    records: Vec<Record>,
    entries: Vec<Entry>,
}

impl Script {
    fn write(&mut self, event: Event, span: Span) -> &mut Record {
        let seq = self.records.len() as u64 + 1;
        self.records.push(Record { time: 1000 * seq, ..Record::new(seq, event, span) });
        self.records.last_mut().unwrap()
    }

    /// A site on a new line of `function`.
    fn site(&mut self, function: &str) -> Site {
        let id = self.entries.len() as u32 + 1;
        let frame = ScriptFrame { file: "app.py".into(), function: function.into(), line: id };
        self.entries.push(Entry::ScriptFrame(id, frame));
        self.entries.push(Entry::Stack(id, vec![Frame::new(Frame::SCRIPT, id.into())]));
        Site { call: 0, stack: id }
    }

    fn findings(&self, config: &str) -> Vec<Value> {
        let mut ring =
            Ring::create(VecMemory::with_slots(1 << 15), Identity { pid: 7, started: 0 });
        let facts = [facts::JOB, facts::FINALIZED].map(|key| Entry::Fact(key.into(), "1".into()));
        (1..).zip(facts.iter().chain(&self.entries)).for_each(|(seq, it)| ring.define(seq, it));
        self.records.iter().for_each(|record| _ = ring.append(record).unwrap());
        ring.set_gauge(Gauge::LastGpuCopy, self.records.len() as u64);

        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("0.pwt"), ring.memory().bytes()).unwrap();
        std::fs::write(directory.path().join("pinwatch.toml"), config).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_pinwatch"));
        let output =
            command.args(["analyze", ".", "--format=json"]).current_dir(&directory).output();
        let report: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
        assert_eq!(report["complete"], true, "{}", report["incomplete"]);
        report["findings"].as_array().unwrap().clone()
    }

    /// Each finding's rule, level and count.
    fn verdicts(&self) -> Vec<String> {
        let verdict = |it: &Value| format!("{} {} {}", it["rule"], it["level"], it["count"]);
        self.findings("").iter().map(|it| verdict(it).replace('"', "")).collect()
    }
}

fn registration(pinner: Pinner) -> Event {
    let (on_demand, mpi_call, domain, local_key, remote_key) = Default::default();
    Event::Registration(Registration { pinner, on_demand, mpi_call, domain, local_key, remote_key })
}

#[test]
fn a_stale_ipc_mapping_is_found_among_thousands_of_sound_ones() {
    let (mut script, kind) = (Script::default(), MemoryKind::Device);
    for round in 0..3000 {
        // The driver gives every block the same handle.
        let (token, block) = (9, script.write(Event::Allocation(Allocation { kind }), BUFFER).seq);
        script
            .write(Event::Export(Export { token, block }), BUFFER)
            .set(Export::FREE, Some(block + 3));
        let mapping =
            script.write(Event::Import(Import { token, error: 0, mpi_call: 0 }), OTHER_BUFFER);
        mapping.set(Import::CLOSED, Some(Elapsed(block + 4)));
        let import = mapping.seq;
        script.write(Event::Free(Free { kind, cutoff: import }), BUFFER);
        if round == 1500 {
            let usage = Event::ImportUse(ImportUse { import, access: Access::Read });
            script.write(usage, OTHER_BUFFER).set(ImportUse::LATEST, Some(Elapsed(block + 4)));
        }
    }
    assert_eq!(script.verdicts(), ["stale-ipc-handle confirmed 1"]);
}

#[test]
fn a_cuda_registration_that_is_used_late_is_not_also_counted_as_unused() {
    let mut script = Script::default();
    for span in [BUFFER, OTHER_BUFFER] {
        let (cutoff, site) =
            (script.write(registration(Pinner::GpuDriver), span).seq, script.site("release"));
        let (route, after, before) = (Route::Unmap, Site::default(), Site::default());
        let release = Release { route, by_driver: false, witnessed: false, cutoff, after, before };
        script.write(Event::Release(release), span).site = site;
    }
    for span in [OTHER_BUFFER; 1100].into_iter().chain([BUFFER]) {
        script.write(Event::Refusal(Refusal { error: 712 }), span);
    }
    assert_eq!(
        script.verdicts(),
        ["stale-cuda-registration confirmed 1100", "stale-cuda-registration confirmed 1"]
    );
}

#[test]
fn a_denied_registration_is_latent_however_late_it_is_retried() {
    let mut script = Script::default();
    script.write(Event::Denial(Denial { error: 12, limit: 1 << 16, pinned: 0 }), BUFFER);
    (0..5000).for_each(|_| _ = script.write(registration(Pinner::Network), OTHER_BUFFER));
    assert_eq!(script.verdicts(), ["memlock-limit confirmed 1"]);
    script.write(registration(Pinner::Network), BUFFER);
    assert_eq!(script.verdicts(), ["memlock-limit latent 1"]);
}

#[test]
fn a_suppression_must_cover_the_uses_that_a_report_does_not_list() {
    let (mut script, kind) = (Script::default(), MemoryKind::Pinned);
    let block = script.write(Event::Allocation(Allocation { kind }), BUFFER).seq;
    let free = script.write(Event::Free(Free { kind, cutoff: block }), BUFFER).seq;
    let (how, access) = (Straying::Kept, Access::Read);
    let use_in = |script: &mut Script, function| {
        let event = Event::Stray(Stray { how, access, transfer: 0, block, free, earlier: 0 });
        script.write(event, BUFFER).site = script.site(function);
    };
    let config = "[[suppress]]\nfunction = 'accepted'\nreason = 'known'";
    (0..40).for_each(|_| use_in(&mut script, "accepted"));
    assert!(script.findings(config).is_empty());

    use_in(&mut script, "new");
    let findings = script.findings(config);
    assert_eq!(findings.len(), 1);
    assert_eq!(findings[0]["other_uses"].as_array().unwrap().len(), 32);
}
