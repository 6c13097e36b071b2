//! What pinwatch asks the MPI library. All of it is local: nothing here sends a message.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::abi::Abi;
use crate::dispatch::Import;
use crate::os::sys::{address_of, address_of_mut};

macro_rules! imports {
    ($($kind:ident: $($constant:ident = $name:literal),*;)*) => {
        $($(pub static $constant: Import = Import::$kind(concat!("PMPI_", $name));)*)*
        pub static IMPORTS: &[&Import] = &[$($(&$constant,)*)*];
    };
}

imports! {
    new:
    LIBRARY_VERSION = "Get_library_version",
    COMM_SIZE = "Comm_size",
    COMM_RANK = "Comm_rank",
    COMM_IS_INTER = "Comm_test_inter",
    COMM_REMOTE_SIZE = "Comm_remote_size",
    COMM_GROUP = "Comm_group",
    GROUP_TRANSLATE = "Group_translate_ranks",
    GROUP_FREE = "Group_free",
    TOPOLOGY = "Topo_test",
    CART_DIMENSIONS = "Cartdim_get",
    CART_SHIFT = "Cart_shift",
    GRAPH_DEGREE = "Graph_neighbors_count",
    DIST_GRAPH_DEGREES = "Dist_graph_neighbors_count",
    REQUEST_STATUS = "Request_get_status",
    REQUEST_FREE = "Request_free",
    GET_COUNT = "Get_count",
    IS_CANCELLED = "Test_cancelled",
    TYPE_SIZE = "Type_size",
    TYPE_EXTENT = "Type_get_extent",
    TYPE_TRUE_EXTENT = "Type_get_true_extent",
    TYPE_ENVELOPE = "Type_get_envelope",
    TYPE_CONTENTS = "Type_get_contents",
    TYPE_FREE = "Type_free";

    optional:
    TYPE_SIZE_LARGE = "Type_size_x",
    TYPE_ENVELOPE_LARGE = "Type_get_envelope_c",
    TYPE_CONTENTS_LARGE = "Type_get_contents_c";
}

/// May be asked before `MPI_Init`. Empty for a library older than MPI 3.
pub fn library_version() -> String {
    const TITLE_BYTES: usize = 1024;
    let (mut text, mut length) = (vec![0u8; 32 << 10], 0i32);
    // SAFETY: the buffer is larger than any library's `MPI_MAX_LIBRARY_VERSION_STRING`.
    unsafe {
        LIBRARY_VERSION.succeeds([address_of_mut(&mut text[..]), address_of_mut(&mut length)])
    };
    String::from_utf8_lossy(text[..TITLE_BYTES].split(|&byte| byte == 0).next().unwrap_or_default())
        .into_owned()
}

/// How many bytes a completed receive got.
///
/// # Safety
/// `status` must point to the status of that receive.
pub unsafe fn received_bytes(abi: &Abi, status: usize) -> Option<u64> {
    let mut bytes = 0i32;
    // SAFETY: passed on to the caller.
    unsafe {
        if IS_CANCELLED.ask::<i32>(status)? != 0 {
            return Some(0);
        }
        GET_COUNT.succeeds([status, abi.byte, address_of_mut(&mut bytes)]).then_some(())?;
    }
    bytes.try_into().ok()
}

/// A valid communicator, and the calling process's place in it.
pub struct Communicator {
    handle: usize,
    pub rank: i32,
    pub size: usize,
    pub is_inter: bool,
    /// How many processes a collective exchanges data with.
    pub peers: usize,
}

/// For each block of a neighbourhood collective's buffer, whether it has a neighbour.
pub struct Neighbours {
    pub sources: Vec<bool>,
    pub targets: Vec<bool>,
}

impl Communicator {
    pub fn of(abi: &Abi, argument: usize) -> Option<Self> {
        let handle =
            Some(abi.handle(argument)).filter(|&handle| abi.is_valid(handle, abi.comm_null))?;
        // SAFETY: each of these takes a communicator and a pointer to an `int`.
        let ask = |query: &Import| unsafe { query.ask::<i32>(handle) };
        let (rank, size, is_inter) =
            (ask(&COMM_RANK)?, ask(&COMM_SIZE)? as usize, ask(&COMM_IS_INTER)? != 0);
        Some(Self {
            handle,
            rank,
            size,
            is_inter,
            peers: if is_inter { ask(&COMM_REMOTE_SIZE)? as usize } else { size },
        })
    }

    /// The same in all its processes. It covers a sample of their ranks in the world, since some
    /// libraries search the whole world for each one.
    pub fn digest(&self, abi: &Abi, has_world: bool) -> u64 {
        const SAMPLES: usize = 32;
        let ranks: [i32; SAMPLES] =
            std::array::from_fn(|at| (at * (self.size - 1) / (SAMPLES - 1)) as i32);
        let mut in_world = ranks;
        if has_world && self.handle != abi.comm_world {
            // SAFETY: both are communicators, the ranks are the first one's, and the groups are ours.
            unsafe {
                let groups = [self.handle, abi.comm_world].map(|it| COMM_GROUP.ask::<usize>(it));
                if let [Some(own), Some(world)] = groups {
                    let (from, to) = (address_of(&ranks), address_of_mut(&mut in_world));
                    GROUP_TRANSLATE.succeeds([own, SAMPLES, from, world, to]);
                }
                for mut group in groups.into_iter().flatten() {
                    GROUP_FREE.succeeds([address_of_mut(&mut group)]);
                }
            }
        }
        FxBuildHasher.hash_one((self.size, in_world))
    }

    pub fn neighbours(&self, abi: &Abi) -> Option<Neighbours> {
        let mut answers = [0i32; 3];
        let out = [0, 1, 2].map(|index| address_of_mut(&mut answers) + index * 4);
        // SAFETY: each query gets the topology that it is for, and pointers to as many integers
        // as it writes.
        unsafe {
            let answer = || std::ptr::read_volatile(out[0] as *const [i32; 3]);
            let topology: i32 = TOPOLOGY.ask(self.handle)?;
            let [sources, targets] =
                match abi.topologies.iter().position(|&known| known == topology)? {
                    0 => {
                        let mut present = Vec::new();
                        for dimension in 0..CART_DIMENSIONS.ask::<i32>(self.handle)? as usize {
                            CART_SHIFT
                                .succeeds([self.handle, dimension, 1, out[0], out[1]])
                                .then_some(())?;
                            present.extend(answer()[..2].iter().map(|&rank| rank != abi.proc_null));
                        }
                        return Some(Neighbours { sources: present.clone(), targets: present });
                    }
                    1 => GRAPH_DEGREE
                        .succeeds([self.handle, self.rank as usize, out[0]])
                        .then(|| [answer()[0]; 2])?,
                    _ => DIST_GRAPH_DEGREES
                        .succeeds([self.handle, out[0], out[1], out[2]])
                        .then(|| [answer()[0], answer()[1]])?,
                };
            Some(Neighbours {
                sources: vec![true; sources as usize],
                targets: vec![true; targets as usize],
            })
        }
    }
}

/// The lower bound and the extent, by `query`.
///
/// # Safety
/// `datatype` must be valid.
pub unsafe fn bounds(query: &Import, datatype: usize) -> Option<(i64, i64)> {
    let (mut lower, mut extent) = (0i64, 0i64);
    // SAFETY: both queries take a datatype and pointers to two `MPI_Aint`.
    unsafe { query.succeeds([datatype, address_of_mut(&mut lower), address_of_mut(&mut extent)]) }
        .then_some((lower, extent))
}

/// # Safety
/// `datatype` must be valid.
pub unsafe fn size(datatype: usize) -> Option<i64> {
    // SAFETY: passed on to the caller.
    unsafe {
        TYPE_SIZE_LARGE.ask(datatype).or_else(|| TYPE_SIZE.ask::<i32>(datatype).map(i64::from))
    }
}
