//! Judges a use that met a registration which the trace shows.

use pinwatch_trace::{Comparison, Event, Hold, Record, Remedy, Span, Transfer};

use super::blame::{blame_cache, blame_device_cache, blame_owner, blame_window};
use super::nccl;
use crate::libraries::{Cache, setup};
use crate::model::{Holder, Use};
use crate::report::{Finding, Level, Role, words};
use crate::rules::cross_rank::remote_access::{Question, RemoteAccess, Unanswered};
use crate::rules::{Candidate, Context};

/// The use met a real registration whose pages were gone.
pub fn observed(context: &Context, usage: &Use, holder: &Holder) -> Option<Candidate> {
    let (catalog, registration) = (&context.trace.catalog, holder.registration()?);
    let (record, release) = holder.release_of(usage.span())?;
    if registration.pinner != pinwatch_trace::Pinner::Network
        || usage.may_have_the_same_pages(release.route)
    {
        return None;
    }
    let story = context.stale_story(holder, record, Some(usage));
    if catalog.call(holder.record.site.call).starts_with("nccl") {
        return nccl::judge(context, usage, holder, story).map(Candidate::from);
    }
    // A program that asks UCX for a registration holds it, whatever the cache hears.
    let is_held = usage.is_exposure_of(holder) || story.api(Role::Registration) == "ucp_mem_map";
    let cache = setup::cache_behind(catalog, holder.record).filter(|_| !is_held);
    let blamed = match &cache {
        _ if usage.is_window_loss() && !usage.is_exposure_of(holder) => blame_window(story),
        Some(cache) if holder.is_on_device() => blame_device_cache(story, cache, context),
        Some(cache) => blame_cache(story, release, cache, Some(context)),
        None => blame_owner(story),
    };
    let message = match usage.is_window_loss() {
        true if usage.is_exposure_of(holder) => {
            "another process accessed released pages through a stale registration".into()
        }
        true => format!(
            "another rank accessed released pages through the window of {}",
            blamed.api(Role::Use)
        ),
        false => format!(
            "{} used a stale registration, which points to pages that had been released",
            blamed.api(Role::Use)
        ),
    };
    let blamed = context.despite_guard(Finding { message, ..blamed }, holder);
    let confirmed = |evidence: String| {
        Some(Candidate::from(Finding { level: Level::Confirmed, evidence, ..blamed.clone() }))
    };
    if usage.key_use(holder).is_some() {
        let key = registration.local_key;
        return confirmed(format!(
            "the network adapter was given the stale registration's key, {key:#x}"
        ));
    }
    let transfer = usage.transfer().filter(|_| usage.touches(record.span))?;
    let unanswered = match &cache {
        _ if usage.is_window_loss() && usage.record.get(Transfer::FINISHED) > 0 => {
            Unanswered::LikelyIfHidden
        }
        // Caches ask the driver whether a device block is still the same, so only a key accuses one.
        _ if usage.is_window_loss() || holder.is_on_device() => Unanswered::Dropped,
        cache => match suspect(context, usage, holder, cache.as_ref()?) {
            Ok(unanswered) => unanswered,
            Err(Proof(evidence)) => return confirmed(evidence.into()),
        },
    };

    // Peers may use any part of a window, and only a part that has gone does harm.
    let Span { start, end } = match transfer.hold {
        Hold::Exposure => usage.record.span.intersection(record.span),
        _ => usage.record.span,
    };
    let until = usage.completion.map_or(u64::MAX, |completion| completion.time);
    let question = Question {
        access: RemoteAccess {
            key: registration.remote_key,
            addresses: (start, end),
            times: (usage.record.time.min(if usage.is_window_loss() { record.time } else { u64::MAX }), until),
        },
        transfer: usage.record.seq,
        message: blamed.message.clone(),
        unanswered,
        is_for_whole_run: usage.is_exposure_of(holder),
        is_key_visible: context.history.posted_keys.contains(&{ registration.local_key }),
        is_key_shared: usage.fresh.iter().any(|it| matches!(it.event, Event::Registration(it) if it.remote_key == registration.remote_key)),
        can_be_cleared: usage.completion.is_some() && usage.count() == 1,
    };
    Some(Candidate { question: Some(question), finding: unproved(blamed, usage, unanswered) })
}

struct Proof(&'static str);

/// How likely it is that a transfer used a cache's stale registration, if no key shows it.
fn suspect(
    context: &Context,
    usage: &Use,
    holder: &Holder,
    cache: &Cache,
) -> Result<Unanswered, Proof> {
    // A cache deregisters lazily, inside the very call that would have used the registration.
    let finished = usage.completion.map_or(u64::MAX, |completion| completion.seq);
    let is_direct = usage.transfer().is_some_and(|it| it.direct);
    if !is_direct || holder.ended() < finished || is_superseded(context, usage, holder) {
        return Ok(Unanswered::Dropped);
    }
    let is_heard = setup::listened_hooks(&context.trace.catalog, cache).map(|hooks| {
        let repair = context.history.repair_of(holder.record);
        holder.heard.contains(&hooks)
            || repair.is_some_and(|it| it.record.seq < finished && it.has_reached(hooks))
    });
    let is_large = usage.message_bytes() > cache.copy_threshold();
    let receive = usage.outcome().filter(|_| usage.transfer().is_some_and(|it| it.access.writes()));
    if let Some(outcome) = receive.filter(|_| is_heard != Some(true)) {
        let missed_buffer = outcome.comparison == Comparison::Differs && usage.received().is_some();
        if outcome.wrote_new_pages && !outcome.wrote_old_pages {
            return Ok(Unanswered::Dropped);
        } else if outcome.wrote_old_pages || missed_buffer && is_large && is_heard.is_some() {
            return Err(Proof(
                "pinwatch kept a reference to the old pages (a page witness), which shows that \
                 the message went there and not to the buffer",
            ));
        }
    }
    // libfabric drops what it has heard of only at its next look into the cache.
    let was_told = || {
        context.history.repair_of(holder.record).is_some_and(|it| it.repair.remedy == Remedy::Told)
    };
    Ok(match is_heard.unwrap_or_else(|| holder.is_heard_by(cache) || was_told()) {
        true => Unanswered::Dropped,
        false if is_large => Unanswered::Likely,
        false => Unanswered::Latent,
    })
}

/// The finding as it stands if no peer confirms it.
fn unproved(finding: Finding, usage: &Use, unanswered: Unanswered) -> Finding {
    let size = words::bytes(usage.message_bytes());
    let (level, evidence, missing_link) = match unanswered {
        Unanswered::Latent => (
            Level::Latent,
            "the registration was still cached after its pages were released, and the new pages \
             were not registered"
                .to_owned(),
            format!(
                "this MPI library usually copies a message of {size}, which is safe. A larger \
                 message would use the old pages"
            ),
        ),
        Unanswered::LikelyIfHidden => (
            Level::Likely,
            "the window's pages were released while it was still registered, and an access epoch \
             ended on it afterwards"
                .to_owned(),
            "pinwatch could not see the job's RDMA operations, so the other ranks may not have \
             accessed that part of the window"
                .to_owned(),
        ),
        _ => (
            Level::Likely,
            format!(
                "the registration was still cached after its pages were released, the new pages \
                 were not registered, and a message of {size} is too large to be copied"
            ),
            "pinwatch saw no RDMA operation for this transfer, so the data may have gone another \
             way, such as through shared memory"
                .to_owned(),
        ),
    };
    let message = match level {
        Level::Latent => {
            format!(
                "{} used a buffer whose address has a stale registration",
                finding.api(Role::Use)
            )
        }
        _ => finding.message.clone(),
    };
    Finding { level, message, evidence, missing_link: Some(missing_link), ..finding }
}

/// The use would have met a stale registration, but that `--guard` told the cache.
pub fn repaired(context: &Context, usage: &Use) -> Option<Candidate> {
    usage.stale.iter().chain(&usage.earlier_buffers).find_map(|holder| {
        let (record, release) = holder.release_of(usage.span())?;
        let repaired =
            context.history.repair_of(record).filter(|it| it.repair.remedy == Remedy::Told)?;
        let cache = setup::cache_behind(&context.trace.catalog, repaired.holder.record)?;
        let is_in_place =
            usage.transfer()?.direct && usage.message_bytes() > cache.copy_threshold();
        if !is_in_place
            || !repaired.was_needed(&context.trace.catalog)
            || usage.may_have_the_same_pages(release.route)
        {
            return None;
        }
        let story = context.stale_story(&repaired.holder, record, Some(usage));
        let story = blame_cache(story, release, &cache, Some(context));
        let finding = Finding {
            message: format!(
                "repaired: {} reused an address whose registration had gone stale",
                story.api(Role::Use)
            ),
            evidence: "the cache missed the release, but --guard told the cache about it before \
                       this transfer"
                .into(),
            ..story
        };
        Some(Candidate::from(Context::thanks_to_guard(finding)))
    })
}

/// Whether newer registrations with the same adapter cover the buffer.
fn is_superseded(context: &Context, usage: &Use, holder: &Holder) -> bool {
    let domain = |record: &Record| match record.event {
        Event::Registration(registration) => Some((registration.pinner, registration.domain)),
        _ => None,
    };
    let newer = usage.fresh.iter().filter(|fresh| domain(fresh) == domain(holder.record));
    usage
        .span()
        .trimmed_to_pages(context.trace.page_size())
        .is_covered_by(newer.map(|fresh| fresh.span))
}
