//! Tells the tracker which calls may block and whom they wait for, so that a hang can be explained.

use pinwatch_trace::{Awaited, Communicator, Part, facts};
use pinwatch_tracker::{Entered, Envelope};

use super::abi::Abi;
use super::transfer::made;
use super::{mpi_hooks, queries};
use crate::dispatch::Call;
use crate::host::HINTS;
use crate::os::thread::Thread;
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
    /// A later call waits for the request in this argument.
    Later(usize),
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
    pub const fn of(name: &str) -> Self {
        match name.as_bytes() {
            b"Wait" => Self::plain(How::ForOneRequest),
            b"Waitall" | b"Waitany" | b"Waitsome" => Self::plain(How::ForRequests),
            b"Finalize" => Self { parts: COLLECTIVE, ..Self::plain(How::Blocks) },
            b"Comm_idup" => Self { makes: Some(1), ..Self::collective(How::Later(2)) },
            b"Comm_idup_with_info" => Self { makes: Some(2), ..Self::collective(How::Later(3)) },
            // Only the members of the new communicator call this.
            b"Comm_create_group" => Self { makes: Some(3), ..Self::plain(How::Blocks) },
            b"Init" | b"Init_thread" | b"Intercomm_create_from_groups" => Self::plain(How::Blocks),
            b"Iprobe" | b"Improbe" => Self::plain(How::Never),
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
        let (base, is_later, is_persistent) = match name {
            [b'I', base @ ..] => (base, true, false),
            [base @ .., b'_', b'i', b'n', b'i', b't'] => (base, true, true),
            base => (base, false, false),
        };
        let (mut row, mut column) = (0, 0);
        while row < ADDRESSED.len() {
            let (names, parts, communicator) = ADDRESSED[row];
            if base.eq_ignore_ascii_case(names[column].as_bytes()) {
                // The request follows the communicator, or an info after that.
                let has_info = matches!(parts[0].0, Part::Collective) || base[0] == b'P';
                let request = communicator + 1 + (is_persistent && has_info) as usize;
                let how = if is_later { How::Later(request) } else { How::Blocks };
                return Some(Self { how, parts, communicator: Some(communicator), makes: None });
            }
            (row, column) = if column + 1 < names.len() { (row, column + 1) } else { (row + 1, 0) };
        }
        None
    }

    /// Before the call. It shares its step with the check of the stack frames, which every call needs.
    #[inline]
    pub fn enter(&self, call: &Call) -> Option<Entered> {
        let (abi, has_stack_buffers) = (Abi::current()?, HINTS.has_stack_buffers());
        let blocks = !matches!(self.how, How::Never | How::Later(_));
        (blocks || has_stack_buffers).then_some(())?;
        let (array, count) = match self.how {
            How::ForOneRequest => (call.arguments[0], 1),
            How::ForRequests => (call.arguments[1], call.int(0).max(0) as usize),
            _ => (0, 0),
        };
        session::observe(call.name(), |tracker, seen| {
            has_stack_buffers.then(|| tracker.check_frames(seen));
            blocks.then_some(())?;
            Thread::current().mpi_site.set(tracker.site(seen));
            let envelopes = self.envelopes(call, abi, tracker);
            // SAFETY: the program passed an array of this many requests.
            let request = |index| unsafe { abi.handle_at(array, index) } as u64;
            tracker.enter(seen, envelopes, (0..count).filter(|_| array != 0).map(request))
        })?
    }

    /// After the call, if it has succeeded.
    #[inline(never)]
    pub fn note_results(&self, call: &Call) {
        let Some(abi) = Abi::current() else { return };
        if let How::Later(request) = self.how {
            session::record(|tracker| {
                let envelope = self.envelopes(call, abi, tracker).last();
                envelope.map(|it| tracker.set_envelope(made(call, abi, request), it))
            });
        }
        if let Some(place) = self.makes {
            session::shielded(|| self.note_communicator(call, abi, made(call, abi, place)));
        }
    }

    fn note_communicator(&self, call: &Call, abi: &Abi, handle: u64) -> Option<()> {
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

    #[inline]
    fn envelopes<'a>(
        &self,
        call: &'a Call,
        abi: &'a Abi,
        tracker: &Tracker,
    ) -> impl Iterator<Item = Envelope> + use<'a> {
        let handle = self.communicator.map(|at| abi.handle(call.arguments[at]));
        let communicator = match handle.filter(|&it| it != abi.comm_world) {
            Some(handle) => tracker.communicator(handle as u64),
            None => Some(Awaited::WORLD),
        };
        self.parts.iter().filter_map(move |&(part, peer, tag)| {
            let is_message = part != Part::Collective;
            (!is_message || call.int(peer) != abi.proc_null).then_some(())?;
            let [peer, tag] =
                [peer, tag].map(|at| u32::try_from(call.int(at)).ok().filter(|_| is_message));
            Some(Envelope { part, peer, tag, communicator })
        })
    }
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

fn free_communicator(call: &mut Call, abi: &Abi) -> usize {
    if call.arguments[0] != 0 {
        // SAFETY: the argument points to a communicator's handle.
        let handle = unsafe { abi.handle_at(call.arguments[0], 0) };
        session::record(|tracker| tracker.communicator_freed(handle as u64));
    }
    call.forward()
}
