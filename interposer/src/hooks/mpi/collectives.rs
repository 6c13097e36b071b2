//! Collectives: blocking, nonblocking, persistent, and over neighbourhoods.
//!
//! An argument that counts only at the root may be garbage elsewhere, so it is not looked at.

use pinwatch_trace::Access::{self, Read, ReadWrite, Write};
use pinwatch_trace::Lent;

use super::arguments::{Arguments, Part};
use super::datatypes::Datatype;
use super::extensions::extension_hooks;
use super::queries::Communicator;
use super::transfer::{blocking, nonblocking, persistent};
use super::{is_profiled, mpi_hooks};
use crate::dispatch::Call;
use crate::host::Code;
use crate::session;

/// The three forms share their first `$count` arguments. A request follows; or an info, then a request.
macro_rules! collectives {
    ($($plain:literal $immediate:literal $init:literal $count:literal => $describe:expr,)*) => {
        mpi_hooks! { entering: $(
            $plain ["", "_c"] => |call, mpi| blocking(call, mpi, $describe),
            $immediate ["", "_c"] => |call, mpi| nonblocking(call, mpi, $count, $describe),
            $init ["", "_c"] => |call, mpi| persistent(call, mpi, $count + 1, $describe),
        )*}
        /// Open MPI 4 has the persistent forms as an extension.
        pub static EXTENSIONS: &[&$crate::dispatch::Binding] = extension_hooks! {$(
            $init [""] => |call, mpi| persistent(call, mpi, $count + 1, $describe),
        )*};
    };
}

collectives! {
    "Bcast" "Ibcast" "Bcast_init" 5 => broadcast,
    "Gather" "Igather" "Gather_init" 8 => |a| rooted(a, 6, (Read, 0), (Write, Equal(3))),
    "Gatherv" "Igatherv" "Gatherv_init" 9 => |a| rooted(a, 7, (Read, 0), (Write, Varying(3))),
    "Scatter" "Iscatter" "Scatter_init" 8 => |a| rooted(a, 6, (Write, 3), (Read, Equal(0))),
    "Scatterv" "Iscatterv" "Scatterv_init" 9 => |a| rooted(a, 7, (Write, 4), (Read, Varying(0))),
    "Allgather" "Iallgather" "Allgather_init" 7 => |a| among_all(a, 6, Single(0), Equal(3)),
    "Allgatherv" "Iallgatherv" "Allgatherv_init" 8 => |a| among_all(a, 7, Single(0), Varying(3)),
    "Alltoall" "Ialltoall" "Alltoall_init" 7 => |a| among_all(a, 6, Equal(0), Equal(3)),
    "Alltoallv" "Ialltoallv" "Alltoallv_init" 9 => |a| among_all(a, 8, Varying(0), Varying(4)),
    "Alltoallw" "Ialltoallw" "Alltoallw_init" 9 => |a| among_all(a, 8, Typed(0, false), Typed(4, false)),
    "Reduce" "Ireduce" "Reduce_init" 7 => reduce,
    "Allreduce" "Iallreduce" "Allreduce_init" 6 => |a| reduction(a, a.count(2), a.count(2)),
    "Scan" "Iscan" "Scan_init" 6 => |a| reduction(a, a.count(2), a.count(2)),
    "Exscan" "Iexscan" "Exscan_init" 6 => exclusive_scan,
    "Reduce_scatter" "Ireduce_scatter" "Reduce_scatter_init" 6 => reduce_scatter,
    "Reduce_scatter_block" "Ireduce_scatter_block" "Reduce_scatter_block_init" 6 => reduce_scatter_block,
    "Neighbor_allgather" "Ineighbor_allgather" "Neighbor_allgather_init" 7 => |a| among_neighbours(a, 6, Single(0), Equal(3)),
    "Neighbor_allgatherv" "Ineighbor_allgatherv" "Neighbor_allgatherv_init" 8 => |a| among_neighbours(a, 7, Single(0), Varying(3)),
    "Neighbor_alltoall" "Ineighbor_alltoall" "Neighbor_alltoall_init" 7 => |a| among_neighbours(a, 6, Equal(0), Equal(3)),
    "Neighbor_alltoallv" "Ineighbor_alltoallv" "Neighbor_alltoallv_init" 9 => |a| among_neighbours(a, 8, Varying(0), Varying(4)),
    "Neighbor_alltoallw" "Ineighbor_alltoallw" "Neighbor_alltoallw_init" 9 => |a| among_neighbours(a, 8, Typed(0, true), Typed(4, true)),
}

/// How a buffer is divided among the peers. The number is the position of its address.
#[derive(Clone, Copy)]
enum Division {
    /// Address, count, datatype: the same bytes for all.
    Single(usize),
    /// Address, count, datatype: that many for each.
    Equal(usize),
    /// Address, counts, displacements in elements, datatype.
    Varying(usize),
    /// Address, counts, displacements in bytes, datatypes; and whether those are always `MPI_Aint`.
    Typed(usize, bool),
}
use Division::{Equal, Single, Typed, Varying};

/// The blocks of a buffer: so many, or a list of which ones have a neighbour.
#[derive(Clone, Copy)]
enum Blocks<'a> {
    All(usize),
    Present(&'a [bool]),
}

impl Blocks<'_> {
    fn count(self) -> usize {
        match self {
            Self::All(count) => count,
            Self::Present(present) => present.len(),
        }
    }

    fn indices(self) -> impl Iterator<Item = usize> {
        let (count, present) = match self {
            Self::All(count) => (count, &[][..]),
            Self::Present(present) => (present.len(), present),
        };
        (0..count).filter(move |&index| present.get(index) != Some(&false))
    }
}

fn divided(
    arguments: &mut Arguments,
    access: Access,
    division: Division,
    blocks: Blocks,
) -> Option<()> {
    blocks.indices().next()?;
    note_arrays(arguments, division, blocks.count());
    let (Single(at) | Equal(at) | Varying(at) | Typed(at, _)) = division;
    match (division, blocks) {
        (Single(_), _) => arguments.triple(access, at).map(drop),
        (Equal(_), Blocks::All(peers)) => {
            let count = arguments.count(at + 1).wrapping_mul(peers as i64);
            arguments
                .elements(access, at, count, at + 2)
                .map(|buffer| buffer.largest_message /= peers as u64)
        }
        _ => {
            let (view, mut shared_type) = (Arguments::new(arguments.call, arguments.abi), None);
            let parts =
                blocks.indices().filter_map(|block| part(&view, division, block, &mut shared_type));
            arguments.parts(access, at, parts).map(drop)
        }
    }
}

fn count_bytes(is_wide: bool) -> usize {
    if is_wide { 8 } else { 4 }
}

fn note_arrays(arguments: &mut Arguments, division: Division, peers: usize) {
    let (Varying(at) | Typed(at, _)) = division else { return };
    let (wide, always_wide) = (arguments.is_large_count(), matches!(division, Typed(_, true)));
    arguments.array(Lent::Counts, at + 1, peers * count_bytes(wide));
    arguments.array(Lent::Displacements, at + 2, peers * count_bytes(wide || always_wide));
    // Fortran bindings convert the datatypes into an array of their own, and free that at once.
    let is_converted = || is_profiled(arguments.call) || is_from_fortran(arguments.call);
    if matches!(division, Typed(..)) && arguments.outlasts_call && !is_converted() {
        arguments.array(Lent::Datatypes, at + 3, peers * arguments.abi.handle_bytes());
    }
}

fn is_from_fortran(call: &Call) -> bool {
    session::record(|it| it.host().stacks.code_at(call.return_address() as u64))
        == Some(Code::FortranBinding)
}

/// `shared_type` saves asking for the same datatype again for each block.
fn part(
    arguments: &Arguments,
    division: Division,
    block: usize,
    shared_type: &mut Option<Datatype>,
) -> Option<Part> {
    let (abi, call, wide) = (arguments.abi, arguments.call, arguments.is_large_count());
    let mut shared = |index: usize| {
        *shared_type = shared_type.take().or_else(|| Datatype::of(abi, call.arguments[index]));
        shared_type.clone()
    };
    // SAFETY: MPI requires these arrays to have an item for each peer.
    let item = |index, wide| unsafe { arguments.item(index, block, wide) };
    let positive = |count: &i64| *count > 0;
    let (count, elements_before, datatype) = match division {
        Single(at) | Equal(at) => {
            let count = Some(arguments.count(at + 1)).filter(positive)?;
            (count, count.wrapping_mul(block as i64), shared(at + 2)?)
        }
        Varying(at) => (item(at + 1, wide).filter(positive)?, item(at + 2, wide)?, shared(at + 3)?),
        Typed(at, always_wide) => {
            let (count, types) = (item(at + 1, wide).filter(positive)?, call.arguments[at + 3]);
            // SAFETY: as above.
            let datatype = (types != 0)
                .then(|| Datatype::of(abi, unsafe { abi.handle_at(types, block) }))??;
            return Some(Part { offset: item(at + 2, wide || always_wide)?, count, datatype });
        }
    };
    Some(Part { offset: elements_before.wrapping_mul(datatype.measures.extent), count, datatype })
}

fn communicator(arguments: &Arguments, index: usize) -> Option<Communicator> {
    arguments.may_ask()?;
    Communicator::of(arguments.abi, arguments.call.arguments[index])
}

/// What this process does in a collective with a root.
struct Role {
    is_root: bool,
    /// It has a share of its own. In an intercommunicator, the root's group has none.
    is_member: bool,
    peers: usize,
}

/// The communicator follows the root.
fn role(arguments: &Arguments, root: usize) -> Option<Role> {
    let (communicator, root) = (communicator(arguments, root + 1)?, arguments.call.int(root));
    let is_root =
        root == if communicator.is_inter { arguments.abi.root } else { communicator.rank };
    Some(Role { is_root, is_member: root >= 0, peers: communicator.peers })
}

fn broadcast(arguments: &mut Arguments) -> Option<()> {
    let role = role(arguments, 3).filter(|role| role.is_root || role.is_member)?;
    arguments.triple(if role.is_root { Read } else { Write }, 0).map(drop)
}

fn rooted(
    arguments: &mut Arguments,
    root: usize,
    own: (Access, usize),
    roots: (Access, Division),
) -> Option<()> {
    let role = role(arguments, root)?;
    let is_in_place = role.is_member && arguments.is_in_place(own.1);
    if role.is_member && !is_in_place {
        arguments.triple(own.0, own.1);
    }
    role.is_root.then(|| divided(arguments, roots.0, roots.1, Blocks::All(role.peers)))?
}

fn among_all(
    arguments: &mut Arguments,
    index: usize,
    sent: Division,
    received: Division,
) -> Option<()> {
    let (blocks, is_in_place) =
        (Blocks::All(communicator(arguments, index)?.peers), arguments.is_in_place(0));
    if !is_in_place {
        divided(arguments, Read, sent, blocks);
    }
    divided(arguments, if is_in_place { ReadWrite } else { Write }, received, blocks)
}

fn among_neighbours(
    arguments: &mut Arguments,
    index: usize,
    sent: Division,
    received: Division,
) -> Option<()> {
    let neighbours = communicator(arguments, index)?.neighbours(arguments.abi)?;
    divided(arguments, Read, sent, Blocks::Present(&neighbours.targets));
    divided(arguments, Write, received, Blocks::Present(&neighbours.sources))
}

/// Reductions take the two addresses first and the datatype fourth.
fn reduction(arguments: &mut Arguments, sent: i64, received: i64) -> Option<()> {
    if arguments.is_in_place(0) {
        return arguments.elements(ReadWrite, 1, sent, 3).map(drop);
    }
    arguments.elements(Read, 0, sent, 3);
    arguments.elements(Write, 1, received, 3).map(drop)
}

fn reduce(arguments: &mut Arguments) -> Option<()> {
    let (role, count) = (role(arguments, 5)?, arguments.count(2));
    match (role.is_member, role.is_root) {
        (true, is_root) => reduction(arguments, count, if is_root { count } else { 0 }),
        (false, true) => arguments.elements(Write, 1, count, 3).map(drop),
        (false, false) => None,
    }
}

fn exclusive_scan(arguments: &mut Arguments) -> Option<()> {
    let (is_first, count) = (communicator(arguments, 5)?.rank == 0, arguments.count(2));
    reduction(arguments, count, if is_first { 0 } else { count })
}

fn reduce_scatter(arguments: &mut Arguments) -> Option<()> {
    let communicator = communicator(arguments, 5)?;
    arguments.array(Lent::Counts, 2, communicator.size * count_bytes(arguments.is_large_count()));
    // SAFETY: MPI requires a count for each process of the local group.
    let share = |rank: usize| unsafe { arguments.item(2, rank, arguments.is_large_count()) };
    let total = (0..communicator.size)
        .try_fold(0i64, |total, rank| Some(total.wrapping_add(share(rank)?)))?;
    let own = share(communicator.rank as usize)?;
    reduction(arguments, total, own)
}

fn reduce_scatter_block(arguments: &mut Arguments) -> Option<()> {
    let (size, count) = (communicator(arguments, 5)?.size, arguments.count(2));
    reduction(arguments, count.wrapping_mul(size as i64), count)
}
