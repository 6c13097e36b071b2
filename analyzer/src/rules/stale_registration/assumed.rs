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
        if is_heard || !buffer.record.span.outer_pages(context.trace.page_size()).contains(usage.span()) {
            return None;
        }
        let story = blame_cache(context.stale_story(buffer, record, Some(usage)), release, cache, None);
        let finding = Finding {
            level: Level::Likely,
            message: format!("on {}, {} would go through a stale registration", cache.title, story.api(Role::Use)),
            evidence: "the buffer fits inside an earlier one whose pages were released, and neither is small enough to be copied".into(),
            missing_link: Some(format!("no registration by {} was observed: this rests on {}", cache.title, cache.why_missed(release))),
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
        let is_unhooked = matches!(release.route, Route::Unseen | Route::File | Route::RemapOver | Route::DiscardLocked);
        if !is_unhooked && !release.by_driver {
            return None;
        }
        let story = context.stale_story(buffer, record, Some(usage));
        let missed_by: Vec<&str> = Cache::names()
            .filter(|name| !name.contains('+'))
            .filter(|name| Cache::named(name).is_some_and(|cache| !buffer.is_heard_by(&cache)))
            .collect();
        let who = match missed_by.len() {
            0 => "the known caches hear that, but another driver version or size may go another way".to_owned(),
            _ if is_unhooked => "no cache that relies on hooks hears that".to_owned(),
            _ => format!("these stacks do not hear that: {}", missed_by.join(", ")),
        };
        let finding = Finding {
            level: Level::Latent,
            message: format!(
                "{} reused an address whose pages {} had released; `--as STACK` tells whether a stack would move the old ones",
                story.api(Role::Use),
                story.api(Role::Release)
            ),
            evidence: "the address was transferred before and after its pages were released".into(),
            missing_link: Some("no registration cache held this buffer, so this run was unharmed".into()),
            cause: format!("{}; {who}", how_released(&story, release)),
            fault: "the program's calls are legal; a cache that misses the release would be at fault".into(),
            fixes: [code_cures(release), vec![format!("judge this trace for your cluster: pinwatch analyze DIR --as {}", missed_by.first().unwrap_or(&"ucx"))]].concat(),
            ..story
        };
        Some(Candidate::from(finding))
    })
}
