//! libibverbs: registrations, and the work requests that use their keys.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use once_cell::race::OnceBool;
use pinwatch_trace::{Affects, Denial, Pinner, Registration, Span, WorkRequest, facts};
use pinwatch_tracker::{Gap, Posted, Registered};

use crate::dispatch::{Binding, Call, Hook, exported};
use crate::host::HINTS;
use crate::os::sys;
use crate::os::thread::{Scoped, Thread};
use crate::session::{self, cutoff};

const ACCESS_ON_DEMAND: i32 = 64;
const REREG_CHANGE_TRANSLATION: i32 = 1;
const SEND_INLINE: u32 = 8;
/// Write, write with immediate data, and read.
const REMOTE_OPCODES: [u32; 3] = [0, 1, 4];
const NO_SUCH_CALL: usize = libc::ENOSYS as usize;

pub static BINDINGS: &[&Binding] = &[
    exported!("ibv_reg_mr", "ibv_reg_mr", 0, |call| register(call, call.int(3))),
    exported!("ibv_reg_mr_iova", "ibv_reg_mr", 0, |call| register(call, call.int(4))),
    exported!("ibv_reg_mr_iova2", "ibv_reg_mr", 0, |call| register(call, call.int(4))),
    exported!("ibv_rereg_mr", "ibv_rereg_mr", NO_SUCH_CALL, register_again),
    exported!("ibv_dereg_mr", "ibv_dereg_mr", NO_SUCH_CALL, deregister),
    exported!("ibv_reg_dmabuf_mr", "ibv_reg_dmabuf_mr", 0, register_unseen),
    exported!("ibv_reg_mr_ex", "ibv_reg_mr_ex", 0, register_unseen),
];

static POST_SEND: Hook =
    Hook { symbol: "post_send", name: "ibv_post_send", run: post_send, if_missing: NO_SUCH_CALL };

// The leading fields of libibverbs' public structures, whose layout is part of its ABI.

#[repr(C)]
struct Device {
    operations: [usize; 2],
    types: [i32; 2],
    name: [c_char; 64],
}

#[repr(C)]
struct Context {
    device: *const Device,
    earlier_operations: [usize; 25],
    post_send: AtomicUsize,
}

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

#[repr(C)]
struct Segment {
    address: u64,
    length: u32,
    local_key: u32,
}

#[repr(C)]
struct SendRequest {
    id: u64,
    next: *const SendRequest,
    segments: *const Segment,
    segment_count: i32,
    opcode: u32,
    flags: u32,
    immediate: u32,
    remote_address: u64,
    remote_key: u32,
}

fn register(call: &Call, access: i32) -> usize {
    let registering = &Thread::current().registering;
    if registering.get() || !session::is_active() {
        return call.forward();
    }
    let _registering = Scoped::set(registering, true);
    let region = call.forward();
    if region == 0 {
        let error = std::io::Error::last_os_error().raw_os_error().unwrap_or(0);
        note_failure(call, error);
    }
    // SAFETY: the call returns a `struct ibv_mr` or null.
    unsafe { note_registered(call, region, access) };
    region
}

fn register_unseen(call: &mut Call) -> usize {
    static UNFOLLOWED: Gap = Gap {
        name: "other-registrations",
        affects: Affects::Detail,
        text: "memory was registered by ibv_reg_dmabuf_mr or ibv_reg_mr_ex. Such a registration is \
               not followed, so it could go stale unseen",
    };
    let region = call.forward();
    if region != 0 && !Thread::current().registering.get() {
        session::record(|tracker| tracker.report(&UNFOLLOWED));
    }
    region
}

fn note_failure(call: &Call, error: i32) {
    let limit = sys::limit(libc::RLIMIT_MEMLOCK);
    if matches!(error, libc::ENOMEM | libc::EPERM | libc::EAGAIN) && limit != u64::MAX {
        session::observe(call.name(), |tracker, seen| {
            let denial = Denial { error, limit, pinned: pinned_bytes().unwrap_or(0) };
            tracker.registration_failed(seen, Span::new(call.word(1), call.word(2)), denial);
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
        // SAFETY: the first argument is the `struct ibv_mr`, which the call has just updated.
        unsafe { note_registered(call, call.arguments[0], call.int(5)) };
    }
    result
}

/// # Safety
/// `handle` must be null or point to a live `struct ibv_mr`.
unsafe fn note_registered(call: &Call, handle: usize, access: i32) {
    // SAFETY: passed on to the caller.
    let Some(region) = (unsafe { (handle as *const Region).as_ref() }) else { return };
    // SAFETY: a region's context, and that context's device, outlive the region.
    let (context, adapter) =
        unsafe { (&*region.context, CStr::from_ptr((*(*region.context).device).name.as_ptr())) };
    let &Region { domain, local_key, remote_key, .. } = region;
    let (span, on_demand) =
        (Span::new(region.address, region.length), access & ACCESS_ON_DEMAND != 0);
    let recorded = session::observe(call.name(), |tracker, seen| {
        tracker.fact(&[facts::ADAPTER, &adapter.to_string_lossy()].concat(), "");
        let event = Registration {
            pinner: Pinner::Network,
            on_demand,
            mpi_call: 0,
            domain,
            local_key,
            remote_key,
        };
        let stack = tracker.site(seen).stack;
        let is_librarys =
            seen.library_call.is_some() || tracker.host().stacks.is_through_network_layer(stack);
        let (handle, adapter) = (handle as u64, context.device as u64);
        tracker.registered(
            seen,
            span,
            Registered { event, handle, adapter, flags: 0, is_librarys },
        );
    });
    // `ibv_post_send` is an inline call through this table.
    let post_send = context.post_send.load(Relaxed);
    if recorded.is_some() && post_send != 0 && watches_work_requests() {
        context.post_send.store(super::wrap(&POST_SEND, post_send), Relaxed);
    }
}

fn watches_work_requests() -> bool {
    static WANTED: OnceBool = OnceBool::new();
    WANTED.get_or_init(|| {
        let is_wanted =
            || std::env::var_os("PINWATCH_WORK_REQUESTS").is_none_or(|value| value != "0");
        session::shielded(is_wanted) == Some(true)
    })
}

fn deregister(call: &mut Call) -> usize {
    let (cutoff, result) = (cutoff(), call.forward());
    if result as i32 == 0 {
        session::observe(call.name(), |tracker, seen| {
            tracker.deregistered(seen, Pinner::Network, call.word(0), cutoff)
        });
    }
    result
}

/// Recorded first: the damage may be done, and the job dead, before the call returns.
fn post_send(call: &mut Call) -> usize {
    session::take_reports(call.name());
    // SAFETY: the first argument is a queue pair, which begins with a pointer to its context.
    let adapter = unsafe { (*call.pointee::<*const Context>(0).unwrap_unchecked()).device } as u64;
    // SAFETY: the second argument is a list of requests, each with its array of segments.
    let requests = std::iter::successors(
        unsafe { (call.arguments[1] as *const SendRequest).as_ref() },
        |request| unsafe { request.next.as_ref() },
    );
    for request in
        requests.filter(|request| request.flags & SEND_INLINE == 0 && request.segment_count > 0)
    {
        let remote = REMOTE_OPCODES.contains(&request.opcode);
        let (remote_key, mut remote_address) =
            if remote { (request.remote_key, request.remote_address) } else { (0, 0) };
        for segment in
            // SAFETY: as above.
            unsafe {
                std::slice::from_raw_parts(request.segments, request.segment_count as usize)
            }
        {
            let span = Span::new(segment.address, segment.length.into());
            let posted = Posted {
                adapter,
                span,
                request: WorkRequest {
                    local_key: segment.local_key,
                    remote,
                    remote_key,
                    remote_address,
                },
            };
            if HINTS.has_stale_keys() || posted.may_prove_peer_stale(&HINTS) {
                session::observe(call.name(), |tracker, seen| tracker.posted(seen, &posted));
            }
            remote_address = remote_address.wrapping_add(span.len());
        }
    }
    call.forward()
}
