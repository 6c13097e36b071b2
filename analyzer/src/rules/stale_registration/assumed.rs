//! Judges a use of an earlier buffer's address, as if a cache had registered that buffer.

use pinwatch_trace::{Event, Record, Release, Route};

use super::blame::{blame_cache, code_cures, how_released};
use crate::libraries::Cache;
use crate::model::{Holder, Use};
use crate::report::{CacheState, Finding, Level, Role};
use crate::rules::{Candidate, Context};

/// A transfer of up to this size gives no latent finding, since stacks copy it.
const LATENT_BYTES: u64 = 12 << 10;

/// The release under an earlier buffer, if that buffer and this use both exceed `larger` bytes.
fn reuse<'t>(usage: &Use, buffer: &Holder<'t>, larger: u64) -> Option<(&'t Record, Release)> {
    let (record, release) = buffer.release_of(usage.span())?;
    let was_large =
        matches!(buffer.record.event, Event::Transfer(it) if it.largest_message > larger);
    let is_large = usage.transfer()?.direct && usage.message_bytes() > larger;
    (was_large
        && is_large
        && usage.touches(record.span)
        && !usage.may_have_the_same_pages(release.route))
    .then_some((record, release))
}

/// Judges the use as if `cache` had registered every buffer.
pub fn on_another_stack(context: &Context, usage: &Use, cache: &Cache) -> Option<Candidate> {
    usage.earlier_buffers.iter().find_map(|buffer| {
        let (record, release) = reuse(usage, buffer, cache.copy_threshold())?;
        let is_heard = buffer.is_heard_by(cache);
        // A buffer that outgrows the registration gets a new one.
        if is_heard
            || !buffer.record.span.outer_pages(context.trace.page_size()).contains(usage.span())
        {
            return None;
        }
        let story =
            blame_cache(context.stale_story(buffer, record, Some(usage)), release, cache, None);
        let finding = Finding {
            level: Level::Likely,
            message: format!(
                "on {}, {} would use a stale registration and transfer the wrong pages",
                cache.title,
                story.api(Role::Use)
            ),
            evidence: "the buffer lies inside an earlier buffer whose pages were released, and \
                       both messages are large enough to be sent by RDMA rather than copied"
                .into(),
            missing_link: Some(format!(
                "the trace holds no registration by {}. This prediction is based on {}",
                cache.title,
                cache.why_missed(release)
            )),
            ..story
        };
        Some(Candidate::from(finding))
    })
}

pub fn latent(context: &Context, usage: &Use) -> Option<Candidate> {
    let unregistered =
        |buffer: &&Holder| !buffer.was_registered && context.cache != CacheState::Off;
    usage.earlier_buffers.iter().rev().filter(unregistered).find_map(|buffer| {
        let (record, release) = reuse(usage, buffer, LATENT_BYTES)?;
        let is_unhooked = matches!(
            release.route,
            Route::Unseen | Route::File | Route::RemapOver | Route::DiscardLocked
        );
        if !is_unhooked && !release.by_driver {
            return None;
        }
        let story = context.stale_story(buffer, record, Some(usage));
        let missed_by: Vec<&str> = Cache::names()
            .filter(|name| !name.contains('+'))
            .filter(|name| Cache::named(name).is_some_and(|cache| !buffer.is_heard_by(&cache)))
            .collect();
        let who = match missed_by.len() {
            0 => "The known registration caches notice such a release, but another driver version \
                  or block size may release pages differently"
                .to_owned(),
            _ if is_unhooked => {
                "No cache that relies on memory hooks notices such a release".into()
            }
            _ => format!("These MPI stacks miss such a release: {}", missed_by.join(", ")),
        };
        let check = format!(
            "check whether your cluster's MPI is affected, by naming it after --as: pinwatch \
             analyze DIR --as {}",
            missed_by.first().unwrap_or(&"ucx")
        );
        let finding = Finding {
            level: Level::Latent,
            message: format!(
                "{} reused an address whose pages {} had released, which can corrupt data on a \
                 cluster with RDMA",
                story.api(Role::Use),
                story.api(Role::Release)
            ),
            evidence: "MPI used this address both before and after its pages were released".into(),
            missing_link: Some(
                "no registration cache held this buffer, so this run was unharmed".into(),
            ),
            cause: format!("{}. {who}", how_released(&story, release)),
            fault: "the program is correct. The bug would be in an MPI library whose registration \
                    cache misses the release"
                .into(),
            fixes: [code_cures(release), vec![check]].concat(),
            ..story
        };
        Some(Candidate::from(finding))
    })
}
