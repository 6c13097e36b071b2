//! Grades a conflict with queued GPU work, for each of the rules that can have one.

use pinwatch_trace::{Chance, Intrusion, KernelUse};

use crate::model::Conflict;
use crate::report::{Finding, Level, words};

pub const UNSEEN_ACCESS: &str = "pinwatch cannot see a kernel's loads and stores, so the kernel \
    may not have used that argument";

/// Takes a finding that would hold for a copy with no wait, and says what else is known.
pub fn graded(finding: Finding, conflict: &Conflict) -> Finding {
    let finding = match of_kernel(conflict) {
        Some((level, evidence, missing_link)) => {
            let level = level.min(finding.level);
            let missing_link = finding.missing_link.or(missing_link.map(String::from));
            Finding { level, evidence, missing_link, ..finding }
        }
        None => finding,
    };
    let waited = match conflict.chance {
        Chance::None => return finding,
        Chance::LibrarySetting => {
            "the MPI library had set SYNC_MEMOPS, which makes a plain copy or memset wait"
        }
        _ => "a large upload from pageable memory happened to wait for the stream",
    };
    let missing_link =
        Some(format!("this run was unharmed, because {waited}. A program cannot rely on that"));
    Finding { level: Level::Latent, missing_link, ..finding }
}

fn of_kernel(conflict: &Conflict) -> Option<(Level, String, Option<&'static str>)> {
    let span = conflict.record.span;
    let bytes = format!("{} at {:#x}", words::bytes(span.len()), span.start);
    let are_both_kernels =
        conflict.intruder.is_some_and(|(_, it)| it.hold == conflict.in_flight.1.hold);
    let kernel = match (are_both_kernels, conflict.is_kernel_intruder) {
        (false, _) => "the kernel",
        (true, false) => "the first kernel",
        (true, true) => "the second kernel",
    };
    let whole = match conflict.how {
        Intrusion::Transfer => format!(
            "{kernel} was given a pointer into {bytes}, and the other operation overwrites that \
             whole block"
        ),
        _ => format!("{kernel} was given a pointer into {bytes}, and nothing had waited for it"),
    };
    let changed = format!(
        "checksums before and after {kernel} show a change within {bytes}, which the other \
         operation uses"
    );
    const BY_CPU: &str = "the trace does not prove that the kernel made the change, since the CPU \
        can write this memory too";
    Some(match conflict.kernel {
        KernelUse::None => return None,
        KernelUse::Given => (Level::Likely, whole, Some(UNSEEN_ACCESS)),
        KernelUse::Unverified => (
            Level::Latent,
            format!("{kernel} was given the {bytes} that are sent, and nothing ordered the two"),
            Some(
                "the trace does not show whether the kernel writes those bytes or only reads \
                 them; --verify would tell",
            ),
        ),
        KernelUse::Wrote => (Level::Confirmed, changed, None),
        KernelUse::ChangedAtArgument => (Level::Likely, changed, Some(BY_CPU)),
        KernelUse::Changed => (Level::Latent, changed, Some(BY_CPU)),
        KernelUse::InputOverwritten => (
            Level::Likely,
            format!(
                "{kernel} was given the {bytes} that the other operation overwrites, starting at \
                 their first byte"
            ),
            Some(
                "pinwatch cannot see a kernel's loads, so the kernel may not have read that \
                 argument",
            ),
        ),
        KernelUse::BothWrote => (
            Level::Latent,
            format!("checksums show that each kernel changed the byte at {:#x}", span.start),
            Some(
                "the trace does not show how the kernels wrote that byte. If both used atomic \
                 operations, the program is correct",
            ),
        ),
        _ => (
            Level::Latent,
            whole,
            Some(
                "the pointer is one field of a large argument, and the trace does not show \
                 whether the kernel uses it",
            ),
        ),
    })
}
