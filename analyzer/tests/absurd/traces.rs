//! Traces that pass every check of the format and make no sense.
//!
//! Values come from small pools, so that records meet and refer to each other by chance.

use pinwatch_trace::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

/// A sequence that would clear a terminal.
pub const ESCAPE: &str = "\x1b[2J";

const FACTS: &[&str] = &[
    facts::HOST,
    facts::PROGRAM,
    facts::JOB,
    facts::LAUNCHER_RANK,
    facts::LAUNCHER_SIZE,
    facts::FORKED_FROM,
    facts::MPI_LIBRARY,
    facts::MPI_ABI,
    facts::RANK,
    facts::WORLD_SIZE,
    facts::LEAVE_PINNED,
    facts::LEAVE_PINNED_SOURCE,
    facts::LEAVE_PINNED_FILE,
    facts::UCX_VERSION,
    facts::LIBFABRIC_VERSION,
    facts::LISTENING_TO_OPEN_MPI,
    facts::LISTENING_TO_UCX,
    facts::SLINGSHOT,
    facts::NO_WITNESSES,
    facts::GUARDED,
    facts::MEASURED,
    facts::EXITED_AT,
    "openmpi.components.pml",
    "openmpi.components.btl",
    "adapter.\x1b[2J",
    "env.UCX_RNDV_THRESH",
];
const TEXTS: &[&str] = &[
    "",
    "0",
    "1",
    "2",
    "-1",
    "4294967295",
    "99999999999999999999",
    "4294967295.4294967295.4294967295",
    "openmpi",
    "mpich",
    "ucx",
    "openib",
    "Open MPI v4.0.1",
    "MPICH Version:",
    "MPI_Send",
    "cuMemFreeHost",
    "é\u{202e}\0\n</script>]]>%s",
    ESCAPE,
    "/",
    "/dev/zero",
    "/bin/sh",
    file!(),
];

#[derive(Debug)]
pub struct Process {
    pub identity: Identity,
    pub entries: Vec<Entry>,
    pub records: Vec<Record>,
    pub gauges: Vec<(Gauge, u64)>,
}

impl Process {
    pub fn bytes(&self) -> Vec<u8> {
        let slots = self.records.len() + 20 * self.entries.len();
        let mut ring = Ring::create(VecMemory::with_slots(slots), self.identity);
        ring.define(0, &Entry::Fact(facts::JOB.into(), "job".into()));
        (1..).zip(&self.entries).for_each(|(seq, entry)| ring.define(seq, entry));
        for record in &self.records {
            ring.append(record);
        }
        self.gauges.iter().for_each(|&(gauge, value)| ring.set_gauge(gauge, value));
        ring.memory().bytes()
    }

    pub fn admits_a_loss(&self) -> bool {
        self.gauges.iter().any(|(gauge, _)| matches!(gauge, Gauge::Lost | Gauge::Stopped))
    }
}

fn number() -> impl Strategy<Value = u64> {
    const EXTREMES: [u64; 6] =
        [4096, 1 << 20, (1 << 32) - 1, (1 << 63) - 1, u64::MAX - 1, u64::MAX];
    (0..180u64).prop_map(|pick| match pick {
        0..60 => pick,
        60..120 => pick % 3,
        _ => EXTREMES[pick as usize % EXTREMES.len()],
    })
}

fn text() -> impl Strategy<Value = String> {
    (select(TEXTS), prop_oneof![9 => Just(1), 1 => Just(20)])
        .prop_map(|(text, times)| text.repeat(times))
}

fn span() -> impl Strategy<Value = Span> {
    prop_oneof![
        4 => (1..3u64, 1..3u64).prop_map(|(start, length)| Span::new(start << 20, length << 20)),
        1 => (number(), number()).prop_map(|(start, end)| Span { start, end }),
    ]
}

/// Made from bytes, so that a new kind of event is covered without a change here.
pub fn event() -> impl Strategy<Value = Event> {
    Just(()).prop_perturb(|(), mut random| {
        let is_known = |&code: &u16| Event::decode(code, &[0; DETAIL_BYTES]).is_some();
        let code = std::iter::repeat_with(|| random.random_range(0..64)).find(is_known).unwrap();
        let filled = if random.random() { DETAIL_BYTES } else { random.random_range(0..12) };
        let mut detail = [0; DETAIL_BYTES];
        for at in 0..filled {
            let most = [1, 1, 1, 1, 9, 60, 255][random.random_range(0..7)];
            detail[at] = random.random_range(0..=most);
            while Event::decode(code, &detail).is_none() {
                detail[at] /= 2;
            }
        }
        Event::decode(code, &detail).unwrap()
    })
}

fn record() -> impl Strategy<Value = Record> {
    let site = (0..3u16, 0..3u32).prop_map(|(call, stack)| Site { call, stack });
    (prop::array::uniform(number()), site, span(), event()).prop_map(
        |([seq, time, thread, started, finished, last, received, weight], site, span, event)| {
            let tallies = Tallies { started, finished, last, received, weight };
            Record { seq, time, thread: thread as u32, site, span, event, tallies }
        },
    )
}

fn entry() -> impl Strategy<Value = Entry> {
    let frame = (select(vec![0, 1, 2, Frame::SCRIPT]), number());
    let frame = frame.prop_map(|(module, address)| Frame::new(module, address));
    let run = prop::array::uniform(number()).prop_map(|[offset, length, count, stride]| Run {
        offset,
        length,
        count,
        stride,
    });
    let module = (span(), number(), vec(any::<u8>(), 0..3), text()).prop_map(
        |(span, bias, build_id, path)| Module { span, bias, build_id, path: path.into() },
    );
    let line = (text(), text(), number()).prop_map(|(file, function, line)| ScriptFrame {
        file,
        function,
        line: line as u32,
    });
    prop_oneof![
        6 => (select(FACTS), text()).prop_map(|(key, value)| Entry::Fact(key.into(), value)),
        1 => (0..3u16, text()).prop_map(|(id, name)| Entry::Call(id, name)),
        1 => (0..3u32, vec(frame, 0..5)).prop_map(|(id, frames)| Entry::Stack(id, frames)),
        1 => (0..3u16, module).prop_map(|(id, module)| Entry::Module(id, module)),
        1 => (0..3u32, line).prop_map(|(id, line)| Entry::ScriptFrame(id, line)),
        1 => (0..3u32, vec(run, 0..4)).prop_map(|(id, runs)| Entry::Layout(id, runs)),
    ]
}

pub fn process() -> impl Strategy<Value = Process> {
    let gauge = select(vec![Gauge::Evicted, Gauge::Lost, Gauge::Stopped, Gauge::Exited]);
    let gauges = vec((gauge, number().prop_map(|value| value.max(1))), 0..2);
    (number(), number(), vec(entry(), 0..60), vec(record(), 0..120), gauges).prop_map(
        |(pid, started, entries, records, gauges)| Process {
            identity: Identity { pid: pid as u32, started },
            entries,
            records,
            gauges,
        },
    )
}
