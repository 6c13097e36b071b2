//! `--on-hazard`: prints a line, stops the process or aborts it, as soon as the tracker is sure.

use std::hash::BuildHasher;
use std::path::PathBuf;

use pinwatch_trace::{Exit, Site, facts};
use pinwatch_tracker::{Alarm, Hazard};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{Locked, Tracker, endings, record};
use crate::os::options::{self, OnHazard};
use crate::os::{sys, warning};

/// Telling the host's other ranks of a cause takes a descriptor. Later causes may be printed by each.
const SHARED_CAUSES: usize = 16;

const SHOWN_FRAMES: usize = 3;

static STATE: Locked<State> = Locked::new();

#[derive(Default)]
struct State {
    action: Option<OnHazard>,
    directory: PathBuf,
    causes: FxHashSet<u64>,
}

pub(super) fn prepare(tracker: &mut Tracker, directory: PathBuf) {
    if let action @ Some(_) = options::on_hazard() {
        tracker.enable_alarms();
        *STATE.get(tracker) = State { action, directory, causes: FxHashSet::default() };
    }
}

/// Runs after the step that has raised them, outside the tracker's lock.
#[cold]
#[inline(never)]
pub(super) fn act(name: &'static str) {
    let action = STATE.with(|state, tracker| {
        let mut action = None;
        while let Some(alarm) = tracker.take_alarm() {
            let places = places_of(tracker, &alarm);
            let cause = FxBuildHasher.hash_one((alarm.hazard, &places));
            if !alarm.sites.iter().any(|&site| is_librarys_copy(tracker, site))
                && state.causes.insert(cause)
            {
                action = state.action;
                state.announce(tracker, &alarm, places, cause);
            }
        }
        action
    });
    match action.flatten() {
        Some(OnHazard::Stop) => pause(),
        Some(OnHazard::Abort) => {
            record(|tracker| tracker.fact(facts::ABORTED_ON_HAZARD, ""));
            endings::note(name, Exit::Signal, libc::SIGABRT);
            std::process::abort()
        }
        _ => {}
    }
}

/// A library may copy the very buffers that it has in flight, in a thread of its own.
fn is_librarys_copy(tracker: &mut Tracker, site: Site) -> bool {
    tracker.call_name(site.call).starts_with("cuMemcpy")
        && tracker.host().stacks.is_through_library(site.stack)
}

/// The frames of both calls, up to the function that led to both. As in the report, these tell
/// apart two bugs behind one wrapper, but not the callers of one faulty function.
fn places_of(tracker: &mut Tracker, alarm: &Alarm) -> [Vec<String>; 2] {
    let mut places = alarm.sites.map(|site| tracker.host().stacks.places_of(site.stack));
    let [later, earlier] = &places;
    let shared = later.iter().rev().zip(earlier.iter().rev()).take_while(|(a, b)| a == b).count();
    let most = if earlier.is_empty() { SHOWN_FRAMES } else { usize::MAX };
    places.iter_mut().for_each(|it| it.truncate((it.len() - shared).clamp(1, most)));
    places
}

impl State {
    fn announce(&self, tracker: &Tracker, alarm: &Alarm, places: [Vec<String>; 2], cause: u64) {
        let is_shared = self.action == Some(OnHazard::Warn) && self.causes.len() <= SHARED_CAUSES;
        if is_shared && !warning::is_first_of_job(&format!("hazard-{cause:x}")) {
            return;
        }
        let [later, earlier] = [0, 1].map(|side| {
            let name = match tracker.call_name(alarm.sites[side].call) {
                facts::INSTRUCTION => "an instruction",
                "unknown" => "a release that bypassed libc",
                name => name,
            };
            match &places[side][..places[side].len().min(SHOWN_FRAMES)] {
                [] => name.to_owned(),
                shown => format!("{name} at {}", shown.join(" from ")),
            }
        });
        let (rule, what) = describe(alarm.hazard, &later, &earlier);
        let (pid, host) = (std::process::id(), sys::text_of(&sys::system_names().nodename));
        let who = match tracker.stated(facts::RANK).or(tracker.stated(facts::LAUNCHER_RANK)) {
            Some(rank) => format!("rank {rank}"),
            None => format!("process {pid}"),
        };
        let action = match self.action {
            Some(OnHazard::Stop) => format!(
                " It is paused: on {host}, attach with `gdb -p {pid}`, or go on with `kill -CONT {pid}`."
            ),
            Some(OnHazard::Abort) => " Aborting.".into(),
            _ => String::new(),
        };
        let line = format!(
            "pinwatch: {rule} in {who}: {what} ({} bytes at {:#x}).{action} For source lines and \
             the cure: pinwatch analyze {:?}",
            alarm.span.len(),
            alarm.span.start,
            self.directory,
        );
        warning::print(&(line.replace(char::is_control, "?") + "\n"));
    }
}

fn describe(hazard: Hazard, later: &str, earlier: &str) -> (&'static str, String) {
    let (rule, relation, rest) = match hazard {
        Hazard::StaleRegistration => {
            ("stale-registration", "uses a network registration whose pages", "has released")
        }
        Hazard::StaleCudaRegistration => {
            ("stale-cuda-registration", "uses a CUDA registration whose pages", "has released")
        }
        Hazard::FreedInFlight => ("freed-in-flight", "frees memory that", "still has in flight"),
        Hazard::FrameGone => {
            ("freed-in-flight", "finds that the stack frame is gone in which", "has a buffer")
        }
        Hazard::UseAfterRelease => ("use-after-release", "uses memory that", "has freed"),
        Hazard::OutOfBounds => {
            return ("out-of-bounds", format!("{later} runs past the end of its block"));
        }
        Hazard::OverlappingBuffers => {
            ("overlapping-buffers", "uses bytes that", "still has in flight")
        }
        Hazard::UnsynchronizedGpuWork => {
            ("unsynchronized-gpu-work", "uses a buffer before the work of", "was waited for")
        }
        Hazard::AccessInFlight => {
            ("access-in-flight", "touches a buffer that", "still has in flight")
        }
        Hazard::ModifiedInFlight => {
            ("modified-in-flight", "finds that a buffer changed while", "had it in flight")
        }
    };
    (rule, format!("{later} {relation} {earlier} {rest}"))
}

fn pause() {
    let (process, thread) = (std::process::id() as usize, sys::thread_id() as usize);
    // SAFETY: these take no pointers. The first lets a debugger attach that is not our parent.
    unsafe {
        let _ = sys::call(libc::SYS_prctl, [libc::PR_SET_PTRACER as usize, usize::MAX]);
        let _ = sys::call(libc::SYS_tgkill, [process, thread, libc::SIGSTOP as usize]);
    }
}
