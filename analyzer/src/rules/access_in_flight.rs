//! A load or a store of the program's that touched the buffer of a pending transfer.

use pinwatch_trace::tallies::WEIGHT;
use pinwatch_trace::{
    Channel, Hold, HostAccess, Note, Operation, Record, Sensor, Span, Transfer, facts,
};

use super::story::doing;
use super::{Check, Context, Rule};
use crate::report::{Address, Finding, Level, Role, Step, words};

pub static RULE: Rule = Rule {
    name: "access-in-flight",
    summary: "The program read or wrote the buffer of a pending transfer. Needs --watch-access.",
    cause: &[Role::Transfer, Role::Access],
    shown_at: Role::Access,
    check: Check::Process(check),
    explanation: "\
Until a nonblocking transfer is complete, its buffer belongs to the library. The program must not
write to the source of a send or an upload, and must not touch the destination of a receive or a
download at all. Small messages often arrive at once, so such a program works until they grow or the
machine is busy. With `record --watch-access`, pinwatch sees the load or the store itself, and gives
its line and its thread.

## Example

    MPI_Irecv(ghost, n, MPI_DOUBLE, peer, 0, comm, &request);
    update_boundary(field, ghost);   // the message may not have arrived yet
    MPI_Wait(&request, MPI_STATUS_IGNORE);

## Cure

Complete the transfer first: with MPI_Wait, with the call that ends a one-sided epoch, or by waiting
for the stream. To work meanwhile, use another buffer.

## Levels

- confirmed: the access was seen, or the bytes changed although only the program could write them.
- likely: the host touched managed memory, and a kernel that was queued by then changed that word.
- latent: the access lay past the end of the message that the receive got.

## Blind spots

pinwatch detects a store anywhere in the buffer. It can name the line, and detect a load, only in
the pages that the buffer fills completely and under a hardware watchpoint. The processor has four
watchpoints of up to 8 bytes each. pinwatch uses them for buffers of up to 32 bytes, and for the
first word of larger ones. In the rest of a buffer, a store that changes nothing is missed, as is a
store into a download that has already landed. In managed memory, only the word that a kernel's
argument points to is watched. Only the first access to each transfer is reported. The report counts
the buffers by how well they were watched.
",
};

fn check(context: &Context) -> Vec<Finding> {
    let judge = |record: &Record<Note>| match record.event {
        Note::HostAccess(access) if record.get(WEIGHT) > 0 => judge(context, record, access),
        _ => None,
    };
    context.trace.notes.iter().filter_map(judge).collect()
}

fn judge(context: &Context, record: &Record<Note>, access: HostAccess) -> Option<Finding> {
    let (started, transfer) = context.history.transfer(access.transfer.get()?)?;
    let offset = record.span.start.saturating_sub(started.span.start);
    let block = access.block.get().and_then(|seq| context.history.record(seq));
    let steps = [
        block.map(|block| context.step(Role::Allocation, "allocated", block)),
        Some(context.step(Role::Transfer, doing(transfer), started)),
        Some(access_step(context, record, access, offset)),
    ];
    let story = Finding {
        count: record.occurrences(),
        addresses: vec![Address(started.span.start)],
        events: steps.into_iter().flatten().collect(),
        ..Finding::default()
    };
    let received = started.get(Transfer::RECEIVED).filter(|_| transfer.layout == 0);
    let (level, missing_link) = match (access.sensor, received.filter(|&it| it <= offset)) {
        (Sensor::LaterChange, _) => (
            Level::Likely,
            Some(
                "the trace does not show whether the program and the kernel synchronize in some \
                 other way"
                    .into(),
            ),
        ),
        (_, Some(bytes)) => (
            Level::Latent,
            Some(format!(
                "no message was longer than {}, so none reached the byte that the program accessed",
                words::bytes(bytes)
            )),
        ),
        _ => (Level::Confirmed, None),
    };
    let (began, done) = (story.api(Role::Transfer), verb(access.operation).1);
    let (buffer, state, cause) = match (transfer.hold, transfer.access.writes()) {
        (Hold::Kernel, _) => (
            "managed memory",
            "queued",
            "a launch returns before its kernel has run, so the host may get the old values",
        ),
        (Hold::Queue, true) => (
            "destination buffer",
            "queued",
            "an asynchronous copy returns before it has run, so a load may get the old bytes, and a \
             store may be overwritten",
        ),
        (_, true) => (
            "destination buffer",
            "pending",
            "data may arrive at any time until its transfer completes, so a load may get the old \
             bytes, and a store may be overwritten",
        ),
        (hold, false) => (
            "source buffer",
            if hold == Hold::Queue { "queued" } else { "pending" },
            "the buffer may be read at any time until the transfer completes, so the new bytes \
             may be sent in place of the old",
        ),
    };
    Some(Finding {
        level,
        missing_link,
        message: format!(
            "the {buffer} of {began} was {done} while the operation was still {state}"
        ),
        evidence: evidence(access.sensor).into(),
        cause: cause.into(),
        fault: "the bug is in the program, which must complete the transfer before it uses the \
                buffer"
            .into(),
        fixes: vec![format!("{} before the buffer is {done}", completion(transfer))],
        ..story
    })
}

/// In the past tense, and as a participle.
fn verb(operation: Operation) -> (&'static str, &'static str) {
    match operation {
        Operation::Load => ("read", "read"),
        Operation::Store => ("wrote", "written"),
        _ => ("read or wrote", "read or written"),
    }
}

fn access_step(context: &Context, record: &Record<Note>, access: HostAccess, offset: u64) -> Step {
    let step = context.step_at(Role::Access, record.site, Span::new(record.span.start, 1));
    if access.sensor == Sensor::Comparison {
        let label = format!("by the time of {}, byte {offset} had been written", step.api);
        return Step { role: Role::Completion, label, ..step };
    }
    let thread = access.accessor;
    let who = match thread == context.trace.identity.pid {
        true => "the main thread".into(),
        false => format!("thread {thread}"),
    };
    let (api, through) = match (step.api == facts::INSTRUCTION, access.operation) {
        (true, Operation::Load) => ("load".into(), String::new()),
        (true, Operation::Store) => ("store".into(), String::new()),
        (true, _) => ("access".into(), String::new()),
        (false, _) => (step.api.clone(), format!(", through {}", step.api)),
    };
    let label = format!("{who} {} byte {offset} of the buffer{through}", verb(access.operation).0);
    Step { api, label, thread: Some(thread), ..step }
}

fn evidence(sensor: Sensor) -> &'static str {
    match sensor {
        Sensor::Page => {
            "pinwatch had protected the buffer's pages, and this line touched one of them"
        }
        Sensor::Argument => "this call was given a pointer into the buffer",
        Sensor::Comparison => {
            "the bytes changed in a way that the transfer cannot explain. pinwatch cannot name \
             the line that wrote them, because they lay outside the buffer's whole pages and had \
             no watchpoint"
        }
        Sensor::LaterChange => {
            "this line hit a hardware watchpoint on the word, and its value changed afterwards"
        }
        _ => "this line hit a hardware watchpoint that pinwatch had set on the buffer",
    }
}

fn completion(transfer: Transfer) -> &'static str {
    match (transfer.channel, transfer.hold) {
        (Channel::Gpu, _) => "wait for the stream, or for an event recorded after this work,",
        (Channel::Network, Hold::Epoch) => {
            "complete the operation with MPI_Win_fence, MPI_Win_flush or MPI_Win_unlock"
        }
        (_, Hold::Epoch) => "make the matching MPI_File_..._end call",
        _ => "complete the request with MPI_Wait, or with an MPI_Test that succeeds,",
    }
}
