//! How a process died, and what the address was that it faulted at.

use std::path::Path;

use pinwatch_trace::tallies::WEIGHT;
use pinwatch_trace::{Allocation, Ending, Event, Exit, MemoryKind, Note, Record, Trace, facts};

use crate::launch::signal_name;
use crate::report::post_mortem::Death;
use crate::report::{Role, Step, words};
use crate::rules::Context;

/// Only its own host can tell.
pub fn is_running(trace: &Trace) -> bool {
    let fact = |key| trace.catalog.fact(key);
    let here = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let program = || std::fs::read_link(format!("/proc/{}/exe", trace.identity.pid)).ok();
    fact(facts::HOST) == Some(here.trim())
        && program().is_some_and(|it| Some(it.as_path()) == fact(facts::PROGRAM).map(Path::new))
}

/// `None` for a process that ended well, or with no warning, as by SIGKILL.
pub fn of(context: &Context, is_finished: bool) -> Option<Death> {
    let standing = context.trace.notes.iter().filter(|note| note.get(WEIGHT) > 0);
    let endings: Vec<(&Record<Note>, Ending)> = standing
        .filter_map(|note| if let Note::Ending(it) = note.event { Some((note, it)) } else { None })
        .collect();
    // Whatever came before a regular end was survived.
    let is_regular =
        |(_, it): &(_, Ending)| is_finished && it.how == Exit::Return && it.number == 0;
    let since = endings.iter().rposition(is_regular).map_or(0, |at| at + 1);
    let &(note, Ending { how, number, code }) = endings.get(since)?;
    let message = match how {
        _ if context.trace.catalog.fact(facts::ABORTED_ON_HAZARD).is_some() => {
            "was ended by --on-hazard abort".into()
        }
        Exit::Signal => format!("died of {}", signal_name(number)),
        Exit::Abort => format!("called MPI_Abort with error code {number}"),
        _ if is_finished => format!("exited with status {number}"),
        _ => format!("exited with status {number}, without calling MPI_Finalize"),
    };
    let is_signal = how == Exit::Signal;
    let (fault, memory) = match (number, code) {
        (libc::SIGSEGV | libc::SIGBUS, 1..libc::SI_KERNEL) if is_signal => {
            let (what, steps) = memory_at(context, note, (number, code));
            (Some(format!("the address {:#x} {what}", note.span.start)), steps)
        }
        _ => (other_fault(number, code).filter(|_| is_signal).map(String::from), Vec::new()),
    };
    Some(Death {
        signal: is_signal.then(|| signal_name(number)),
        status: (!is_signal).then_some(number),
        step: Step { label: message.clone(), ..context.step_at(Role::Call, note.site, note.span) },
        message,
        time: note.time,
        fault,
        memory,
    })
}

fn other_fault(signal: i32, code: i32) -> Option<&'static str> {
    Some(match (signal, code) {
        (libc::SIGSEGV | libc::SIGBUS, libc::SI_KERNEL) => {
            "the processor gave no address, as for a pointer that holds garbage"
        }
        (libc::SIGFPE, 1) => "an integer was divided by zero",
        (libc::SIGFPE, 3) => "a floating-point number was divided by zero",
        (libc::SIGFPE, 4) => "a floating-point result overflowed",
        (libc::SIGFPE, 7) => "a floating-point operation was invalid",
        (_, libc::SI_USER) => {
            "the signal was sent by kill, and the stack shows only where it arrived"
        }
        _ => return None,
    })
}

/// What the address of a fault was, and the calls that made it so.
fn memory_at(context: &Context, note: &Record<Note>, fault: (i32, i32)) -> (String, Vec<Step>) {
    const UNMAPPED: (i32, i32) = (libc::SIGSEGV, 1);
    let address = note.span.start;
    let is_there = |it: &&Record| it.seq < note.seq && it.span.range().contains(&address);
    let history = || context.trace.records.iter().filter(is_there);
    let block = history().rev().find_map(|record| match record.event {
        Event::Allocation(it) => Some((record, it.kind)),
        _ => None,
    });
    // A block's pages may go long after its free, which is the call to show.
    let mut ends = history()
        .filter(|it| matches!(it.event, Event::Free(_) | Event::Release(_)))
        .filter(|it| block.is_none_or(|(block, _)| block.seq < it.seq));
    let end = if block.is_some() { ends.next() } else { ends.next_back() };
    let steps = [
        block.map(|(block, _)| context.step(Role::Allocation, "allocated", block)),
        end.map(|end| context.step(Role::Release, "released", end)),
    ];
    let what = match (block, end) {
        (Some((block, kind)), _) => {
            let has_ended = end.is_some() || block.get(Allocation::ENDED).is_some();
            let state = match kind {
                _ if has_ended => ", which had been freed",
                MemoryKind::Device => ", which the CPU cannot read or write",
                _ => "",
            };
            let size = words::bytes(block.span.len());
            format!("is byte {} of {size} of {}{state}", address - block.span.start, name_of(kind))
        }
        (None, Some(_)) => "lies in pages that had been released".into(),
        _ if address < context.trace.page_size() => "comes from a null pointer".into(),
        _ if fault == UNMAPPED => "is not mapped, and lies in no block that the trace holds".into(),
        _ if fault.0 == libc::SIGBUS => {
            "has no page behind it, as past the end of a mapped file or in a full /dev/shm".into()
        }
        _ => "is mapped, but not for that kind of access".into(),
    };
    (what, steps.into_iter().flatten().collect())
}

fn name_of(kind: MemoryKind) -> &'static str {
    match kind {
        MemoryKind::Pinned => "pinned host memory",
        MemoryKind::Device => "device memory",
        MemoryKind::Managed => "managed memory",
        MemoryKind::Heap => "heap memory",
        MemoryKind::Library => "memory from MPI",
        MemoryKind::Anonymous | MemoryKind::File => "mapped memory",
    }
}
