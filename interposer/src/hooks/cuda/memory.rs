//! The calls that make and end pinned, managed and device memory.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pinwatch_trace::{Affects, MemoryKind, Pinner, Registration, Span};
use pinwatch_tracker::{Gap, NewBlock, Registered, StreamEvent};

use super::{contexts, driver_hooks, guard, lifetime_call, lifetime_call_by, made, note, stream};
use crate::dispatch::{Call, Import};
use crate::host::HINTS;
use crate::os::{options, sys};
use crate::session;

const ERROR_INVALID_VALUE: i32 = 1;
const ERROR_ALREADY_REGISTERED: i32 = 712;

static HANDLE_PROPERTIES: Import = Import::new("cuMemGetAllocationPropertiesFromHandle");
pub static IMPORTS: &[&Import] = &[&HANDLE_PROPERTIES];

/// The pools whose memory lies on the host.
static HOST_POOLS: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];
static TOO_MANY_POOLS: Gap = Gap {
    name: "host-pools",
    affects: Affects::Verdicts,
    text: "there were too many memory pools on the host, so blocks of later ones were taken for device memory",
};

driver_hooks! {
    "cuMemHostAlloc" [""] => |call| allocate(call, MemoryKind::Pinned, contexts::current),
    "cuMemAllocHost" ["_v2"] => |call| allocate(call, MemoryKind::Pinned, contexts::current),
    "cuMemAllocManaged" [""] => |call| allocate(call, MemoryKind::Managed, contexts::current),
    "cuMemAlloc" ["_v2"] => |call| allocate(call, MemoryKind::Device, contexts::current),
    "cuMemAllocPitch" ["_v2"] => allocate_pitched,
    "cuMemAllocAsync" ["", "_ptsz"] => |call| allocate_in_stream(call, MemoryKind::Device, 2),
    "cuMemFreeHost" [""] => wait_and_free,
    "cuMemFree" ["_v2"] => wait_and_free,
    "cuMemFreeAsync" ["", "_ptsz"] => free_in_stream,
    "cuMemHostRegister" ["", "_v2"] => register,
    "cuMemHostUnregister" [""] => unregister,
    "cuMemMap" [""] => map,
    "cuMemUnmap" [""] => unmap,
    "cuMemPoolCreate" [""] => |call| find_pool(call, 2),
    "cuMemGetDefaultMemPool" [""] => |call| find_pool(call, 0),
    "cuMemGetMemPool" [""] => |call| find_pool(call, 0),
    "cuMemAllocFromPoolAsync" ["", "_ptsz"] => allocate_from_pool,
    "cuMemPoolTrimTo" [""] => trim_pool,
    "cuMemPoolDestroy" [""] => destroy_pool,
    // So that the guard has made its repairs before the driver answers.
    "cuMemHostGetDevicePointer" ["_v2"] => |call| call.forward(),
    "cuMemHostGetFlags" [""] => |call| call.forward(),
    "cuPointerGetAttribute" [""] => |call| ask_kind(call, 2),
    "cuPointerGetAttributes" [""] => |call| ask_kind(call, 3),
}

/// `CU_MEM_LOCATION_TYPE_HOST`, `_HOST_NUMA` and `_HOST_NUMA_CURRENT`.
fn is_host(location: u32) -> bool {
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
    })
}

fn allocate_pitched(call: &mut Call) -> usize {
    // SAFETY: the call has just written the pitch there.
    let size = || unsafe { call.pointee::<u64>(1) }.unwrap_or(0).saturating_mul(call.word(3));
    allocate_sized(call, MemoryKind::Device, contexts::current, size)
}

fn is_capturing(call: &Call, argument: usize) -> bool {
    session::record(|tracker| tracker.is_capturing(stream(call, call.word(argument)))) == Some(true)
}

/// A pool outlives the context. A graph's own blocks come and go unseen.
fn allocate_in_stream(call: &Call, kind: MemoryKind, stream: usize) -> usize {
    if !is_capturing(call, stream) {
        return allocate(call, kind, || 0);
    }
    super::on_success(call, |it, _| it.gpu_addresses_reused(Span::new(made(call), call.word(1))))
}

fn free_in_stream(call: &mut Call) -> usize {
    if is_capturing(call, 1) { call.forward() } else { free(call) }
}

fn wait_and_free(call: &mut Call) -> usize {
    if call.word(0) != 0 {
        note(call, StreamEvent::Drained);
    }
    free(call)
}

fn free(call: &Call) -> usize {
    let address = call.word(0);
    if address == 0 {
        return call.forward();
    }
    let block = session::record(|it| it.block_at(address, MemoryKind::is_gpu_drivers)).flatten();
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
        let (handle, flags) = (span.start, call.int(2) as u32);
        let registered = Registered { event, handle, adapter: 0, flags, is_librarys: false };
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
            tracker.stream(seen, StreamEvent::Drained);
            tracker.deregistered(seen, Pinner::GpuDriver, call.word(0), finished.cutoff);
        });
    })
}

fn map(call: &mut Call) -> usize {
    lifetime_call(call, |finished| {
        // Larger than `CUmemAllocationProp`, whose third field is the location's type.
        let mut properties = [0u32; 32];
        let arguments = [sys::address_of_mut(&mut properties), call.arguments[3]];
        let is_on_host = finished.error == 0
        // SAFETY: the function takes that structure, and the handle that was just mapped.
            && unsafe { HANDLE_PROPERTIES.succeeds(arguments) }
            && is_host(properties[2]);
        let kind = if is_on_host { MemoryKind::Pinned } else { MemoryKind::Device };
        let span = Span::new(call.word(0), call.word(1));
        let block = NewBlock { is_part: true, ..NewBlock::of_driver(kind, span, 0) };
        finished.record_success(|tracker, seen| tracker.allocated(seen, block));
    })
}

fn unmap(call: &mut Call) -> usize {
    let blocks = session::observe(call.name(), |tracker, seen| {
        tracker.stream(seen, StreamEvent::UnknownWait);
        let over = tracker.blocks_over(Span::new(call.word(0), call.word(1)));
        let mut blocks: Vec<_> = over.filter(|block| block.kind.is_gpu_drivers()).collect();
        blocks.sort_unstable_by_key(|block| block.span);
        blocks
    });
    let Some(blocks) = blocks.filter(|blocks| !blocks.is_empty()) else { return call.forward() };
    lifetime_call(call, |finished| {
        finished.record_success(|tracker, seen| {
            for NewBlock { span, kind, .. } in blocks {
                tracker.freed(seen, kind, span, finished.cutoff);
            }
        });
    })
}

fn host_pool(handle: u64) -> Option<&'static AtomicU64> {
    HOST_POOLS.iter().find(|pool| handle != 0 && pool.load(Relaxed) == handle)
}

/// The second argument points to a structure whose `location`-th field is the location's type.
fn find_pool(call: &Call, location: usize) -> usize {
    let result = call.forward();
    if result as i32 != 0 {
        return result;
    }
    // SAFETY: the call has just written the pool, and read that structure.
    let (pool, location) =
        unsafe { (call.pointee(0).unwrap_or(0), *(call.arguments[1] as *const u32).add(location)) };
    if is_host(location)
        && host_pool(pool).is_none()
        && !HOST_POOLS.iter().any(|place| place.compare_exchange(0, pool, Relaxed, Relaxed).is_ok())
    {
        session::record(|tracker| tracker.report(&TOO_MANY_POOLS));
    }
    result
}

fn allocate_from_pool(call: &mut Call) -> usize {
    let kind = host_pool(call.word(2)).map_or(MemoryKind::Device, |_| MemoryKind::Pinned);
    allocate_in_stream(call, kind, 3)
}

fn trim_pool(call: &mut Call) -> usize {
    lifetime_call(call, |finished| {
        finished.record_success(|tracker, seen| tracker.pool_trimmed(seen, finished.cutoff));
    })
}

fn destroy_pool(call: &mut Call) -> usize {
    host_pool(call.word(0)).inspect(|pool| pool.store(0, Relaxed));
    trim_pool(call)
}
