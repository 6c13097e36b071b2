//! Memory that was released while the GPU driver still had it registered.

use pinwatch_trace::tallies::WEIGHT;
use pinwatch_trace::{Event, Gauge, Pinner, Remedy, Span};
use rustc_hash::FxHashSet;

use super::{Check, Context, Rule, queued_work};
use crate::model::{Holder, Repaired, Use};
use crate::report::{Finding, Level, Role};

pub static RULE: Rule = Rule {
    name: "stale-cuda-registration",
    summary: "Memory was released while it was still registered with CUDA.",
    cause: &[Role::Release],
    shown_at: Role::Release,
    check: Check::Process(check),
    explanation: "\
cudaHostRegister pins the pages that are at an address now. The driver is not told about free or
munmap, so when new memory gets that address, a copy still goes to the old pages and reports
success. Registering the new memory fails with error 712.

## Example

    buffer = mmap(...);
    cudaHostRegister(buffer, bytes, 0);
    munmap(buffer, bytes);                   // still registered
    buffer = mmap(...);                      // the same address, other pages
    cudaMemcpy(device, buffer, bytes, ...);  // copies the old bytes

## Cure

Call cudaHostUnregister, with the address that was registered, before the memory is released.
With no rebuild, `pinwatch record --guard` does that for the program.

## Levels

- confirmed: a copy began inside the stale registration, or the driver refused a new one.
- likely: the same for an upload of up to 24 KiB, which the driver may take from the new pages, and
  for a kernel that was given an address there.
- latent: the address was not used again, but the program made more CUDA copies afterwards. Also a
  finding that `--guard` repaired.

## Blind spots

pinwatch misses a registration whose pages were released without going through libc, unless the
program uses the address again.
",
};

/// On an idle stream, the driver copies a plain upload of up to this size through the CPU.
const INLINE_UPLOAD_BYTES: u64 = 24 << 10;

fn check(context: &Context) -> Vec<Finding> {
    let used = context
        .history
        .uses
        .iter()
        .filter_map(|usage| usage.stale.iter().find_map(|holder| used(context, usage, holder)));
    // A registration that was used is reported for that use, and not again as left behind.
    let reached = context.history.uses.iter().flat_map(|usage| &usage.stale);
    let reached: FxHashSet<u64> = reached.map(|holder| holder.record.seq).collect();
    let is_used = |holder: &Holder| reached.contains(&holder.record.seq);
    let is_repaired = |repaired: &&Repaired| {
        matches!(repaired.repair.remedy, Remedy::Unregistered | Remedy::Renewed)
    };
    let was_repaired = |holder: &Holder| {
        context.history.repair_of(holder.record).is_some_and(|it| is_repaired(&it))
    };
    let unused = context.history.dangling.iter().filter(|it| !is_used(it) && !was_repaired(it));
    let repairs = context.history.repairs.iter().filter(is_repaired);
    used.chain(unused.filter_map(|holder| left_behind(context, holder)))
        .chain(repairs.filter_map(|it| repaired(context, it)))
        .collect()
}

fn used(context: &Context, usage: &Use, holder: &Holder) -> Option<Finding> {
    holder.registration().filter(|registration| registration.pinner == Pinner::GpuDriver)?;
    let span = usage.record.span;
    let released = holder.release_of(span);
    if let Event::Refusal(refusal) = usage.record.event {
        let story =
            context.stale_story(holder, released.map(|it| it.0).or(holder.free)?, Some(usage));
        let finding = Finding {
            level: Level::Confirmed,
            message: format!(
                "{} failed, because released memory at the same address is still registered",
                story.api(Role::Use)
            ),
            evidence: format!("the driver returned error {}", { refusal.error }),
            ..story
        };
        return Some(blame(context.despite_guard(finding, holder), holder));
    }
    // The driver picks the registration by a copy's first byte.
    let ((record, release), transfer) = (released?, usage.transfer()?);
    if !holder.record.span.contains(Span::new(span.start, 1))
        || usage.may_have_the_same_pages(release.route)
    {
        return None;
    }
    let story = context.stale_story(holder, record, Some(usage));
    let error = usage.outcome().map_or(0, |outcome| outcome.error);
    let is_plain = !context.trace.catalog.call(usage.record.site.call).contains(['2', '3']);
    let may_be_inline =
        error == 0 && is_plain && !transfer.access.writes() && span.len() <= INLINE_UPLOAD_BYTES;
    let finding = Finding {
        level: if may_be_inline { Level::Likely } else { Level::Confirmed },
        message: format!(
            "{} used a stale CUDA registration, which points to pages that had been released",
            story.api(Role::Use)
        ),
        evidence: match error {
            0 => {
                "the copy began inside the old registration, and the driver reported success".into()
            }
            _ => {
                format!("the copy began inside the old registration, and failed with error {error}")
            }
        },
        missing_link: may_be_inline.then(|| {
            "the data may have been right in this run: if the stream is idle, the driver reads so \
             small an upload from the new pages"
                .into()
        }),
        ..story
    };
    let finding = match usage.is_kernels() {
        true => Finding {
            level: Level::Likely,
            evidence: "an argument of the kernel lies inside the old registration".into(),
            missing_link: Some(queued_work::UNSEEN_ACCESS.into()),
            ..finding
        },
        false => finding,
    };
    Some(blame(context.despite_guard(finding, holder), holder))
}

/// Frees during teardown are harmless, so the program must have gone on copying.
fn left_behind(context: &Context, holder: &Holder) -> Option<Finding> {
    let release = holder.releases.first().copied().or(holder.free)?;
    (release.seq..holder.ended()).contains(&context.trace.gauge(Gauge::LastGpuCopy)).then(|| {
        let story = context.stale_story(holder, release, None);
        let finding = Finding {
            level: Level::Latent,
            message: format!(
                "{} released memory that is still registered with CUDA",
                story.api(Role::Release)
            ),
            evidence: "the memory was never unregistered, and the program made more CUDA copies \
                       afterwards"
                .into(),
            missing_link: Some("no copy used this address again, so this run was unharmed".into()),
            ..story
        };
        blame(finding, holder)
    })
}

/// As [`left_behind`], where `--guard` has ended the registration.
fn repaired(context: &Context, repaired: &Repaired) -> Option<Finding> {
    let (release, count) = (repaired.cause(), repaired.record.get(WEIGHT));
    (count > 0 && release.seq < context.trace.gauge(Gauge::LastGpuCopy)).then(|| {
        let story = context.stale_story(&repaired.holder, release, None);
        let finding = Finding {
            count,
            message: format!(
                "repaired: {} released memory that was still registered with CUDA",
                story.api(Role::Release)
            ),
            evidence: "the program made more CUDA copies afterwards, but --guard had unregistered \
                       the old pages by then"
                .into(),
            ..story
        };
        blame(Context::thanks_to_guard(finding), &repaired.holder)
    })
}

fn blame(finding: Finding, holder: &Holder) -> Finding {
    let (release, registration) = (finding.api(Role::Release), finding.api(Role::Registration));
    let cause = format!(
        "the CUDA driver is not told when {release} releases memory, so it keeps using the pages \
         that {registration} had pinned"
    );
    let (fault, fix) = if holder.registration().is_some_and(|it| it.mpi_call != 0) {
        (
            format!(
                "the program is correct. The bug is in the MPI library, which registered the \
                 program's buffer with CUDA inside {registration}, and missed its release"
            ),
            "allocate the buffer once and keep it, or allocate it with cudaHostAlloc, so that MPI \
             has no need to register it and no cudaHostUnregister is needed",
        )
    } else {
        (
            "the bug is in the program, which must unregister memory before releasing it"
                .to_owned(),
            "call cudaHostUnregister, with the address that was registered, before releasing the \
             memory",
        )
    };
    Finding { cause, fault, fixes: vec![fix.into()], ..finding }
}
