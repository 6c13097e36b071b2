//! Under `--verify`: a kernel of our own takes checksums just before and just after the program's,
//! in the same stream. Their results land in pinned memory of our own, so nothing waits for them.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use pinwatch_trace::Affects;
use pinwatch_tracker::{Checksum, Checksums, Gap, Plan};
use rustc_hash::FxHashMap;

use super::{Queue, beside_captures, contexts};
use crate::dispatch::Import;
use crate::os::arch::PRIVATE_ADDRESSES;
use crate::os::options;
use crate::os::sys::{self, address_of, address_of_mut};
use crate::os::thread::Thread;
use crate::session::{self, Locked};

const PTX: &str = concat!(include_str!("checksums.ptx"), "\0");
const THREADS: usize = 1024;
/// For one launch. The bytes of any further pieces count as undecided when other work meets them.
const PIECES: usize = 512;
/// More launches than a stream can hold, since each comes with two of ours.
const SLOTS: usize = 512;

static UNCHECKED: Gap = Gap {
    name: "unchecked-kernels",
    affects: Affects::Detail,
    text: "--verify took no checksums around some kernels: the driver would not run its kernel, a \
           block was out of the GPU's reach, or 512 launches were pending",
};

static LOAD: Import = Import::new("cuModuleLoadData");
static FIND: Import = Import::new("cuModuleGetFunction");
static REGISTER: Import = Import::new("cuMemHostRegister_v2");
static DEVICE_POINTER: Import = Import::new("cuMemHostGetDevicePointer_v2");
static ATTRIBUTE: Import = Import::new("cuPointerGetAttribute");
static LAUNCH: Import = Import::new("cuLaunchKernel");
pub static IMPORTS: &[&Import] = &[&LOAD, &FIND, &REGISTER, &DEVICE_POINTER, &ATTRIBUTE, &LAUNCH];

/// By context. `None` while it is being loaded, and if that has failed.
static LOADED: Locked<FxHashMap<u64, Option<Loaded>>> = Locked::new();

#[derive(Clone, Copy)]
struct Loaded {
    kernel: usize,
    slots: &'static [Slot; SLOTS],
    /// Where the GPU finds the slots.
    on_device: usize,
}

/// For one launch. All zeroes is a free one.
#[repr(C, align(16))]
struct Slot {
    pieces: [[AtomicU64; 2]; PIECES],
    /// Before and after. The kernel writes the last word of each result, its time, last.
    results: [[[AtomicU64; 3]; PIECES]; 2],
    is_taken: AtomicBool,
}

/// Checksums that are queued.
pub struct Pending {
    loaded: Loaded,
    slot: &'static Slot,
    count: usize,
    /// How many of the two kernels are queued.
    queued: usize,
}

/// Loading may wait for the GPU, so it is best done in a call that may too, such as an allocation.
#[inline]
pub fn prepare() {
    if options::verifies() && Thread::current().mpi_call.get().is_none() {
        loaded_in(contexts::current());
    }
}

#[cold]
fn loaded_in(context: u64) -> Option<Loaded> {
    let claim = |all: &mut FxHashMap<_, _>| {
        all.get(&context).copied().or_else(|| all.insert(context, None))
    };
    LOADED.with(|all, _| (context != 0).then(|| claim(all)))??.unwrap_or_else(|| {
        // On the program's stack, since the driver's compiler may need more than a side stack has.
        let loaded = beside_captures(load);
        LOADED.with(|all, _| all.insert(context, loaded));
        loaded
    })
}

fn load() -> Option<Loaded> {
    const DEVICE_MAP: usize = 2;
    let (mut module, mut kernel, mut on_device, bytes) =
        (0usize, 0usize, 0usize, size_of::<[Slot; SLOTS]>());
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    let start = sys::map(PRIVATE_ADDRESSES + (3 << 31), bytes, access, flags, -1).ok()?;
    // SAFETY: each call gets pointers to its answers, and texts that end in a NUL. The mapping is
    // zeroed, holds only atomics, and is never removed.
    unsafe {
        let is_ready = LOAD.succeeds([address_of_mut(&mut module), address_of(PTX)])
            && FIND.succeeds([
                address_of_mut(&mut kernel),
                module,
                address_of(c"pinwatch_checksum"),
            ])
            && REGISTER.succeeds([start, bytes, DEVICE_MAP])
            && DEVICE_POINTER.succeeds([address_of_mut(&mut on_device), start, 0]);
        is_ready.then(|| Loaded { kernel, slots: &*(start as *const _), on_device })
    }
}

/// The kernel ends with it.
pub fn context_ended(context: u64) {
    LOADED.with(|all, _| all.remove(&context));
}

/// A kernel may be given a pointer that it never follows, such as one to another GPU's memory.
fn is_reachable(address: u64) -> bool {
    const ACCESS_FLAGS: usize = 16;
    let mut flags = 0u64;
    // SAFETY: the function takes a pointer to the answer, an attribute and any address.
    unsafe {
        ATTRIBUTE.succeeds([address_of_mut(&mut flags), ACCESS_FLAGS, address as usize])
            && flags != 0
    }
}

impl Pending {
    #[cold]
    pub fn before(plan: &Plan, queue: Queue) -> Option<Self> {
        let context = contexts::current();
        let is_safe = |&(address, owner): &(u64, u64)| owner == context || is_reachable(address);
        let loaded = loaded_in(context).filter(|_| plan.blocks.iter().all(is_safe));
        let pending = loaded.and_then(|loaded| {
            let slot = loaded.slots.iter().find(|it| !it.is_taken.swap(true, Acquire))?;
            for (at, (piece, place)) in plan.pieces.iter().zip(&slot.pieces).enumerate() {
                place[0].store(piece.start, Relaxed);
                place[1].store(piece.end, Relaxed);
                slot.results.iter().for_each(|results| results[at][2].store(0, Relaxed));
            }
            Self { loaded, slot, count: plan.pieces.len().min(PIECES), queued: 0 }.queue_next(queue)
        });
        pending.is_none().then(|| session::record(|tracker| tracker.report(&UNCHECKED)));
        pending
    }

    pub fn queue_next(mut self, queue: Queue) -> Option<Self> {
        let Loaded { kernel, slots, on_device } = self.loaded;
        let for_gpu = |address: usize| address - address_of(slots) + on_device;
        let [pieces, results] =
            [address_of(&self.slot.pieces), address_of(&self.slot.results[self.queued])];
        let values = [for_gpu(pieces), for_gpu(results), self.queued];
        let pointers = values.each_ref().map(address_of);
        let arguments =
            [kernel, self.count, 1, 1, THREADS, 1, 1, 0, queue.handle, address_of(&pointers), 0];
        // SAFETY: the kernel takes these three words. It reads only blocks that the program's own
        // kernel is given, and writes only the slot.
        sys::preserving_errno(|| unsafe { LAUNCH.succeeds(arguments) }).then_some(())?;
        self.queued += 1;
        Some(self)
    }

    fn has_all(&self, results: &[[AtomicU64; 3]]) -> bool {
        results[..self.count].iter().all(|[.., time]| time.load(Acquire) != 0)
    }
}

impl Checksums for Pending {
    fn has_begun(&self) -> bool {
        self.slot.results[0][..self.count].iter().any(|[.., time]| time.load(Acquire) != 0)
    }

    fn results(&self) -> Option<Vec<[Checksum; 2]>> {
        let read = |words: &[AtomicU64; 3]| {
            let [sum, first_word, time] = words.each_ref().map(|word| word.load(Relaxed));
            Checksum { sum, first_word, time }
        };
        let [before, after] = &self.slot.results;
        self.has_all(after).then(|| {
            before.iter().zip(after).take(self.count).map(|(a, b)| [read(a), read(b)]).collect()
        })
    }
}

impl Drop for Pending {
    /// A slot that the GPU may yet write stays taken.
    fn drop(&mut self) {
        let is_idle = self.slot.results[..self.queued].iter().all(|results| self.has_all(results));
        self.slot.is_taken.store(!is_idle, Release);
    }
}
