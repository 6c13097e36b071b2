//! The calls that make and end pinned host memory.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pinwatch_trace::{MemoryKind, Pinner, Span};

use super::{contexts, driver_hooks, lifetime_call};
use crate::hook::{Call, Import};
use crate::recorder::{NewBlock, NewHolder};
use crate::{session, sys};

const ERROR_ALREADY_REGISTERED: i32 = 712;

static HANDLE_PROPERTIES: Import = Import::new("cuMemGetAllocationPropertiesFromHandle");
pub static IMPORTS: &[&Import] = &[&HANDLE_PROPERTIES];

/// The pools whose memory lies on the host.
static HOST_POOLS: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];

driver_hooks! {
    "cuMemHostAlloc" [""] => |call| allocate(call, MemoryKind::Pinned, contexts::current),
    "cuMemAllocHost" ["_v2"] => |call| allocate(call, MemoryKind::Pinned, contexts::current),
    "cuMemAllocManaged" [""] => |call| allocate(call, MemoryKind::Managed, contexts::current),
    "cuMemFreeHost" [""] => free,
    "cuMemFree" ["_v2"] => free,
    "cuMemFreeAsync" ["", "_ptsz"] => free,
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
}

/// `CU_MEM_LOCATION_TYPE_HOST`, `_HOST_NUMA` and `_HOST_NUMA_CURRENT`.
fn is_host(location: u32) -> bool {
    (2..=4).contains(&location)
}

fn allocate(call: &Call, kind: MemoryKind, context: fn() -> u64) -> usize {
    lifetime_call(call, |finished| {
        let context = context();
        finished.record_success(|recorder| {
            // SAFETY: the call has just written the address there.
            let span = Span::new(unsafe { call.pointee(0) }.unwrap_or(0), call.word(1));
            recorder.allocated(finished.site, NewBlock { kind, span, context, shared: true });
        });
    })
}

fn free(call: &mut Call) -> usize {
    let is_drivers = |kind| matches!(kind, MemoryKind::Pinned | MemoryKind::Managed);
    let block = session::record(|recorder| recorder.block_at(call.word(0), is_drivers)).flatten();
    let Some((span, kind)) = block else { return call.forward() };
    lifetime_call(call, |finished| {
        finished.record_success(|recorder| {
            recorder.freed_by_driver(finished.site, kind, span, finished.cutoff)
        });
    })
}

fn register(call: &mut Call) -> usize {
    let (handle, span) = (call.arguments[0], Span::new(call.word(0), call.word(1)));
    lifetime_call(call, |finished| {
        if finished.error == ERROR_ALREADY_REGISTERED {
            session::record(|recorder| recorder.refused(finished.site, span, finished.error));
        }
        let (pinner, domain) = (Pinner::GpuDriver, contexts::current());
        let holder = NewHolder {
            handle,
            span,
            pinner,
            on_demand: false,
            domain,
            local_key: 0,
            remote_key: 0,
        };
        finished.record_success(|recorder| recorder.registered(finished.site, holder));
    })
}

fn unregister(call: &mut Call) -> usize {
    lifetime_call(call, |finished| {
        finished.record_success(|recorder| {
            recorder.deregistered(Pinner::GpuDriver, call.arguments[0], finished.cutoff, |_| {
                finished.site
            });
        });
    })
}

fn map(call: &mut Call) -> usize {
    lifetime_call(call, |finished| {
        // Larger than `CUmemAllocationProp`, whose third field is the location's type.
        let mut properties = [0u32; 32];
        let arguments = [sys::address_of_mut(&mut properties), call.arguments[3]];
        if finished.error == 0
        // SAFETY: the function takes that structure, and the handle that was just mapped.
            && unsafe { HANDLE_PROPERTIES.succeeds(arguments) }
            && is_host(properties[2])
        {
            let span = Span::new(call.word(0), call.word(1));
            let block = NewBlock { kind: MemoryKind::Pinned, span, context: 0, shared: true };
            finished.record_success(|recorder| recorder.allocated(finished.site, block));
        }
    })
}

fn unmap(call: &mut Call) -> usize {
    let blocks = session::record(|recorder| {
        recorder.pinned_blocks_in(Span::new(call.word(0), call.word(1)))
    });
    let Some(blocks) = blocks.filter(|blocks| !blocks.is_empty()) else { return call.forward() };
    lifetime_call(call, |finished| {
        finished.record_success(|recorder| {
            for span in blocks {
                recorder.freed_by_driver(finished.site, MemoryKind::Pinned, span, finished.cutoff);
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
        session::record(|recorder| recorder.log.count_lost());
    }
    result
}

fn allocate_from_pool(call: &mut Call) -> usize {
    // A pool outlives the context.
    if host_pool(call.word(2)).is_some() {
        allocate(call, MemoryKind::Pinned, || 0)
    } else {
        call.forward()
    }
}

fn trim_pool(call: &mut Call) -> usize {
    lifetime_call(call, |finished| {
        finished.record_success(|recorder| {
            recorder.sweep_driver_blocks(finished.site, finished.cutoff)
        });
    })
}

fn destroy_pool(call: &mut Call) -> usize {
    host_pool(call.word(0)).inspect(|pool| pool.store(0, Relaxed));
    trim_pool(call)
}
