//! The calls that make and end memory regions.

use std::ffi::CStr;

use pinwatch_trace::{Affects, Denial, Pinner, Registration, Span};
use pinwatch_tracker::Gap;

use super::{Context, NO_SUCH_CALL, posts};
use crate::dispatch::{Binding, Call, exported};
use crate::hooks::network::{self, Made};
use crate::os::sys;
use crate::os::thread::{Scoped, Thread};
use crate::session;

/// Remote writes, reads and atomics.
const ACCESS_REMOTE: i32 = 2 | 4 | 8;
const ACCESS_ON_DEMAND: i32 = 64;
const REREG_CHANGE_TRANSLATION: i32 = 1;

static RENUMBERED: Gap = Gap {
    name: "other-registrations",
    affects: Affects::Detail,
    text: "memory was registered under other addresses than the process has for it, so such a \
           registration could go stale unseen",
};

pub static BINDINGS: &[&Binding] = &[
    exported!("ibv_reg_mr", "ibv_reg_mr", 0, |call| register(call, Request::plain(call, 1, 3))),
    exported!("ibv_reg_mr_iova", "ibv_reg_mr", 0, |call| register(
        call,
        Request::plain(call, 3, 4)
    )),
    exported!("ibv_reg_mr_iova2", "ibv_reg_mr", 0, |call| register(
        call,
        Request::plain(call, 3, 4)
    )),
    exported!("ibv_reg_dmabuf_mr", "ibv_reg_dmabuf_mr", 0, register_dma_buf),
    exported!("mlx5dv_reg_dmabuf_mr", "mlx5dv_reg_dmabuf_mr", 0, register_dma_buf),
    exported!("ibv_reg_mr_ex", "ibv_reg_mr_ex", 0, register_extended),
    exported!("ibv_reg_buf_mr", "ibv_reg_buf_mr", 0, register_buffer),
    exported!("ibv_rereg_mr", "ibv_rereg_mr", NO_SUCH_CALL, register_again),
    exported!("ibv_dereg_mr", "ibv_dereg_mr", NO_SUCH_CALL, |call| network::deregister(call)),
];

/// `struct ibv_mr`.
#[repr(C)]
struct Region {
    context: *const Context,
    domain: u64,
    address: u64,
    length: u64,
    handle: u32,
    local_key: u32,
    remote_key: u32,
}

/// `struct ibv_mr_init_attr`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Attributes {
    length: u64,
    access: i32,
    present: u64,
    adapters_address: u64,
    address: u64,
}

#[derive(Clone, Copy)]
struct Request {
    /// `None` for a dma-buf, which is named by a descriptor.
    address: Option<u64>,
    /// What work requests call its first byte.
    adapters_address: u64,
    length: u64,
    access: i32,
}

impl Request {
    fn plain(call: &Call, adapters_address: usize, access: usize) -> Self {
        Self {
            address: Some(call.word(1)),
            adapters_address: call.word(adapters_address),
            length: call.word(2),
            access: call.int(access),
        }
    }

    fn span(self) -> Span {
        Span::new(self.address.unwrap_or(self.adapters_address), self.length)
    }
}

fn register_dma_buf(call: &mut Call) -> usize {
    register(call, Request { address: None, ..Request::plain(call, 3, 5) })
}

fn register_buffer(call: &mut Call) -> usize {
    let (address, length, access) = (call.word(2), call.word(3), call.int(4));
    register(call, Request { address: Some(address), adapters_address: address, length, access })
}

fn register_extended(call: &mut Call) -> usize {
    const HAS_ADAPTERS_ADDRESS: u64 = 1;
    const HAS_ADDRESS: u64 = 2;
    // SAFETY: the second argument points to the attributes.
    let Some(given) = (unsafe { call.pointee::<Attributes>(1) }) else { return call.forward() };
    let field = |bit: u64, value: u64| (given.present & bit != 0).then_some(value);
    let address = field(HAS_ADDRESS, given.address);
    let adapters_address =
        field(HAS_ADAPTERS_ADDRESS, given.adapters_address).or(address).unwrap_or(0);
    register(
        call,
        Request { address, adapters_address, length: given.length, access: given.access },
    )
}

fn register(call: &Call, request: Request) -> usize {
    let registering = &Thread::current().registering;
    if registering.get() || !network::begin() {
        return call.forward();
    }
    let _registering = Scoped::set(registering, true);
    let region = call.forward();
    if region == 0 {
        let error = std::io::Error::last_os_error().raw_os_error().unwrap_or(0);
        note_failure(call, request.span(), error);
    }
    // SAFETY: the call returns a `struct ibv_mr` or null.
    unsafe { note_registered(call, region, request) };
    region
}

fn note_failure(call: &Call, span: Span, error: i32) {
    let limit = sys::limit(libc::RLIMIT_MEMLOCK);
    if matches!(error, libc::ENOMEM | libc::EPERM | libc::EAGAIN) && limit != u64::MAX {
        session::observe(call.name(), |tracker, seen| {
            let denial = Denial { error, limit, pinned: pinned_bytes().unwrap_or(0) };
            tracker.registration_failed(seen, span, denial);
        });
    }
}

/// What the kernel has charged to the limit, which includes the adapter's own queues.
fn pinned_bytes() -> Option<u64> {
    let status = sys::read_text(c"/proc/self/status")?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmPin:"))?;
    Some(kibibytes.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
}

fn register_again(call: &mut Call) -> usize {
    let result = call.forward();
    if result as i32 == 0 && call.int(1) & REREG_CHANGE_TRANSLATION != 0 {
        let (address, length, access) = (call.word(3), call.word(4), call.int(5));
        let request = Request { address: Some(address), adapters_address: address, length, access };
        // SAFETY: the first argument is the `struct ibv_mr`, which the call has just updated.
        unsafe { note_registered(call, call.arguments[0], request) };
    }
    result
}

/// # Safety
/// `handle` must be null or point to a live `struct ibv_mr`.
unsafe fn note_registered(call: &Call, handle: usize, request: Request) {
    // SAFETY: passed on to the caller.
    let Some(region) = (unsafe { (handle as *const Region).as_ref() }) else { return };
    // SAFETY: a region's context, and that context's device, outlive the region.
    let (context, name) =
        unsafe { (&*region.context, CStr::from_ptr((*(*region.context).device).name.as_ptr())) };
    let (&Region { domain, local_key, remote_key, .. }, span) = (region, request.span());
    let event = Registration {
        pinner: Pinner::Network,
        on_demand: request.access & ACCESS_ON_DEMAND != 0,
        mpi_call: 0,
        domain,
        local_key,
        remote_key,
    };
    let recorded = session::observe(call.name(), |tracker, seen| {
        // The libraries that register a dma-buf give the adapter the address that it is mapped at.
        let is_placed = request.address.is_some()
            || tracker.blocks_over(Span::new(span.start, 1)).next().is_some()
            || sys::is_readable(span.start);
        if !is_placed || span.start != request.adapters_address {
            tracker.report(&RENUMBERED);
        }
        if is_placed {
            let made = Made {
                event,
                span,
                handle: handle as u64,
                adapter: (context.device as u64, &name.to_string_lossy()),
                is_remote: request.access & ACCESS_REMOTE != 0,
            };
            network::registered(tracker, seen, made);
        }
    });
    if recorded.is_some() {
        posts::wrap_table_of(context);
    }
}
