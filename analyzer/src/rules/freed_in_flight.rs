//! Memory that was freed or released while a transfer still had it.

use pinwatch_trace::{Hold, Intrusion};

use super::{Candidate, Context, Rule};
use crate::finding::{Finding, Level};
use crate::model::Clash;

pub static RULE: Rule = Rule::new(
    "freed-in-flight",
    "A buffer was freed before its transfer had completed.",
    "\
A nonblocking call only starts a transfer. If its buffer is freed before the completion, a send
delivers whatever the memory holds next, and a receive overwrites someone else's data. Small sends
are usually copied at once, which hides the bug until the messages grow.

## Example

    void send_row(MPI_Request *request) {
        std::vector<double> row = pack();
        MPI_Isend(row.data(), row.size(), MPI_DOUBLE, peer, 0, comm, request);
    }   // row dies here

In Fortran, an array section that is not contiguous is passed as a temporary copy, which dies when
MPI_Irecv returns.

## Cure

Keep the buffer until MPI_Wait or MPI_Test has completed the request. In Fortran, pass a contiguous
array, or describe the section with a derived datatype.

## Levels

- confirmed: free, realloc, delete, munmap or a CUDA call took bytes that were in flight.
- latent: the memory of a window, or an attached buffer, was freed before it was withdrawn.

## Blind spots

A buffer on the stack whose function has returned is not noticed, nor is a block that goes back to
the program's own pool. After MPI_Request_free, a transfer is taken to be over.
",
    check,
);

fn check(context: &Context) -> Vec<Candidate> {
    let is_free = |clash: &&Clash| matches!(clash.how, Intrusion::Free | Intrusion::Release);
    context.history.clashes.iter().filter(is_free).map(|clash| judge(context, clash)).collect()
}

fn judge(context: &Context, clash: &Clash) -> Candidate {
    let verb = if clash.how == Intrusion::Free { "freed" } else { "released" };
    let (story, transfer) = (context.clash_story(clash, "release", verb), clash.in_flight.1);
    let (began, free) = (story.api("transfer"), story.api("release"));
    let ending = match transfer.hold {
        Hold::Call => "that call has returned in the other thread",
        Hold::Request | Hold::Partitioned => "MPI_Wait or MPI_Test has completed the request",
        Hold::Epoch => "a flush, a synchronisation or the matching call has completed it",
        Hold::Exposure => "the window is freed, or the memory detached",
        Hold::Queue => "its stream has been waited for",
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
    let is_exposure = transfer.hold == Hold::Exposure;
    let finding = Finding {
        level: if is_exposure { Level::Latent } else { Level::Confirmed },
        message: format!("{free} {verb} a buffer that {began} still had in flight"),
        evidence: format!("nothing had completed {began} by then"),
        missing_link: is_exposure.then(|| "no later access to that memory was seen".into()),
        cause: match transfer.access.writes() {
            true => "the data may arrive later, and overwrite whatever has the memory then".into(),
            false => "the data may be read later, when the memory holds something else".into(),
        },
        fault: "the program's: a buffer must outlive its transfer".into(),
        fixes,
        ..story
    };
    Candidate::new(finding, &["transfer", "release"])
}
