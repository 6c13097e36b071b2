//! Memory that was freed or released, or whose function returned, while a transfer still had it.

use pinwatch_trace::{Hold, Intrusion, Lent, Loan, Span};

use super::story::name_of_lent;
use super::{Check, Context, Rule, queued_work};
use crate::model::Conflict;
use crate::report::{Address, Finding, Level, Role, Step, words};

pub static RULE: Rule = Rule {
    name: "freed-in-flight",
    summary: "A buffer was freed, or its function returned, before its transfer had completed.",
    cause: &[Role::Transfer, Role::Release],
    shown_at: Role::Release,
    check: Check::Process(check),
    explanation: "\
A nonblocking call only starts a transfer. If its buffer is freed before the completion, a send
delivers whatever the memory holds next, and a receive overwrites someone else's data. Small sends
are usually copied at once, which hides the bug until the messages grow.

## Example

    void send_row(MPI_Request *request) {
        std::vector<double> row = pack();
        MPI_Isend(row.data(), row.size(), MPI_DOUBLE, peer, 0, comm, request);
    }   // row dies here

In Fortran, an array section that is not contiguous is passed as a temporary copy, which dies when
MPI_Irecv returns. On a GPU, cudaFreeAsync comes after the work of its own stream, but of no other.

A local variable dies when its function returns, and so does the temporary that Fortran makes for an
expression. The arrays of counts, displacements and datatypes of a nonblocking collective must live
as long as its buffers. MPI_Request_free does not complete a transfer: the buffer stays in use until
a reply, a barrier or the like shows that the message has arrived.

## Cure

Keep the buffer until MPI_Wait or MPI_Test has completed the request. In Fortran, pass a contiguous
array, or describe the section with a derived datatype.

## Levels

- confirmed: free, realloc, delete, munmap, a CUDA call or a function's return released bytes that a
  pending transfer was using; or a rank accessed a window after its memory was freed.
- likely: the same for a block that a queued kernel was given; or the traces leave open which part
  of the window was accessed, or when.
- latent: the memory of a window, or an attached buffer, was freed before the window was freed or
  the buffer detached, and no rank was seen to access it.

## Blind spots

A block that goes back to the program's own pool is not noticed. pinwatch notices that a function
has returned at the next MPI call on the same stack. It misses the return if the function was
inlined, or was called again from the same place; the report says so if a pending buffer was on the
stack. It also misses the end of a block within a function, and the end of a Fortran temporary of
fixed size before its function returns. After MPI_Request_free, any call that waits, tests, probes
or is collective is assumed to show that the transfer is complete. The arrays of a collective are
not checked on a rank that has nothing to send or receive. Outside fences, an access to a window
counts only if it began after the free.
",
};

fn check(context: &Context) -> Vec<Finding> {
    let is_free =
        |conflict: &&Conflict| matches!(conflict.how, Intrusion::Free | Intrusion::Release);
    context
        .history
        .conflicts
        .iter()
        .filter(is_free)
        .map(|conflict| finding(context, conflict))
        .collect()
}

pub(super) fn finding(context: &Context, conflict: &Conflict) -> Finding {
    let plain = judge(context, conflict);
    let finding = match conflict.loan {
        Some((loan, span)) => of_loan(context, conflict, (loan, span), plain),
        None => queued_work::graded(plain, conflict),
    };
    Finding { rule: RULE.name.into(), ..finding }
}

/// Rewords the `finding` for memory other than a buffer in flight, or an end other than a free.
fn of_loan(
    context: &Context,
    conflict: &Conflict,
    (loan, span): (Loan, Span),
    mut finding: Finding,
) -> Finding {
    let (began, what) = (finding.api(Role::Transfer).to_owned(), name_of_lent(loan.what));
    let bytes = format!("{} at {:#x}", words::bytes(span.len()), span.start);
    let is_array = loan.what != Lent::Buffer;
    if is_array {
        // The allocation is the buffer's.
        finding.events.retain(|step| step.role != Role::Allocation);
        let step = context.step_at(Role::Transfer, conflict.in_flight.0.site, span);
        finding.events[0] =
            Step { label: format!("{began} was given its {what}, {bytes}"), ..step };
        finding.addresses = vec![Address(span.start)];
        finding.message =
            format!("the {what} of {began} was freed while the collective was pending");
        finding.cause =
            "the library may read the array at any time until the collective is complete".into();
        finding.fault =
            "the bug is in the program, which must keep the arrays of a nonblocking collective \
             until it completes"
                .into();
        finding.fixes =
            vec![format!("keep the {what} until MPI_Wait or MPI_Test has completed the request")];
    }
    if loan.request_free.call != 0 {
        let step = context.step_at(Role::Abandonment, loan.request_free, span);
        let label = format!("{} freed the request, which does not stop the transfer", step.api);
        finding.events.insert(finding.events.len() - 1, Step { label, ..step });
        finding.evidence =
            "the request was freed, and no later MPI call could have told the program that the \
             transfer was complete"
                .into();
        finding.fixes = vec![
            "complete the request with MPI_Wait instead of freeing it, or keep the buffer until a \
             reply shows that the message has arrived"
                .into(),
        ];
    }
    if loan.has_returned {
        finding.events.retain(|step| step.role != Role::Allocation);
        if let Some(step) = finding.events.last_mut() {
            step.label = format!(
                "when {} was called, the function whose stack frame held {bytes} had returned",
                step.api
            );
        }
        finding.message = format!(
            "the {what} of {began} was on the stack of a function that returned before the \
             operation had completed"
        );
        finding.fixes.truncate(1);
        finding.fixes.push(match is_in_fortran(&finding.events[0]) {
            true => "give the variable the SAVE attribute, or declare it in the caller. An \
                     expression or an array section is passed as a temporary copy, so pass a \
                     contiguous variable instead"
                .into(),
            false => "make the variable static, allocate it on the heap, or declare it in the \
                      function that completes the transfer"
                .into(),
        });
    }
    finding
}

fn is_in_fortran(step: &Step) -> bool {
    let file = step.site.as_ref().and_then(|site| site.file.as_ref());
    file.and_then(|file| file.rsplit('.').next()).is_some_and(|it| it.starts_with(['f', 'F']))
}

fn judge(context: &Context, conflict: &Conflict) -> Finding {
    let (mut story, transfer) =
        (context.conflict_story(conflict, Role::Release, "released"), conflict.in_flight.1);
    let is_exposure = transfer.hold == Hold::Exposure;
    if is_exposure
        && let Some(step) = story.events.iter_mut().find(|step| step.role == Role::Transfer)
    {
        *step = context.step(Role::Transfer, "gave MPI", conflict.in_flight.0);
    }
    let (began, free) = (story.api(Role::Transfer), story.api(Role::Release));
    // C++'s delete, and a compiler's own clean-up, reach the trace as `free` too.
    let by = if free == "free" { String::new() } else { format!(" by {free}") };
    let ending = match transfer.hold {
        Hold::Call => "the other thread has returned from that call",
        Hold::Request | Hold::Partitioned => "MPI_Wait or MPI_Test has completed the request",
        Hold::Epoch => {
            "a flush, a synchronization call or the matching end call has completed the operation"
        }
        Hold::Exposure => "the window is freed, or the memory detached",
        Hold::Queue | Hold::Kernel if free.ends_with("Async") => {
            "that work is done: free it in the same stream, or first make the freeing stream wait \
             with cudaStreamWaitEvent"
        }
        Hold::Queue | Hold::Kernel => "you have synchronized with the stream that uses it",
    };
    let mut fixes = vec![format!("keep the buffer until {ending}")];
    let lines: Vec<_> = story
        .events
        .iter()
        .filter_map(|step| step.site.as_ref()?.file.as_ref().zip(step.site.as_ref()?.line))
        .collect();
    if let [.., (file, line), (freed_in, freed_at)] = lines[..]
        && file == freed_in
        && line.abs_diff(freed_at) <= 1
        && story.events.last().is_some_and(is_in_fortran)
    {
        fixes.push(
            "if this is the compiler's temporary copy of an array section, pass a \
                    contiguous array or a derived datatype"
                .into(),
        );
    }
    let user = if transfer.is_stream_ordered() { "the GPU" } else { "MPI" };
    Finding {
        level: if is_exposure { Level::Latent } else { Level::Confirmed },
        message: match is_exposure {
            true => format!(
                "memory that {began} had given to MPI was freed{by} while MPI could still use it"
            ),
            false => {
                format!("the buffer of {began} was freed{by} before the operation had completed")
            }
        },
        evidence: match is_exposure {
            true => "no MPI_Win_free, MPI_Win_detach or MPI_Buffer_detach had been called for \
                     this memory"
                .into(),
            false => format!("no call had completed the {began} by then"),
        },
        missing_link: is_exposure.then(|| {
            "the traces show no later access to that memory by MPI or by another rank".into()
        }),
        cause: match transfer.access.writes() {
            _ if is_exposure => {
                "MPI may read or write this memory until the window is freed or the memory is \
                 detached"
                    .into()
            }
            true => {
                "the data may arrive later, and overwrite whatever is stored there by then".into()
            }
            false => "the data may be read later, when the memory holds something else".into(),
        },
        fault: format!(
            "the bug is in the program, which must keep a buffer until {user} has finished with it"
        ),
        fixes,
        ..story
    }
}
