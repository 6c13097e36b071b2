//! libcxi, through which memory is registered with a Slingshot adapter. Commands go straight to
//! the adapter, so no use of a registration is seen.

use pinwatch_trace::{Pinner, Registration, Span, facts};

use super::network::{self, Made};
use crate::dispatch::{Binding, Call, exported};
use crate::session;

const MAP_PIN: i32 = 1;
const MAP_DEVICE: i32 = 1 << 9;
const NO_SUCH_CALL: usize = -libc::ENOSYS as usize;

pub static BINDINGS: &[&Binding] = &[
    exported!("cxil_map", "cxil_map", NO_SUCH_CALL, map),
    exported!("cxil_unmap", "cxil_unmap", NO_SUCH_CALL, |call| network::deregister(call)),
];

fn map(call: &mut Call) -> usize {
    let (is_traced, result) = (network::begin(), call.forward());
    // SAFETY: the last argument points to the handle that the call has written.
    let handle = (is_traced && result as i32 == 0).then(|| unsafe { call.pointee(5) }).flatten();
    if let Some(handle) = handle {
        let interface = call.word(0);
        let event = Registration {
            pinner: Pinner::Network,
            on_demand: call.int(3) & (MAP_PIN | MAP_DEVICE) == 0,
            mpi_call: 0,
            domain: interface,
            local_key: 0,
            remote_key: 0,
        };
        let (span, adapter) = (Span::new(call.word(1), call.word(2)), (interface, facts::CXI));
        session::observe(call.name(), |tracker, seen| {
            network::registered(
                tracker,
                seen,
                Made { event, span, handle, adapter, is_remote: false },
            )
        });
    }
    result
}
