//! Writes the trace of a made-up job, for measuring the analyzer:
//! `generate DIR RANKS EVENTS_PER_RANK [EVENTS_PER_BUFFER]`.
//!
//! No two transfers are alike, so nothing folds. Each rank also allocates, registers and frees
//! buffers all the time, and once sends through a stale registration, which its neighbour reads.

use std::path::PathBuf;

use pinwatch_trace::*;

const SMALL: u64 = 0x5500_0000_0000;
const LARGE: u64 = 0x7f00_0000_0000;
const STALE: Span = Span::new(0x7e00_0000_0000, 1 << 20);
const LIVE_BUFFERS: u64 = 1000;
/// Released, allocated, sent and registered. The other events of a round are transfers.
const EVENTS_OF_A_BUFFER: u64 = 4;
const CALLS: [&str; 5] =
    ["MPI_Isend", "cuMemHostAlloc", "cuMemFreeHost", "ibv_reg_mr", "ibv_post_send"];

struct Rank {
    ring: Ring<VecMemory>,
    seq: u64,
    random: u64,
}

impl Rank {
    fn define(&mut self, entry: Entry) {
        self.seq += 1;
        self.ring.define(self.seq, &entry);
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.random =
            self.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.random >> 33) % limit
    }

    /// `call` counts from one; the thing ends `lasts` events later, or never if that is zero.
    fn write(&mut self, call: u16, span: Span, event: Event, lasts: u64) {
        self.seq += 1;
        let mut record = Record::new(self.seq, event, span);
        (record.site, record.time) = (Site { call, stack: 0 }, self.seq);
        (record.tallies.finished, record.tallies.last) =
            (1, if lasts == 0 { 0 } else { self.seq + lasts });
        self.ring.append(&record);
    }

    fn send(&mut self, span: Span, suspect: bool) {
        let (channel, access, hold) = (Channel::Network, Access::Read, Hold::Request);
        let largest_message = span.len();
        let transfer = Transfer {
            channel,
            access,
            direct: true,
            suspect,
            peer: 0,
            largest_message,
            layout: 0,
            hold,
        };
        self.write(1, span, Event::Transfer(transfer), 2);
    }

    /// Three events: allocated, sent and registered.
    fn begin_buffer(&mut self, span: Span, key: u32, lasts: u64) {
        self.write(2, span, Event::Allocation(Allocation { kind: MemoryKind::Heap }), lasts);
        self.send(span, false);
        let (pinner, local_key, remote_key) = (Pinner::Network, key, key);
        let registration = Registration {
            pinner,
            on_demand: false,
            mpi_call: 1,
            domain: 1,
            local_key,
            remote_key,
        };
        self.write(4, span, Event::Registration(registration), lasts);
    }

    fn release(&mut self, span: Span, route: Route) {
        let (after, before, cutoff) = (Site::default(), Site::default(), self.seq);
        let release = Release { route, by_driver: false, witnessed: false, cutoff, after, before };
        self.write(3, span, Event::Release(release), 0);
    }

    fn note_pinned(&mut self, bytes: u64) {
        self.seq += 1;
        let level = Event::Level(Level { measure: Measure::Pinned });
        let mut record = Record { time: self.seq, ..Record::new(self.seq, level, Span::default()) };
        (record.tallies.weight, record.tallies.received) = (bytes, bytes);
        self.ring.append(&record);
    }

    fn hazard(&mut self, rank: u32, ranks: u32) {
        self.begin_buffer(STALE, rank + 1, 0);
        let (block, registration) = (self.seq - 2, self.seq);
        self.release(STALE, Route::Unseen);
        self.send(STALE, true);
        let mut routes = Routes::default();
        routes.insert(Route::Unseen, false);
        let link = Link {
            subject: self.seq.into(),
            block: Reference::default(),
            holder: registration.into(),
            holder_block: block.into(),
            cause: (self.seq - 1).into(),
            routes,
            heard_by_open_mpi: false,
            heard_by_ucx: false,
            was_registered: false,
        };
        self.seq += 1;
        self.ring.append(&Record::new(self.seq, Note::Link(link), STALE));
        let (remote_key, remote_address) = ((rank + 1) % ranks + 1, STALE.start);
        let read = WorkRequest { local_key: 0, remote: true, remote_key, remote_address };
        self.write(5, Span::new(SMALL, STALE.len()), Event::WorkRequest(read), 0);
    }
}

fn generate(rank: u32, ranks: u32, events: u64, per_buffer: u64) -> Vec<u8> {
    let memory = VecMemory::with_slots(events as usize + 64);
    let ring = Ring::create(memory, Identity { pid: rank + 1, started: 1 });
    let mut this = Rank { ring, seq: 0, random: rank.into() };
    let (rank_text, ranks_text, host) =
        (rank.to_string(), ranks.to_string(), format!("node{}", rank / 64));
    let stated = [
        (facts::JOB, "generated"),
        (facts::HOST, &host),
        (facts::RANK, &rank_text),
        (facts::WORLD_SIZE, &ranks_text),
        (facts::MPI_LIBRARY, "Open MPI v4.1.4"),
        (facts::FINALIZED, ""),
        (facts::LINKED, ""),
        ("adapter.generated0", ""),
    ];
    stated.iter().for_each(|&(key, value)| this.define(Entry::Fact(key.into(), value.into())));
    (1..).zip(CALLS).for_each(|(id, name)| this.define(Entry::Call(id, name.into())));
    this.hazard(rank, ranks);

    // In each round, one buffer ends and another takes its address.
    for round in 0..events / per_buffer {
        let buffer = |number: u64| Span::new(LARGE + ((number % LIVE_BUFFERS) << 20), 1 << 20);
        this.release(buffer(round), Route::Heap);
        this.begin_buffer(buffer(round), u32::MAX - round as u32, per_buffer * LIVE_BUFFERS - 10);
        if (round + 1).is_power_of_two() {
            this.note_pinned(STALE.len() + ((round + 1).min(LIVE_BUFFERS) << 20));
        }
        for transfer in 0..per_buffer - EVENTS_OF_A_BUFFER {
            let span = match transfer % 12 {
                0 => Span::new(
                    buffer(this.below(round + 1)).start + this.below(1 << 19),
                    8192 + this.below(1 << 18),
                ),
                _ => Span::new(SMALL + this.below(1 << 24), 1 + this.below(4096)),
            };
            this.send(span, false);
        }
    }
    this.ring.memory().bytes()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, directory, ranks, events, rest @ ..] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: generate DIR RANKS EVENTS_PER_RANK [EVENTS_PER_BUFFER]".into());
    };
    let per_buffer = rest.first().map_or(Ok(100), |text| text.parse())?.max(EVENTS_OF_A_BUFFER);
    let (directory, ranks, events) = (PathBuf::from(directory), ranks.parse()?, events.parse()?);
    std::fs::create_dir_all(&directory)?;
    for rank in 0..ranks {
        std::fs::write(
            directory.join(format!("{rank}.{EXTENSION}")),
            generate(rank, ranks, events, per_buffer),
        )?;
    }
    Ok(())
}
