//! Memory that was freed or released while a transfer still had it.

use pinwatch_trace::{Hold, Intrusion};

use super::{Check, Context, Rule, queued_work};
use crate::model::Conflict;
use crate::report::{Finding, Level, Role};

pub static RULE: Rule = Rule {
    name: "freed-in-flight",
    summary: "A buffer was freed before its transfer had completed.",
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

## Cure

Keep the buffer until MPI_Wait or MPI_Test has completed the request. In Fortran, pass a contiguous
array, or describe the section with a derived datatype.

## Levels

- confirmed: free, realloc, delete, munmap or a CUDA call took bytes that were in flight.
- likely: the same for a block that a queued kernel was given.
- latent: the memory of a window, or an attached buffer, was freed before it was withdrawn.

## Blind spots

A buffer on the stack whose function has returned is not noticed, and a small Fortran temporary may
lie there. Nor is a block that goes back to the program's own pool. After MPI_Request_free, a
transfer is taken to be over.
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
        .map(|conflict| queued_work::graded(judge(context, conflict), conflict))
        .collect()
}

fn judge(context: &Context, conflict: &Conflict) -> Finding {
    let verb = if conflict.how == Intrusion::Free { "gave back" } else { "released" };
    let (mut story, transfer) =
        (context.conflict_story(conflict, Role::Release, verb), conflict.in_flight.1);
    let is_exposure = transfer.hold == Hold::Exposure;
    if is_exposure
        && let Some(step) = story.events.iter_mut().find(|step| step.role == Role::Transfer)
    {
        *step = context.step(Role::Transfer, "handed MPI", conflict.in_flight.0);
    }
    let (began, free) = (story.api(Role::Transfer), story.api(Role::Release));
    // C++'s delete, and a compiler's own clean-up, reach the trace as `free` too.
    let by = if free == "free" { String::new() } else { format!(", by {free}") };
    let ending = match transfer.hold {
        Hold::Call => "that call has returned in the other thread",
        Hold::Request | Hold::Partitioned => "MPI_Wait or MPI_Test has completed the request",
        Hold::Epoch => "a flush, a synchronisation or the matching call has completed it",
        Hold::Exposure => "the window is freed, or the memory detached",
        Hold::Queue | Hold::Kernel if free.ends_with("Async") => {
            "the stream of the free has waited for that work, by cudaStreamWaitEvent, or free it in that work's stream"
        }
        Hold::Queue | Hold::Kernel => "its stream has been waited for",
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
        && file.rsplit('.').next().is_some_and(|ending| ending.starts_with(['f', 'F']))
    {
        fixes.push("if this is the compiler's temporary copy of an array section, pass a contiguous array or a derived datatype".into());
    }
    Finding {
        level: if is_exposure { Level::Latent } else { Level::Confirmed },
        message: match is_exposure {
            true => format!("memory that {began} had handed to MPI was freed too early{by}"),
            false => format!("the buffer of {began} was freed while still in flight{by}"),
        },
        evidence: match is_exposure {
            true => "no MPI_Win_free, MPI_Win_detach or MPI_Buffer_detach had taken it back".into(),
            false => format!("nothing had completed that {began} by then"),
        },
        missing_link: is_exposure
            .then(|| "any later access to that memory by MPI or a peer".into()),
        cause: match transfer.access.writes() {
            _ if is_exposure => "MPI may read or write such memory until it is taken back".into(),
            true => "the data may arrive later, and overwrite whatever has the memory then".into(),
            false => "the data may be read later, when the memory holds something else".into(),
        },
        fault: "the program's: a buffer must outlive its use by MPI or the GPU".into(),
        fixes,
        ..story
    }
}
