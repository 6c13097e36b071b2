//! Keeps a timeline within its share of memory, and says what it dropped.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use pinwatch_trace::{ALWAYS_COPIED_BYTES, SpanIndex};

use super::clock::MAX_TIME;
use crate::report::timeline::{Kind, Label, OPEN, Shape};
use crate::report::words::{self, counted};

pub const EXPORT: &str = "IPC export";

const SHAPES_IN_ALL: usize = 600_000;
const MAX_SHAPES: usize = 500_000;
const MIN_SHAPES: usize = 100;
/// How many steps at one address a shape is compared with.
const MAX_COMPARED: usize = 64;

/// How many shapes each of `processes` may keep.
pub fn room(processes: usize) -> usize {
    (SHAPES_IN_ALL / processes.max(1)).clamp(MIN_SHAPES, MAX_SHAPES)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Step,
    /// At a step's address and time.
    DuringStep,
    /// At a step's address, or in an exported block, which a finding across ranks may refer to.
    AtStepAddress,
    Lifetime,
    Transfer,
}

/// Keeps the `room` most needed shapes, and their labels. `steps` are positions among the shapes.
pub fn shapes(
    shapes: &mut Vec<Shape>,
    labels: &mut Vec<Label>,
    steps: &[usize],
    room: usize,
) -> Vec<String> {
    let mut priorities = priorities(shapes, labels, steps);
    let mut order: Vec<usize> = (0..shapes.len()).filter(|&it| priorities[it].is_some()).collect();
    let mut dropped: BTreeMap<&str, u64> = BTreeMap::new();
    if order.len() > room {
        // Shapes of similar size sort by address, so an address keeps all its history or none.
        order.select_nth_unstable_by_key(room, |&it| {
            (priorities[it], Reverse(shapes[it].span().len().checked_ilog2()), shapes[it].start, it)
        });
        for &it in &order[room..] {
            *dropped.entry(noun(labels[shapes[it].label as usize].kind)).or_default() += 1;
            priorities[it] = None;
        }
    }
    let mut priorities = priorities.into_iter();
    shapes.retain(|_| priorities.next().flatten().is_some());
    shapes.shrink_to_fit();

    let (all, mut new_ids) = (std::mem::take(labels), BTreeMap::new());
    for shape in shapes {
        shape.label = *new_ids.entry(shape.label).or_insert_with(|| {
            labels.push(all[shape.label as usize].clone());
            labels.len() as u32 - 1
        });
    }
    let counts = dropped.iter().map(|(noun, &count)| counted(count, noun));
    let sentence = format!(
        "{}, for want of room: a process keeps {room} shapes, those of its findings and the largest first",
        words::list_at_most(usize::MAX, counts)
    );
    (!dropped.is_empty()).then_some(sentence).into_iter().collect()
}

/// `None` for a shape that is never drawn.
fn priorities(shapes: &[Shape], labels: &[Label], steps: &[usize]) -> Vec<Option<Priority>> {
    let label = |shape: &Shape| &labels[shape.label as usize];
    let (mut of_steps, mut shared) = (SpanIndex::default(), SpanIndex::default());
    steps.iter().for_each(|&step| of_steps.insert(shapes[step].span(), step));
    for export in shapes.iter().filter(|shape| label(shape).what == EXPORT) {
        shared.insert(export.span(), ());
    }
    let priority = |shape: &Shape| {
        let (span, kind) = (shape.span(), label(shape).kind);
        let is_meanwhile = |step: usize| (shape.from..=shape.to).contains(&shapes[step].from);
        match kind {
            _ if shared.touches(span) => Some(Priority::AtStepAddress),
            Kind::Free => None,
            // Small finished transfers are not always read, and a picture must not depend on that.
            Kind::Transfer if span.len() <= ALWAYS_COPIED_BYTES && shape.to != OPEN => None,
            _ if of_steps.overlapping(span).take(MAX_COMPARED).any(is_meanwhile) => {
                Some(Priority::DuringStep)
            }
            _ if of_steps.touches(span) => Some(Priority::AtStepAddress),
            Kind::Transfer | Kind::Copy => Some(Priority::Transfer),
            _ => Some(Priority::Lifetime),
        }
    };
    let mut priorities: Vec<_> = shapes.iter().map(priority).collect();
    steps.iter().for_each(|&step| priorities[step] = Some(Priority::Step));
    priorities
}

fn noun(kind: Kind) -> &'static str {
    match kind {
        Kind::Pages | Kind::ImpliedPages => "generation",
        Kind::Registration => "registration",
        Kind::Stale => "stale part",
        Kind::Release | Kind::Free => "release",
        Kind::Transfer | Kind::Copy => "transfer",
        Kind::Remark => "other event",
    }
}

/// About `room` of the points of a count over time, with times since `started`. Of each run of
/// points the highest and the last stay, so the peak is exact.
pub fn thin(mut points: Vec<(u64, u64)>, started: u64, room: usize) -> Vec<(u64, u64)> {
    let mut latest = 0;
    for (time, _) in &mut points {
        latest = time.saturating_sub(started).clamp(latest, MAX_TIME);
        *time = latest;
    }
    let runs = points.chunks((2 * points.len()).div_ceil(room).max(1));
    let kept =
        |run: &[(u64, u64)]| [run.iter().max_by_key(|it| it.1).copied(), run.last().copied()];
    let mut kept: Vec<_> = runs.flat_map(kept).flatten().collect();
    kept.dedup();
    kept
}
