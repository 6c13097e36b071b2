//! The handles and constants in which MPI libraries differ.

use std::sync::atomic::{AtomicPtr, Ordering};

use pinwatch_trace::facts;

use super::queries;
use crate::os::elf;
use crate::session;

static CURRENT: AtomicPtr<Detected> = AtomicPtr::new(std::ptr::null_mut());

struct Detected {
    /// The library's `MPI_Init`, by which to tell that it is still the same library.
    anchor: Option<usize>,
    abi: Option<Abi>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    OpenMpi,
    Mpich,
    /// The interface that MPI 5 standardises.
    Standard,
}

pub struct Abi {
    pub family: Family,
    pub status_bytes: usize,
    pub status_ignore: usize,
    pub in_place: usize,
    pub proc_null: i32,
    pub root: i32,
    pub request_null: usize,
    pub comm_null: usize,
    pub comm_world: usize,
    pub datatype_null: usize,
    pub byte: usize,
    pub no_op: usize,
    pub message_no_proc: usize,
    /// `MPI_CART`, `MPI_GRAPH` and `MPI_DIST_GRAPH`.
    pub topologies: [i32; 3],
    pub order_c: i64,
    /// `MPI_DISTRIBUTE_BLOCK`, `_CYCLIC` and `_DFLT_DARG`.
    pub distributions: [i64; 3],
}

const MPICH: Abi = Abi {
    family: Family::Mpich,
    status_bytes: 20,
    status_ignore: 1,
    in_place: usize::MAX,
    proc_null: -1,
    root: -3,
    request_null: 0x2c00_0000,
    comm_null: 0x0400_0000,
    comm_world: 0x4400_0000,
    datatype_null: 0x0c00_0000,
    byte: 0x4c00_010d,
    no_op: 0x5800_000e,
    message_no_proc: 0x6c00_0000,
    topologies: [2, 1, 3],
    order_c: 56,
    distributions: [121, 122, -49767],
};

pub const STANDARD: Abi = Abi {
    family: Family::Standard,
    status_bytes: 32,
    status_ignore: 0,
    in_place: 1,
    proc_null: -3,
    root: -4,
    request_null: 0x180,
    comm_null: 0x100,
    comm_world: 0x101,
    datatype_null: 0x200,
    byte: 0x247,
    no_op: 0x3d,
    message_no_proc: 0x129,
    topologies: [211, 212, 213],
    order_c: 12,
    distributions: [17, 18, 19],
};

/// Its predefined handles are the addresses of variables.
fn open_mpi() -> Abi {
    let handle = |name| elf::first(name).unwrap_or(0);
    Abi {
        family: Family::OpenMpi,
        status_bytes: 24,
        status_ignore: 0,
        in_place: 1,
        proc_null: -2,
        root: -4,
        request_null: handle("ompi_request_null"),
        comm_null: handle("ompi_mpi_comm_null"),
        comm_world: handle("ompi_mpi_comm_world"),
        datatype_null: handle("ompi_mpi_datatype_null"),
        byte: handle("ompi_mpi_byte"),
        no_op: handle("ompi_mpi_op_no_op"),
        message_no_proc: handle("ompi_message_no_proc"),
        topologies: [1, 2, 3],
        order_c: 0,
        distributions: [0, 1, -1],
    }
}

/// Tools define `MPI_Init`, but hardly this.
fn anchor() -> Option<usize> {
    elf::next("PMPI_Type_size")
}

fn identify(anchor: usize, version: &str) -> Option<Abi> {
    let (is_standard, is_open_mpi, is_mpich) = elf::with_object_at(anchor, |library| {
        let is_standard = library.file_name().windows(7).any(|part| part == b"mpi_abi");
        (
            is_standard,
            library.symbol("ompi_mpi_comm_world").is_some(),
            library.symbol("MPIR_Dup_fn").is_some(),
        )
    })?;
    let is_mpich =
        is_mpich || ["MPICH", "MVAPICH", "Intel(R) MPI"].iter().any(|name| version.contains(name));
    is_standard
        .then_some(STANDARD)
        .or_else(|| is_open_mpi.then(open_mpi))
        .or(is_mpich.then_some(MPICH))
}

#[cold]
fn detect() -> &'static Detected {
    let (anchor, version) = (anchor(), queries::library_version());
    let detected = Box::leak(Box::new(Detected {
        anchor,
        abi: anchor.and_then(|anchor| identify(anchor, &version)),
    }));
    CURRENT.store(detected, Ordering::Release);
    session::record(|tracker| {
        let name = match detected.abi.as_ref().map(|abi| abi.family) {
            Some(Family::OpenMpi) => "openmpi",
            Some(Family::Mpich) => "mpich",
            Some(Family::Standard) => "standard",
            None => facts::UNKNOWN_ABI,
        };
        tracker.fact(facts::MPI_ABI, name);
        tracker.fact(facts::MPI_LIBRARY, &version);
    });
    detected
}

#[cold]
#[inline(never)]
fn detect_aside() -> Option<&'static Detected> {
    session::shielded(detect)
}

impl Abi {
    /// `None` for a library whose handles we would misread. Its calls are only forwarded.
    #[inline]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: null or a leaked box.
        unsafe { CURRENT.load(Ordering::Acquire).as_ref() }.or_else(detect_aside)?.abi.as_ref()
    }

    pub fn forget_if_unloaded() -> bool {
        // SAFETY: null or a leaked box.
        let is_gone = unsafe { CURRENT.load(Ordering::Acquire).as_ref() }
            .is_some_and(|known| known.anchor != anchor());
        if is_gone {
            CURRENT.store(std::ptr::null_mut(), Ordering::Release);
        }
        is_gone
    }

    /// A handle that was passed as an argument.
    #[inline]
    pub fn handle(&self, argument: usize) -> usize {
        if self.family == Family::Mpich { argument as u32 as usize } else { argument }
    }

    #[inline]
    pub fn handle_bytes(&self) -> usize {
        if self.family == Family::Mpich { 4 } else { 8 }
    }

    /// Whether the error in a status is `MPI_ERR_PENDING`.
    ///
    /// # Safety
    /// `array` must point to more than `index` statuses.
    pub unsafe fn is_pending(&self, array: usize, index: usize) -> bool {
        let (offset, pending) = match self.family {
            Family::OpenMpi => (8, 19),
            Family::Mpich => (16, 18),
            Family::Standard => (8, 18),
        };
        // SAFETY: passed on to the caller.
        unsafe { *((array + index * self.status_bytes + offset) as *const i32) == pending }
    }

    /// # Safety
    /// `array` must point to more than `index` handles.
    #[inline]
    pub unsafe fn handle_at(&self, array: usize, index: usize) -> usize {
        // SAFETY: passed on to the caller.
        unsafe {
            if self.family == Family::Mpich {
                *(array as *const u32).add(index) as usize
            } else {
                *(array as *const usize).add(index)
            }
        }
    }

    /// Whether asking about `handle` is safe. A program that tests its error handling passes bad
    /// ones on purpose, and a failed query of ours would abort it. `null` gives the kind of object.
    #[inline]
    pub fn is_valid(&self, handle: usize, null: usize) -> bool {
        const MPICH_KIND: usize = 0x3c00_0000;
        let is_of_kind =
            self.family != Family::Mpich || handle & MPICH_KIND == null && handle >> 30 != 0;
        handle != null && handle != 0 && is_of_kind
    }
}
