//! The calls that make and end pinned, managed and device memory.

use pinwatch_trace::{MemoryKind, Pinner, Registration, Span};
use pinwatch_tracker::{NewBlock, Owner, Registered, Stream, StreamEvent};
use rustc_hash::FxHashMap;

use super::{
    Queue, accesses, checksums, contexts, driver_hooks, guard, lifetime_call, lifetime_call_by,
    made, markers, note, on_success, stream,
};
use crate::dispatch::Call;
use crate::host::HINTS;
use crate::os::options;
use crate::session::{self, Locked};

const ERROR_INVALID_VALUE: i32 = 1;
const ERROR_ALREADY_REGISTERED: i32 = 712;

/// The kind of each pool's memory, where that is not device memory.
static POOLS: Locked<FxHashMap<u64, MemoryKind>> = Locked::new();

driver_hooks! {
    "cuMemHostAlloc" [""] => |call| allocate(call, MemoryKind::Pinned, contexts::current),
    "cuMemAllocHost" ["_v2"] => |call| allocate(call, MemoryKind::Pinned, contexts::current),
    "cuMemAllocManaged" [""] => |call| allocate(call, MemoryKind::Managed, contexts::current),
    "cuMemAlloc" ["_v2"] => |call| allocate(call, MemoryKind::Device, contexts::current),
    "cuMemAllocPitch" ["_v2"] => allocate_pitched,
    "cuMemAllocAsync" ["", "_ptsz"] => |call| allocate_in_stream(call, MemoryKind::Device, 2),
    "cuMemFreeHost" [""] => free_now,
    "cuMemFree" ["_v2"] => free_now,
    "cuMemFreeAsync" ["", "_ptsz"] => free_in_stream,
    "cuMemHostRegister" ["", "_v2"] => register,
    "cuMemHostUnregister" [""] => unregister,
    "cuMemPoolCreate" [""] => create_pool,
    "cuMemGetDefaultMemPool" [""] => find_pool,
    "cuMemGetMemPool" [""] => find_pool,
    "cuMemAllocFromPoolAsync" ["", "_ptsz"] => allocate_from_pool,
    "cuMemPoolTrimTo" [""] => trim_pool,
    "cuMemPoolDestroy" [""] => destroy_pool,
    "cuPointerSetAttribute" [""] => set_attribute,
    // So that the guard has made its repairs before the driver answers.
    "cuMemHostGetDevicePointer" ["_v2"] => |call| call.forward(),
    "cuMemHostGetFlags" [""] => |call| call.forward(),
    "cuPointerGetAttribute" [""] => |call| ask_kind(call, 2),
    "cuPointerGetAttributes" [""] => |call| ask_kind(call, 3),
}

/// `CU_MEM_LOCATION_TYPE_HOST`, `_HOST_NUMA` and `_HOST_NUMA_CURRENT`.
pub fn is_host(location: u32) -> bool {
    (2..=4).contains(&location)
}

fn allocate(call: &Call, kind: MemoryKind, context: fn() -> u64) -> usize {
    allocate_sized(call, kind, context, || call.word(1))
}

fn allocate_sized(
    call: &Call,
    kind: MemoryKind,
    context: fn() -> u64,
    size: impl FnOnce() -> u64,
) -> usize {
    lifetime_call(call, |finished| {
        let context = context();
        finished.record_success(|tracker, seen| {
            tracker
                .allocated(seen, NewBlock::of_driver(kind, Span::new(made(call), size()), context))
        });
        checksums::prepare();
    })
}

fn allocate_pitched(call: &mut Call) -> usize {
    // SAFETY: the call has just written the pitch there.
    let size = || unsafe { call.pointee::<u64>(1) }.unwrap_or(0).saturating_mul(call.word(3));
    allocate_sized(call, MemoryKind::Device, contexts::current, size)
}

fn is_capturing(stream: Stream) -> bool {
    session::record(|tracker| tracker.is_capturing(stream)) == Some(true)
}

/// A pool outlives the context. A graph's own blocks come and go unseen.
fn allocate_in_stream(call: &Call, kind: MemoryKind, argument: usize) -> usize {
    let stream = stream(call, argument);
    if is_capturing(stream) {
        return on_success(call, |it, _| {
            it.gpu_addresses_reused(Span::new(made(call), call.word(1)))
        });
    }
    note(call, StreamEvent::Advanced { stream });
    allocate(call, kind, || 0)
}

fn block_of(call: &Call) -> Option<NewBlock> {
    session::record(|it| it.block_at(call.word(0), MemoryKind::is_gpu_drivers))?
}

fn free_in_stream(call: &mut Call) -> usize {
    match stream(call, 1) {
        stream if is_capturing(stream) => call.forward(),
        stream => free_after(call, stream, block_of(call)),
    }
}

/// The driver waits for all work first, unless the block is a pool's.
fn free_now(call: &mut Call) -> usize {
    let block = block_of(call);
    if block.is_some_and(|block| block.is_pooled()) {
        return free_after(call, Queue::of(call, 0).stream, block);
    }
    if call.word(0) != 0 {
        accesses::before_drain();
        note(call, StreamEvent::Drained { context: 0 });
    }
    free(call, block)
}

fn free_after(call: &Call, stream: Stream, block: Option<NewBlock>) -> usize {
    match block {
        Some(block) if block.is_pooled() => {
            markers::ask(Some(stream), |_| [block.span]);
            session::observe(call.name(), |it, seen| {
                it.freeing_in_stream(seen, stream, block.span)
            });
        }
        // It is not promised what the driver waits for with any other block.
        Some(_) => note(call, StreamEvent::UnknownWait),
        None => {}
    }
    free(call, block)
}

fn free(call: &Call, block: Option<NewBlock>) -> usize {
    let address = call.word(0);
    if address == 0 {
        return call.forward();
    }
    let pinned = block.filter(|block| block.kind == MemoryKind::Pinned);
    let is_kept =
        || options::guards() && call.name() == "cuMemFreeHost" && guard::keeps(call, pinned);
    lifetime_call_by(
        call,
        || if is_kept() { 0 } else { call.forward() },
        |finished| {
            if finished.error == ERROR_INVALID_VALUE {
                session::observe(call.name(), |it, seen| {
                    it.release_rejected(seen, address, finished.error)
                });
            } else if let Some(NewBlock { span, kind, .. }) = block {
                finished.record_success(|tracker, seen| {
                    tracker.freed(seen, kind, span, finished.cutoff)
                });
            }
        },
    )
}

fn ask_kind(call: &Call, address: usize) -> usize {
    if HINTS.has_changed_kind(call.word(address)) {
        session::record(|tracker| tracker.kind_asked());
    }
    call.forward()
}

fn set_attribute(call: &mut Call) -> usize {
    const SYNC_MEMOPS: i32 = 6;
    on_success(call, |tracker, _| {
        if call.int(1) == SYNC_MEMOPS {
            // SAFETY: the value of that attribute is a boolean, and the call has just read it.
            tracker.set_block_wait(
                call.word(2),
                contexts::wait_of(unsafe { call.pointee::<u8>(0) } != Some(0)),
            );
        }
    })
}

fn register(call: &mut Call) -> usize {
    let span = Span::new(call.word(0), call.word(1));
    if options::guards() {
        guard::before_use(call, [span].into_iter());
    }
    lifetime_call(call, |finished| {
        if finished.error == ERROR_ALREADY_REGISTERED {
            session::observe(call.name(), |tracker, seen| {
                tracker.registration_refused(seen, span, finished.error)
            });
        }
        let (pinner, domain) = (Pinner::GpuDriver, contexts::current());
        let event = Registration {
            pinner,
            on_demand: false,
            mpi_call: 0,
            domain,
            local_key: 0,
            remote_key: 0,
        };
        let flags = call.int(2) as u32;
        let registered = Registered { flags, ..Registered::new(event, span.start, Owner::Program) };
        finished.record_success(|tracker, seen| tracker.registered(seen, span, registered));
    })
}

fn unregister(call: &mut Call) -> usize {
    let was_done = || session::record(|it| it.take_unregistered(call.word(0))) == Some(true);
    let forward = || match call.forward() {
        error if error as i32 != 0 && options::guards() && was_done() => 0,
        result => result,
    };
    lifetime_call_by(call, forward, |finished| {
        finished.record_success(|tracker, seen| {
            tracker.stream(seen, StreamEvent::Drained { context: 0 });
            tracker.deregistered(seen, Pinner::GpuDriver, call.word(0), finished.cutoff);
        });
    })
}

fn create_pool(call: &mut Call) -> usize {
    note_pool(call, || {
        // SAFETY: these are the first fields of `CUmemPoolProps`.
        unsafe { call.pointee(1) }.map(|[kind, _, location]: [u32; 3]| (kind, location))
    })
}

fn find_pool(call: &mut Call) -> usize {
    // SAFETY: this is the first field of `CUmemLocation`.
    note_pool(call, || unsafe { call.pointee(1) }.map(|location| (call.int(2) as u32, location)))
}

/// `describe` gives the pool's type of allocation, and that of its location.
fn note_pool(call: &Call, describe: impl FnOnce() -> Option<(u32, u32)>) -> usize {
    const MANAGED: u32 = 2;
    let result = call.forward();
    let kind = match (result as i32 == 0 && session::begin()).then(describe).flatten() {
        Some((MANAGED, _)) => MemoryKind::Managed,
        Some((_, location)) if is_host(location) => MemoryKind::Pinned,
        _ => return result,
    };
    POOLS.with(|pools, _| pools.insert(made(call), kind));
    result
}

fn allocate_from_pool(call: &mut Call) -> usize {
    let kind = POOLS.with(|pools, _| pools.get(&call.word(2)).copied()).flatten();
    allocate_in_stream(call, kind.unwrap_or(MemoryKind::Device), 3)
}

fn trim_pool(call: &mut Call) -> usize {
    lifetime_call(call, |finished| {
        finished.record_success(|tracker, seen| tracker.pool_trimmed(seen, finished.cutoff));
    })
}

fn destroy_pool(call: &mut Call) -> usize {
    POOLS.with(|pools, _| pools.remove(&call.word(0)));
    trim_pool(call)
}
