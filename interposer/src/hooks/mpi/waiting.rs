//! Tells the tracker which calls may block and whom they wait for, so that a hang can be explained.

use pinwatch_trace::{Awaited, Communicator, Part, facts};
use pinwatch_tracker::{Call as Seen, Entered, Envelope};

use super::abi::Abi;
use super::transfer::made;
use super::{Inside, mpi_hooks, queries};
use crate::dispatch::Call;
use crate::session::{self, Tracker};

mpi_hooks! {
    "Comm_free" [""] => free_communicator,
    "Comm_disconnect" [""] => free_communicator,
}

/// What a call's name says about its waiting. Numbers are positions of arguments.
#[derive(Clone, Copy)]
pub struct Waiting {
    how: How,
    parts: Parts,
    /// `None` for the world.
    communicator: Option<usize>,
    /// Where the call puts a communicator that it makes.
    makes: Option<usize>,
}

/// Each with its peer and tag, unless it is collective.
type Parts = &'static [(Part, usize, usize)];

#[derive(Clone, Copy)]
enum How {
    Never,
    Blocks,
    ForOneRequest,
    ForRequests,
}

const SEND: Parts = &[(Part::Send, 3, 4)];
const RECEIVE: Parts = &[(Part::Receive, 3, 4)];
const PROBE: Parts = &[(Part::Receive, 0, 1)];
const COLLECTIVE: Parts = &[(Part::Collective, 0, 0)];

/// The calls with a communicator, by their blocking forms, and where they have it.
const ADDRESSED: &[(&[&str], Parts, usize)] = &[
    (&["Send", "Ssend", "Rsend", "Bsend"], SEND, 5),
    (&["Recv"], RECEIVE, 5),
    (&["Sendrecv"], &[(Part::Send, 3, 4), (Part::Receive, 8, 9)], 10),
    (&["Sendrecv_replace"], &[(Part::Send, 3, 4), (Part::Receive, 5, 6)], 7),
    (&["Psend"], &[(Part::Send, 4, 5)], 6),
    (&["Precv"], &[(Part::Receive, 4, 5)], 6),
    (&["Probe", "Mprobe"], PROBE, 2),
    (&["Barrier", "File_open"], COLLECTIVE, 0),
    (&["Win_create_dynamic"], COLLECTIVE, 1),
    (&["Win_allocate", "Win_allocate_shared"], COLLECTIVE, 3),
    (&["Bcast", "Win_create"], COLLECTIVE, 4),
    (&["Allreduce", "Scan", "Exscan", "Reduce_scatter", "Reduce_scatter_block"], COLLECTIVE, 5),
    (&["Reduce", "Allgather", "Alltoall"], COLLECTIVE, 6),
    (&["Gather", "Scatter", "Allgatherv"], COLLECTIVE, 7),
    (&["Gatherv", "Scatterv", "Alltoallv", "Alltoallw"], COLLECTIVE, 8),
];

/// The calls that make a communicator from the one in their first argument, and where they put it.
const MAKERS: &[(&str, usize)] = &[
    ("Comm_dup", 1),
    ("Comm_dup_with_info", 2),
    ("Comm_create", 2),
    ("Comm_split", 3),
    ("Comm_split_type", 4),
    ("Intercomm_create", 5),
    ("Intercomm_merge", 2),
    ("Cart_create", 5),
    ("Cart_sub", 2),
    ("Graph_create", 5),
    ("Dist_graph_create", 8),
    ("Dist_graph_create_adjacent", 9),
];

impl Waiting {
    pub const NEVER: Self = Self::plain(How::Never);

    pub const fn of(name: &str) -> Self {
        match name.as_bytes() {
            b"Wait" => Self::plain(How::ForOneRequest),
            b"Waitall" | b"Waitany" | b"Waitsome" => Self::plain(How::ForRequests),
            b"Finalize" => Self { parts: COLLECTIVE, ..Self::plain(How::Blocks) },
            b"Comm_idup" => Self { makes: Some(1), ..Self::collective(How::Never) },
            b"Comm_idup_with_info" => Self { makes: Some(2), ..Self::collective(How::Never) },
            // Only the members of the new communicator call this.
            b"Comm_create_group" => Self { makes: Some(3), ..Self::plain(How::Blocks) },
            b"Init" | b"Init_thread" | b"Intercomm_create_from_groups" => Self::plain(How::Blocks),
            b"Iprobe" | b"Improbe" => Self::NEVER,
            name => match Self::listed(name) {
                Some(listed) => listed,
                None => Self::plain(if is_local(name) { How::Never } else { How::Blocks }),
            },
        }
    }

    const fn plain(how: How) -> Self {
        Self { how, parts: &[], communicator: None, makes: None }
    }

    const fn collective(how: How) -> Self {
        Self { how, parts: COLLECTIVE, communicator: Some(0), makes: None }
    }

    const fn listed(name: &[u8]) -> Option<Self> {
        let mut row = 0;
        while row < MAKERS.len() {
            if name.eq_ignore_ascii_case(MAKERS[row].0.as_bytes()) {
                return Some(Self { makes: Some(MAKERS[row].1), ..Self::collective(How::Blocks) });
            }
            row += 1;
        }
        // A later call waits for the request of such a form.
        let (base, how) = match name {
            [b'I', base @ ..] | [base @ .., b'_', b'i', b'n', b'i', b't'] => (base, How::Never),
            base => (base, How::Blocks),
        };
        let (mut row, mut column) = (0, 0);
        while row < ADDRESSED.len() {
            let (names, parts, communicator) = ADDRESSED[row];
            if base.eq_ignore_ascii_case(names[column].as_bytes()) {
                return Some(Self { how, parts, communicator: Some(communicator), makes: None });
            }
            (row, column) = if column + 1 < names.len() { (row, column + 1) } else { (row + 1, 0) };
        }
        None
    }

    #[inline(always)]
    pub fn blocks(&self) -> bool {
        !matches!(self.how, How::Never)
    }

    /// Before a call that blocks.
    #[inline(never)]
    pub fn enter(
        &self,
        call: &Call,
        abi: &Abi,
        tracker: &mut Tracker,
        seen: &Seen,
    ) -> Option<Entered> {
        let (array, count) = match self.how {
            How::ForOneRequest => (call.arguments[0], 1),
            How::ForRequests => (call.arguments[1], call.int(0).max(0) as usize),
            _ => {
                let communicator = self.communicator(call, abi, tracker);
                let envelopes =
                    self.parts.iter().filter_map(|it| envelope(call, abi, it, communicator));
                return tracker.enter(seen, envelopes);
            }
        };
        // SAFETY: the program passed an array of this many requests.
        let request = |index| unsafe { abi.handle_at(array, index) };
        let requests = (0..if array == 0 { 0 } else { count }).map(request);
        tracker.enter_wait(seen, requests.filter(|&it| it != abi.request_null).map(|it| it as u64))
    }

    /// For a call that makes a request.
    #[inline(always)]
    pub fn envelope(&self, call: &Call, abi: &Abi, tracker: &Tracker) -> Envelope {
        let communicator = self.communicator(call, abi, tracker);
        let last = self.parts.iter().rev().find_map(|it| envelope(call, abi, it, communicator));
        last.unwrap_or(Envelope::NONE)
    }

    #[inline(always)]
    fn communicator(&self, call: &Call, abi: &Abi, tracker: &Tracker) -> u64 {
        let handle = self.communicator.map(|at| abi.handle(call.arguments[at]));
        let other = handle.filter(|&it| it != abi.comm_world);
        other.map_or(Awaited::WORLD, |it| tracker.communicator(it as u64).unwrap_or(0))
    }

    #[inline(always)]
    pub fn makes_communicator(&self) -> bool {
        self.makes.is_some()
    }

    /// After such a call, if it has succeeded.
    #[inline(never)]
    pub fn note_communicator(&self, call: &Call, abi: &Abi) {
        session::shielded(|| self.describe_communicator(call, abi, made(call, abi, self.makes?)));
    }

    fn describe_communicator(&self, call: &Call, abi: &Abi, handle: u64) -> Option<()> {
        // A program that uses only sessions has no world by which to compare groups.
        session::record(|tracker| tracker.has_fact(facts::RANK)).filter(|&has_world| has_world)?;
        // A copy that is made in the background may not be asked yet.
        let is_ready = matches!(self.how, How::Blocks);
        let members = if is_ready { handle as usize } else { call.arguments[0] };
        let members = queries::Communicator::of(abi, members)?;
        let (rank, size, is_inter) = (members.rank, members.size as u32, members.is_inter);
        let made = Communicator { group: members.digest(abi, true), rank, size, is_inter };
        session::observe(call.name(), |tracker, seen| tracker.communicator_made(seen, handle, made))
    }
}

/// `None` for a message to nobody.
#[inline(always)]
fn envelope(
    call: &Call,
    abi: &Abi,
    &(part, peer, tag): &(Part, usize, usize),
    communicator: u64,
) -> Option<Envelope> {
    if part == Part::Collective {
        return Some(Envelope { part, communicator, ..Envelope::NONE });
    }
    let (peer, tag) = (call.int(peer), call.int(tag));
    (peer != abi.proc_null).then_some(Envelope { part, peer, tag, communicator })
}

/// Whether the call returns with no help from another process.
const fn is_local(name: &[u8]) -> bool {
    matches!(
        name,
        [b'I', ..]
            | [.., b'_', b'i', b'n', b'i', b't']
            | [b'T', ..]
            | [b'F', b'i', b'l', b'e', b'_', b'i', ..]
            | [b'R', b'e', b'q', b'u', b'e', b's', b't', ..]
            | [b'P', b'a' | b'u', ..]
            | [b'U', b'n', b'p', b'a', b'c', b'k', ..]
            | [b'G', b'e', b't', ..]
            | [b'R', b'p' | b'g' | b'a', ..]
            | b"Accumulate"
            | b"Fetch_and_op"
            | b"Compare_and_swap"
            | b"Start"
            | b"Startall"
            | b"Abort"
            | b"Cancel"
            | b"Alloc_mem"
            | b"Free_mem"
            | b"Reduce_local"
            | b"Win_test"
            | b"Win_sync"
    )
}

fn free_communicator(call: &mut Call, abi: &Inside) -> usize {
    if call.arguments[0] != 0 {
        // SAFETY: the argument points to a communicator's handle.
        let handle = unsafe { abi.handle_at(call.arguments[0], 0) };
        session::record(|tracker| tracker.communicator_freed(handle as u64));
    }
    call.forward()
}
