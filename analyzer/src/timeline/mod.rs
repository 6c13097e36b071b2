//! Draws a process's records as shapes on the plane of time and address, for the picture formats.

mod clock;
mod drawing;
mod generations;
mod stale_parts;
mod stories;
#[cfg(test)]
mod tests;
mod trim;

use pinwatch_trace::Gauge;

pub use self::stories::{story_across_ranks, story_of_candidate};
use crate::memory;
use crate::report::timeline::{OPEN, Timeline};
use crate::report::words::counted;
use crate::rules::{Candidate, Context};

/// `traces` is the number of processes that share the limit on shapes.
pub fn draw(context: &Context, candidates: &[Candidate], traces: usize) -> Timeline {
    let trace = context.trace;
    let room = trim::room(traces);
    let (clock, started) = (clock::Clock::of(trace), trace.identity.started);
    let (mut shapes, mut labels, given_up) = drawing::draw(context, &clock);

    let mut finder = stories::Finder::new(&shapes, &labels);
    let steps: Vec<_> = candidates.iter().map(|it| finder.find(&it.finding.events)).collect();
    let time = |step: &Option<usize>| step.map(|shape| shapes[shape].from);
    let step_times = steps.iter().map(|story| story.iter().map(time).collect()).collect();

    let pinned = memory::pinned::over_time(trace);
    let pinned = trim::thin(pinned, started, room / 2);
    let last_times = shapes.iter().map(|it| if it.to == OPEN { it.from } else { it.to });
    let end = last_times.chain(pinned.last().map(|it| it.0)).fold(clock.end(), u64::max);

    let steps: Vec<usize> = steps.into_iter().flatten().flatten().collect();
    let mut left_out = trim::shapes(&mut shapes, &mut labels, &steps, room);
    left_out.extend(given_up);
    let evicted = trace.gauge(Gauge::Evicted);
    left_out.extend((evicted > 0).then(|| {
        let events = counted(evicted, "earlier event");
        format!("{events}, all harmless, that the trace gave up for room (PINWATCH_MAX_MIB)")
    }));
    Timeline { started, end, labels, shapes, pinned, left_out, step_times }
}
