//! A transfer through a network registration whose pages were released.

use pinwatch_trace::{Comparison, Event, Hold, Record, Release, Remedy, Route, Span, Transfer};

use super::cross_rank::remote_access::{Question, RemoteAccess, Unanswered};
use super::{Candidate, Check, Context, Rule};
use crate::libraries::{Cache, Family, cures, setup};
use crate::model::{Holder, Use};
use crate::report::{CacheState, Finding, Level, Role, words};

pub static RULE: Rule = Rule {
    name: "stale-registration",
    summary: "A transfer went through a network registration whose pages had been released.",
    cause: &[Role::Release],
    shown_at: Role::Release,
    check: Check::WithPeers(check),
    explanation: "\
An RDMA adapter moves bytes to and from pages that were registered with it. That is slow to set
up, so MPI libraries cache registrations by address, and rely on hooks to hear when memory is
released. If a release escapes the hooks and the address comes back, the next transfer moves the
old pages: a send delivers old data, and a receive leaves its buffer unwritten. No call fails.

## Example

    cudaHostAlloc(&halo, bytes, 0);
    MPI_Send(halo, ...);              // registered, and the registration is kept
    cudaFreeHost(halo);               // the cache may not hear this
    cudaHostAlloc(&halo, bytes, 0);   // the same address, other pages
    MPI_Send(halo, ...);              // sends the old pages

## Cure

Allocate the buffer once, at its largest size. Or take it from posix_memalign, pin it with
cudaHostRegister, and call cudaHostUnregister before free, which every cache hears.

With no rebuild, turn the cache off. The finding names the setting for your stack:
OMPI_MCA_mpi_leave_pinned=0, UCX_RCACHE_ENABLE=n or FI_MR_CACHE_MAX_COUNT=0. Or keep the cache
on, and run the job under `pinwatch record --guard`.

## Levels

- confirmed: a work request carried the stale key, a receive was seen to miss its buffer, or
  `--verify` found the message corrupt.
- likely: the registration outlived its pages and the transfer, and the message was too large to
  be copied, but the adapter's work was hidden. Also every finding that `--as` adds.
- latent: no cache held the buffer in this run, but more than 12 KiB were transferred, released by
  a CUDA call or around libc, and transferred again. `analyze --as STACK` judges it for a stack.
  Also a finding that `--guard` repaired.

## Blind spots

A release that bypasses libc is noticed by sampling the first and last page of a buffer, so one
that spares both, or after which they hold the same bytes, is missed. Where no cache is running, a
release from a library opened with RTLD_DEEPBIND looks like a raw system call. At most 64 buffers
are sampled at a time. If a registered one goes without and is used again while a cache is on, the
report is incomplete.
",
};

/// A transfer of up to this size gives no latent finding, since stacks copy it.
const LATENT_BYTES: u64 = 12 << 10;

fn check(context: &Context) -> Vec<Candidate> {
    let catalog = &context.trace.catalog;
    let is_unobserved = setup::is_on_slingshot(catalog) && context.cache == CacheState::On;
    let unobserved = is_unobserved.then(|| setup::cache_of(catalog, Family::Libfabric));
    let judge = |usage: &Use| {
        let observed = usage.stale.iter().filter_map(|holder| observed(context, usage, holder));
        let mut observed: Vec<Candidate> = observed.collect();
        // Which of several stale registrations was used may be known only to a peer.
        if let Some(proof) = observed.iter().rposition(|it| it.question.is_none()) {
            observed = vec![observed.swap_remove(proof)];
        }
        let is_standing = |it: &&mut Candidate| it.unanswered() > Some(Unanswered::Dropped);
        observed.sort_by_key(|it| it.unanswered());
        observed
            .iter_mut()
            .rev()
            .filter(is_standing)
            .skip(1)
            .for_each(Candidate::only_if_confirmed);
        let hypothetical = match context.assumed.or(unobserved.as_ref()) {
            Some(cache) => on_another_stack(context, usage, cache),
            None => {
                latent(context, usage).filter(|_| observed.is_empty() && !usage.is_window_loss())
            }
        };
        observed.into_iter().chain(hypothetical).chain(repaired(context, usage))
    };
    context.history.uses.iter().flat_map(judge).collect()
}

/// The use met a real registration whose pages were gone.
fn observed(context: &Context, usage: &Use, holder: &Holder) -> Option<Candidate> {
    let (catalog, registration) = (&context.trace.catalog, holder.registration()?);
    let (record, release) = holder.release_of(usage.span())?;
    if registration.pinner != pinwatch_trace::Pinner::Network
        || usage.may_have_the_same_pages(release.route)
    {
        return None;
    }
    let cache = setup::cache_behind(catalog, holder.record);
    let story = context.stale_story(holder, record, Some(usage));
    let blamed = match &cache {
        _ if usage.is_window_loss() => blame_window(story),
        Some(cache) => blame_cache(story, release, cache, Some(context)),
        None => blame_owner(story),
    };
    let message = match usage.is_window_loss() {
        true => format!(
            "a peer's access to the window of {} went to pages that had been released",
            blamed.api(Role::Use)
        ),
        false => format!(
            "{} went through a stale registration, to pages that had been released",
            blamed.api(Role::Use)
        ),
    };
    let blamed = context.despite_guard(Finding { message, ..blamed }, holder);
    let confirmed = |evidence: String| {
        Some(Candidate::from(Finding { level: Level::Confirmed, evidence, ..blamed.clone() }))
    };
    if usage.key_use(holder).is_some() {
        let key = registration.local_key;
        return confirmed(format!("the adapter was given the stale registration's key, {key:#x}"));
    }
    let transfer = usage.transfer().filter(|_| usage.touches(record.span))?;
    let unanswered = match &cache {
        _ if usage.is_window_loss() && usage.record.get(Transfer::FINISHED) > 0 => {
            Unanswered::LikelyIfHidden
        }
        _ if usage.is_window_loss() => Unanswered::Dropped,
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
                "a page witness shows that the message went to the old pages, not to the buffer",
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
            "the registration outlived its pages, and nothing replaced it".to_owned(),
            format!("this stack usually copies a message of {size}; a larger one would move the old pages"),
        ),
        Unanswered::LikelyIfHidden => (
            Level::Likely,
            "the window's registration outlived its pages, and an epoch ended on it afterwards".to_owned(),
            "no work request was seen, so the peers may have left that part of the window alone".to_owned(),
        ),
        _ => (
            Level::Likely,
            format!("the registration outlived its pages, nothing replaced it, and {size} are too many to be copied"),
            "no work request was seen for this transfer, so it may have gone another way, such as shared memory".to_owned(),
        ),
    };
    let message = match level {
        Level::Latent => {
            format!("{} used a buffer that lies under a stale registration", finding.api(Role::Use))
        }
        _ => finding.message.clone(),
    };
    Finding { level, message, evidence, missing_link: Some(missing_link), ..finding }
}

/// The use would have met a stale registration, but that `--guard` told the cache.
fn repaired(context: &Context, usage: &Use) -> Option<Candidate> {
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
            evidence: "the cache missed the release, and --guard told it before this transfer"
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
fn on_another_stack(context: &Context, usage: &Use, cache: &Cache) -> Option<Candidate> {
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

fn latent(context: &Context, usage: &Use) -> Option<Candidate> {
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

fn how_released(story: &Finding, release: Release) -> String {
    let how = match release.route {
        Route::Unmap => "by unmapping them",
        Route::Overlay => "by laying a fixed mapping over them",
        Route::Discard => "by discarding them with madvise",
        Route::DiscardLocked => "with MADV_DONTNEED_LOCKED",
        Route::Remap => "by moving them with mremap",
        Route::RemapOver => "by moving other pages over them with mremap",
        Route::Detach => "by detaching their segment",
        Route::Heap => "by giving heap memory back to the kernel",
        Route::File => "by cutting them out of their file, which unmaps nothing",
        Route::Unseen => "by a route that bypasses libc, such as a raw system call",
    };
    format!("{} released the pages {how}", story.api(Role::Release))
}

/// `observed` is the process, if it really ran with that cache.
fn blame_cache(
    story: Finding,
    release: Release,
    cache: &Cache,
    observed: Option<&Context>,
) -> Finding {
    let (how, title) = (how_released(&story, release), &cache.title);
    let (cause, fault) = if cache.hears_release(release.route, release.by_driver) {
        (
            format!(
                "{how}. The hooks of {title} should hear that, yet its cache kept the registration"
            ),
            "a library's: the hooks were displaced by another library's, or a component promised to forward releases and did not",
        )
    } else {
        (
            format!(
                "{how}. The hooks of {title} do not hear that, so its cache keeps the registration"
            ),
            "a library's: the program's calls are legal, and the cache assumes that it hears of every release",
        )
    };
    let catalog = observed.map(|context| &context.trace.catalog);
    let (cure, guard) = (cures::turn_off(cache, catalog), cures::guard(cache, catalog));
    let fixes = [cure.advice].into_iter().chain(guard).chain(code_cures(release)).collect();
    Finding { cause, fault: fault.into(), fixes, settings: cure.settings, ..story }
}

fn blame_window(story: Finding) -> Finding {
    Finding {
        cause: format!("{} released pages of a window, which keeps the registration that it was made with", story.api(Role::Release)),
        fault: "the program's: a window's memory must stay until the window is freed".into(),
        fixes: vec!["release the memory only after MPI_Win_free or MPI_Win_detach; to clear a window, use memset".into()],
        ..story
    }
}

/// Blames the program or library that made a registration itself, outside any cache.
fn blame_owner(story: Finding) -> Finding {
    Finding {
        cause: format!("{} released the pages while they were still registered", story.api(Role::Release)),
        fault: "the program's, or that of the library that registered the memory: no cache of MPI's was involved".into(),
        fixes: vec!["deregister the memory (ibv_dereg_mr, ncclCommDeregister) before releasing it".into()],
        ..story
    }
}

fn code_cures(release: Release) -> Vec<String> {
    let other = match release.route {
        _ if release.by_driver => {
            "or take it from posix_memalign, pin it with cudaHostRegister, and call cudaHostUnregister before free"
        }
        Route::File => {
            "or unmap the buffer before its file loses the pages, and map it again afterwards"
        }
        Route::Unmap | Route::Heap => "or remove the other library that hooks memory calls",
        _ => "or release it with libc's munmap or free, which caches hear",
    };
    vec![format!(
        "in the code: allocate the buffer once, at its largest size, and keep it; {other}"
    )]
}
