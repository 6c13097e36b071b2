//! Under `--verify`: reads device and managed memory through the driver, on a stream of our own.

use pinwatch_trace::Span;
use rustc_hash::FxHashMap;

use super::{STREAM_NON_BLOCKING, beside_captures, contexts};
use crate::dispatch::Import;
use crate::os::room::Room;
use crate::os::sys;
use crate::os::thread::Thread;
use crate::session::{self, Locked};

static CREATE_STREAM: Import = Import::new("cuStreamCreate");
static COPY: Import = Import::new("cuMemcpyAsync");
static WAIT: Import = Import::new("cuStreamSynchronize");
pub static IMPORTS: &[&Import] = &[&CREATE_STREAM, &COPY, &WAIT];

/// By context.
static STREAMS: Locked<FxHashMap<u64, usize>> = Locked::new();

/// A copy of `span` on the host. It waits for none of the program's work.
pub fn copy_of(span: Span) -> Option<Room> {
    Thread::current().may_call_driver.get().then_some(())?;
    let room = Room::new(span.len() as usize)?;
    beside_captures(|| {
        let stream = own_stream()?;
        let arguments = [room.start(), span.start as usize, span.len() as usize, stream];
        // SAFETY: the room is ours and as long as the span, whose address the driver checks.
        unsafe { COPY.succeeds(arguments) && WAIT.succeeds([stream]) }.then_some(room)
    })
}

fn own_stream() -> Option<usize> {
    let (context, mut stream) = (contexts::current(), 0usize);
    STREAMS.with(|streams, _| streams.get(&context).copied())?.or_else(|| {
        // SAFETY: the function takes a pointer to a stream, and flags.
        unsafe { CREATE_STREAM.succeeds([sys::address_of_mut(&mut stream), STREAM_NON_BLOCKING]) }
            .then_some(())?;
        STREAMS.with(|streams, _| streams.insert(context, stream));
        Some(stream)
    })
}

/// The stream ends with it.
pub(super) fn context_ended(context: u64) {
    STREAMS.with(|streams, _| streams.remove(&context));
}

/// Reads what the tracker wants to see, at the end of an MPI call that began at `cutoff`.
#[cold]
pub fn serve(cutoff: u64) {
    while let Some(readback) = session::record(|tracker| tracker.next_readback(cutoff)).flatten() {
        session::shielded(|| {
            let copy = readback.span.and_then(copy_of);
            session::record(|tracker| {
                tracker.read_back(readback, copy.as_ref().map(|it| it.start() as u64))
            })
        });
    }
}
