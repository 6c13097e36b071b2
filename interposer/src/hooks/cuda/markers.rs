//! Markers: events of our own in the program's streams. They tell how far a stream has come, and so
//! whether a flag or a host function can have ordered its work.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pinwatch_trace::Span;
use pinwatch_tracker::{Question, Stream};

use super::{Queue, beside_captures, contexts};
use crate::dispatch::{Import, invoke};
use crate::host::HINTS;
use crate::os::sys;
use crate::os::thread::Thread;
use crate::session::{self, Locked, Tracker};

const ERROR_NOT_READY: i32 = 600;
const DISABLE_TIMING: usize = 2;
/// Twice what the tracker asks about. With no answer it doubts the order, and reports that.
const KEPT: usize = 256;
/// How long an MPI call waits for a host function or the like to let its stream go on.
const GATE_NANOSECONDS: u64 = 20_000_000;

static CREATE: Import = Import::new("cuEventCreate");
static RECORD: Import = Import::new("cuEventRecord");
static QUERY: Import = Import::new("cuEventQuery");
static DESTROY: Import = Import::new("cuEventDestroy_v2");
pub static IMPORTS: &[&Import] = &[&CREATE, &RECORD, &QUERY, &DESTROY];

/// Oldest first.
static PLACED: Locked<VecDeque<Placed>> = Locked::new();
/// How many more times to wait for a gate in vain. It may be waiting for this very call.
static PATIENCE: AtomicU32 = AtomicU32::new(16);

struct Placed {
    marker: u64,
    context: u64,
    event: usize,
}

#[inline]
pub(super) fn place(marker: Option<u64>, queue: Queue) {
    if let Some(marker) = marker {
        session::shielded(|| beside_captures(|| record(marker, queue.handle)));
    }
}

#[cold]
fn record(marker: u64, stream: usize) -> Option<()> {
    let context = contexts::current();
    let oldest = PLACED.with(|placed, _| (placed.len() >= KEPT).then(|| placed.pop_front())?)?;
    let mut event = oldest.as_ref().map_or(0, |it| it.event);
    // SAFETY: these take an event of ours, a pointer to one with flags, and one with a live stream.
    unsafe {
        if oldest.is_none_or(|it| it.context != context) {
            (event != 0).then(|| DESTROY.succeeds([event]));
            CREATE.succeeds([sys::address_of_mut(&mut event), DISABLE_TIMING]).then_some(())?;
        }
        let marker = if RECORD.succeeds([event, stream]) { marker } else { 0 };
        PLACED.with(|placed, _| placed.push_back(Placed { marker, context, event }))
    }
}

/// Their events end with it.
pub(super) fn context_ended(context: u64) {
    PLACED.with(|placed, _| placed.retain(|it| it.context != context));
}

/// Before a use of the `spans` begins, in `stream` if it has one: tells the tracker which of the
/// markers that matter to it have been reached.
#[inline]
pub fn ask<I: IntoIterator<Item = Span>>(
    stream: Option<Stream>,
    spans: impl FnOnce(&Tracker) -> I,
) {
    if HINTS.has_markers() && Thread::current().may_call_driver.get() {
        session::shielded(|| {
            let questions = PLACED.with(|placed, tracker| {
                let event = |it: Question| {
                    Some((it, placed.iter().rfind(|p| p.marker == it.marker)?.event))
                };
                let questions = tracker.questions(stream, spans(tracker).into_iter());
                questions.into_iter().filter_map(event).collect::<Vec<_>>()
            });
            questions
                .filter(|it| !it.is_empty())
                .map(|it| beside_captures(|| answer(&it, stream.is_none())))
        });
    }
}

#[cold]
fn answer(questions: &[(Question, usize)], may_wait: bool) {
    let mut deadline =
        sys::now() + if may_wait && PATIENCE.load(Relaxed) > 0 { GATE_NANOSECONDS } else { 0 };
    for &(question, event) in questions {
        let mut answer = is_reached(event);
        while question.is_gate && answer == Some(false) && sys::now() < deadline {
            sys::nap(20);
            answer = is_reached(event);
            if answer == Some(false) && sys::now() >= deadline {
                PATIENCE.update(Relaxed, Relaxed, |left| left.saturating_sub(1));
                deadline = 0;
            }
        }
        answer.map(|is_past| session::record(|tracker| tracker.answer(question, is_past)));
    }
}

fn is_reached(event: usize) -> Option<bool> {
    // SAFETY: the function takes an event, and this one is ours.
    match unsafe { invoke(QUERY.address()?, [event]) } as i32 {
        0 => Some(true),
        ERROR_NOT_READY => Some(false),
        _ => None,
    }
}
