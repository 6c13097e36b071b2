//! Names peers by their rank in `MPI_COMM_WORLD`, which both ends of a message agree on.

use pinwatch_trace::facts;

use super::super::abi::Abi;
use super::super::queries::{COMM_GROUP, Communicator, GROUP_FREE, GROUP_TRANSLATE};
use crate::dispatch::Import;
use crate::os::sys::{address_of, address_of_mut};
use crate::session::{self, Tracker};

static REMOTE_GROUP: Import = Import::new("PMPI_Comm_remote_group");
pub static IMPORTS: &[&Import] = &[&REMOTE_GROUP];

/// How to learn a sender's rank from a status, even if the communicator is freed before then.
#[derive(Clone, Copy)]
pub enum Source {
    World,
    Known(i32),
    Group(usize),
}

/// `None` for no process, and for one outside this world.
pub fn in_world(abi: &Abi, communicator: usize, rank: i32) -> Option<i32> {
    Source::of(abi, communicator, Some(rank).filter(|&rank| rank >= 0)?)?.in_world(abi, rank)
}

/// A program that uses only sessions has no world to ask about.
fn has_world() -> bool {
    let check = |tracker: &mut Tracker| {
        let has_world = tracker.has_fact(facts::RANK);
        if !has_world {
            tracker.blind_spot(
                "verify-sessions",
                "--verify matches no messages in a program that never calls MPI_Init",
            );
        }
        has_world
    };
    session::record(check) == Some(true)
}

impl Source {
    pub fn of(abi: &Abi, communicator: usize, rank: i32) -> Option<Self> {
        if rank == abi.proc_null || !has_world() {
            return None;
        }
        if abi.handle(communicator) == abi.comm_world {
            return Some(Self::World);
        }
        // A rank out of range is the program's error to get, not ours.
        let known =
            Communicator::of(abi, communicator).filter(|known| rank < known.peers as i32)?;
        let query = if known.is_inter { &REMOTE_GROUP } else { &COMM_GROUP };
        // SAFETY: both take a communicator and a pointer to a group handle.
        let source = Self::Group(unsafe { query.ask(abi.handle(communicator)) }?);
        if rank < 0 {
            return Some(source);
        }
        let translated = source.in_world(abi, rank).map(Self::Known);
        source.release();
        translated
    }

    pub fn in_world(self, abi: &Abi, rank: i32) -> Option<i32> {
        let group = match self {
            Self::World => return Some(rank),
            Self::Known(rank) => return Some(rank),
            Self::Group(group) => group,
        };
        let mut translated = -1i32;
        // SAFETY: the world is a communicator, and `rank` is one of the group's.
        unsafe {
            let world: usize = COMM_GROUP.ask(abi.comm_world)?;
            GROUP_TRANSLATE.succeeds([
                group,
                1,
                address_of(&rank),
                world,
                address_of_mut(&mut translated),
            ]);
            Self::Group(world).release();
        }
        (translated >= 0).then_some(translated)
    }

    pub fn release(self) {
        if let Self::Group(mut group) = self {
            // SAFETY: takes a pointer to a group handle, and this one is ours.
            unsafe { GROUP_FREE.succeeds([address_of_mut(&mut group)]) };
        }
    }
}
