//! Files of each format version, which are never written again. If this test fails, users' traces
//! no longer read as they did.

use pinwatch_trace::*;

fn sample() -> Trace {
    Trace::parse(include_bytes!("../samples/version-1.pwt")).unwrap()
}

#[test]
fn the_header() {
    let trace = sample();
    assert_eq!(trace.identity, Identity { pid: 4711, started: 1_700_000_000_000_000_000 });
    assert_eq!((trace.damaged, trace.stopped()), (0, Some(Stop::Memory)));
    let gauges = [Gauge::Evicted, Gauge::Lost, Gauge::Exited, Gauge::LastGpuCopy];
    assert_eq!(gauges.map(|gauge| trace.gauge(gauge)), [5, 3, 1, 99]);
}

#[test]
fn the_catalog() {
    let catalog = sample().catalog;
    assert_eq!(catalog.call(1), "MPI_Send");
    assert_eq!(catalog.stacks[&2], [Frame::new(3, 0x1234), Frame::new(Frame::SCRIPT, 4)]);
    let (build_id, path) = (vec![0xab; 20], b"/opt/app/bin/solver".to_vec());
    let module = Module { span: Span::new(0x1000, 0x2000), bias: 0x800, build_id, path };
    assert_eq!(catalog.modules[&3], module);
    let frame = ScriptFrame { file: "train.py".into(), function: "step".into(), line: 41 };
    assert_eq!(catalog.script_frames[&4], frame);
    assert_eq!(catalog.layouts[&5], [Run { offset: 1, length: 2, count: 3, stride: 4 }]);
    assert_eq!(catalog.fact(facts::HOST), Some("n1"));
}

#[test]
fn the_common_part_of_a_record() {
    let Record { seq, time, thread, site, span, tallies, .. } = sample().records[0];
    assert_eq!((seq, time, thread, site), (11, 12, 13, Site { call: 1, stack: 2 }));
    assert_eq!(span, Span::new(0x7f00_0000_0000, 4096));
    assert_eq!(tallies, Tallies { started: 1, finished: 2, last: 3, received: 4, weight: 5 });
}

/// Patterns, since an event may gain fields that read as zero from older files.
macro_rules! assert_events {
    ($records:expr, $($name:ident { $($field:ident: $value:pat),* })*) => {
        let mut events = $records.into_iter().map(|record| record.event);
        $(
            let event = events.next();
            assert!(matches!(event, Some(Event::$name($name { $($field: $value,)* .. }))), "{event:?}");
        )*
        assert_eq!(events.next(), None);
    };
}

#[test]
fn the_events() {
    assert_events! {
        sample().records,
        Allocation { kind: MemoryKind::Managed }
        Free { kind: MemoryKind::Heap, cutoff: 21 }
        Registration {
            pinner: Pinner::GpuDriver, on_demand: false, mpi_call: 31, domain: 32, local_key: 33,
            remote_key: 34
        }
        Deregistration { registration: 41 }
        Release {
            route: Route::Unseen, by_driver: true, witnessed: false, cutoff: 51,
            after: Site { call: 52, stack: 53 }, before: Site { call: 54, stack: 55 }
        }
        Heard { hooks: Hooks::Ucx }
        Transfer {
            channel: Channel::Local, access: Access::ReadWrite, direct: true, suspect: false,
            peer: -1, largest_message: 71, layout: 5
        }
        Completion {
            transfer: 81, error: 82, comparison: Comparison::Differs, wrote_old_pages: true,
            wrote_new_pages: false
        }
        WorkRequest { local_key: 91, remote: true, remote_key: 92, remote_address: 93 }
        Refusal { error: 712 }
    }
}

#[test]
fn the_other_events() {
    assert_events! {
        Trace::parse(include_bytes!("../samples/version-1-more-events.pwt")).unwrap().records,
        Transfer { channel: Channel::Gpu, access: Access::Write, direct: false, suspect: true, peer:
            1, largest_message: 2, layout: 3, hold: Hold::Kernel }
        Interference { transfer: 111, other: 112, how: Intrusion::Abandonment }
        Message { is_sent: true, is_readable: false, peer: 121, tag: 122, bytes: 123, checksum: 124,
            posted: 125 }
        Traffic { is_sent: true, peer: 131 }
        Denial { error: 141, limit: 142, pinned: 143 }
        Fork { child: 151, registration: 152, transfer: 153 }
        Stray { how: Straying::OtherKind, access: Access::Write, transfer: 161, block: 162, free:
            163, earlier: 164 }
        Rejection { error: 171, held: 172 }
        Holdings { resource: Resource::Queue }
        Waits {}
        Export { token: 201, block: 202 }
        Import { token: 211, error: 212, mpi_call: 213 }
        ImportUse { import: 221, access: Access::ReadWrite }
        Repair { remedy: Remedy::Refused, registration: 231, reached_open_mpi: true, reached_ucx:
            false, error: 232 }
        Account { measure: Measure::Device }
        Level { measure: Measure::Resident }
        Growth { owner: Site { call: 261, stack: 262 }, is_inside: true, after: Site { call: 263,
            stack: 264 } }
    }
}

#[test]
fn the_notes_of_version_2() {
    let trace = Trace::parse(include_bytes!("../samples/version-2.pwt")).unwrap();
    let notes: Vec<Note> = trace.notes.iter().map(|record| record.event).collect();
    let [Note::Link(link), Note::StaleKey(key), Note::Fresh(fresh), Note::Gap(gap)] = notes[..]
    else {
        panic!("{notes:?}")
    };
    let numbers = |all: &[Reference]| all.iter().map(|it| it.get()).collect::<Vec<_>>();
    let Link { subject, block, holder, holder_block, cause, .. } = link;
    assert_eq!(
        numbers(&[subject, block, holder, holder_block, cause]),
        [Some(1), None, Some(3), Some(4), Some(1 << 47)]
    );
    let routes: Vec<_> = { link.routes }.iter().collect();
    assert_eq!(routes, [(Route::Unmap, false), (Route::Overlay, true)]);
    assert_eq!(
        (link.heard_by_open_mpi, link.heard_by_ucx, link.was_registered),
        (true, false, true)
    );
    assert_eq!(numbers(&[key.subject, key.work_request, key.registration]), [11, 12, 13].map(Some));
    assert_eq!(numbers(&[fresh.subject, fresh.registration]), [21, 22].map(Some));
    assert_eq!((gap.affects, trace.page_size()), (Affects::AssumedCache, 65536));
}
