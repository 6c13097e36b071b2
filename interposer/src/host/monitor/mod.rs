//! The kernel monitor, which hears every release in the mappings that it watches.
//!
//! It watches whole mappings, since watching a part would split them, and `mremap` would fail.

mod announced;
mod readers;
mod sleepers;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8};

use pinwatch_trace::Span;
use pinwatch_tracker::{Cap, Releaser, Report};
use rangemap::RangeMap;

pub use self::announced::announce;
use self::readers::Heard;
pub use self::sleepers::route_of_advice;
use super::stacks::Stacks;
use crate::os::descriptors::{self, Descriptor};
use crate::os::{elf, mappings, options, sys, userfault, valgrind};

/// A watched mapping no longer merges with its neighbours, and Linux allows a process 65,530.
/// Lossless, since the buffers in later ones are left to page witnesses.
const MAPPINGS: Cap = Cap::lossless(8192, "monitored-mappings");

/// Why the monitor must not run.
#[derive(Clone, Copy)]
pub enum Obstacle {
    Setting = 1,
    Tool,
    OtherMonitor,
    Gpu,
}

const OBSTACLES: [&str; 4] = [
    "PINWATCH_MONITOR turns it off",
    "it cannot run under valgrind or a sanitizer",
    "the job uses a userfaultfd of its own",
    "a GPU can reach pageable memory, which its driver refuses under a userfaultfd",
];

/// Zero, or the first [`Obstacle`].
static OBSTACLE: AtomicU8 = AtomicU8::new(0);
static HAS_STARTED: AtomicBool = AtomicBool::new(false);
/// The userfaultfd's place among our descriptors while anything may be watched, or else -1.
static PLACE: AtomicI32 = AtomicI32::new(-1);

#[derive(Default)]
pub struct Monitor {
    /// The mappings that are known to be watched. A moved one may be watched too.
    watched: RangeMap<u64, Watched>,
    /// Why it has ended, until the tracker has been told.
    ending: Option<String>,
    has_ended: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Watched {
    /// Keeps neighbours apart in the map, so that they can be counted.
    start: u64,
    is_shared: bool,
    is_anonymous: bool,
    is_communal: bool,
}

/// Whether it has ever watched anything in this process, or in the one that this was forked from.
#[inline]
pub fn has_started() -> bool {
    HAS_STARTED.load(Relaxed)
}

/// Whether [`Monitor::next_report`] may have something to say.
#[inline(always)]
pub fn has_news() -> bool {
    readers::HAS_NEWS.load(SeqCst)
}

/// Runs before the trace starts, since it asks the loader.
pub fn look_for_obstacles() {
    let sanitizers = ["__asan_init", "__tsan_init", "__msan_init", "__lsan_init"];
    if options::is_turned_off(c"PINWATCH_MONITOR") {
        forbid(Obstacle::Setting);
    } else if valgrind::is_present() || sanitizers.iter().any(|it| elf::first(it).is_some()) {
        forbid(Obstacle::Tool);
    }
}

/// Whether threads that libc does not know of may run.
pub fn allows_threads() -> bool {
    ![Obstacle::Setting as u8, Obstacle::Tool as u8].contains(&OBSTACLE.load(SeqCst))
}

/// From now on nothing more is watched.
pub fn forbid(obstacle: Obstacle) {
    let _ = OBSTACLE.compare_exchange(0, obstacle as u8, SeqCst, SeqCst);
}

/// Takes all mappings out of the monitor. It needs no tracker, which may have stopped.
pub fn unwatch_all() {
    let place = PLACE.swap(-1, SeqCst);
    match usize::try_from(place).map(descriptors::still_ours) {
        Err(_) => {}
        Ok(None) => readers::end(),
        Ok(Some(fd)) => {
            for mapping in mappings::over(Span { start: 0, end: u64::MAX }) {
                let _ = userfault::unregister(fd, mapping.span);
            }
        }
    }
    readers::HAS_NEWS.fetch_or(place >= 0, SeqCst);
}

/// For a forked child, in which the kernel has ended all watches.
pub fn reset() {
    PLACE.store(-1, Relaxed);
    announced::reset();
    readers::reset();
}

/// `None` if it is not running, or the program has closed the descriptor.
fn fd() -> Option<i32> {
    descriptors::still_ours(usize::try_from(PLACE.load(SeqCst)).ok()?)
}

impl Monitor {
    /// Returns whether every release of `span` will be reported. A hole in a file is not.
    pub fn watch(&mut self, span: Span) -> bool {
        if !self.has_ended && self.watched.gaps(&span.range()).next().is_some() {
            self.watch_mappings(span).unwrap_or_else(|reason| self.end(reason));
        }
        // A static array may begin in the last page of its file's data.
        let span = span.trimmed_to_pages(sys::page());
        !self.has_ended
            && self.watched.gaps(&span.range()).next().is_none()
            && self.watched.overlapping(span.range()).all(|(_, it)| it.is_anonymous)
    }

    fn watch_mappings(&mut self, span: Span) -> Result<(), String> {
        obstacle().map_or(Ok(()), Err)?;
        if PLACE.load(SeqCst) < 0 {
            start().map_err(|error| {
                format!(
                    "userfaultfd is not available: {}",
                    std::io::Error::from_raw_os_error(error)
                )
            })?;
        }
        let fd = fd().ok_or("the program has closed its descriptor")?;
        let may_watch = MAPPINGS.check(self.watched.len()).is_ok();
        for mapping in may_watch.then(|| mappings::over(span)).into_iter().flatten() {
            let mappings::Mapping { span, is_shared, is_anonymous, is_communal, .. } = mapping;
            match userfault::register(fd, span) {
                Ok(_) => {
                    let watched =
                        Watched { start: span.start, is_shared, is_anonymous, is_communal };
                    self.watched.insert(span.range(), watched)
                }
                Err(libc::EBUSY) => {
                    return Err(OBSTACLES[Obstacle::OtherMonitor as usize - 1].into());
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn end(&mut self, reason: String) {
        // Unregistering a mapping would take it from another userfaultfd too.
        let fd = fd();
        if let Some(fd) = fd.filter(|_| PLACE.swap(-1, SeqCst) >= 0) {
            self.watched
                .iter()
                .for_each(|(it, _)| _ = userfault::unregister(fd, it.clone().into()));
        }
        unwatch_all();
        (self.has_ended, self.ending) = (true, Some(reason));
        readers::HAS_NEWS.store(true, SeqCst);
    }

    pub fn await_reports(&self, span: Span) {
        // The main heap hands out no address while it shrinks, and most temporaries lie there.
        let is_in_heap = span.end <= sys::heap_end()
            && self.watched.get(&span.start).is_some_and(|it| it.is_communal);
        if !is_in_heap
            && let Some(fd) = fd()
            && !readers::wait_until(|| !userfault::is_event_due(fd))
        {
            readers::HAS_LOST.store(true, SeqCst);
        }
    }

    pub fn next_report(&mut self, stacks: &mut Stacks) -> Option<Report> {
        while let Some(heard) = readers::next() {
            if let Some(releaser) = self.judge(heard, stacks) {
                return Some(Report::Release {
                    span: heard.event.span,
                    cutoff: heard.cutoff,
                    releaser,
                });
            }
        }
        if readers::HAS_LOST.swap(false, SeqCst) {
            self.watched.clear();
            return Some(Report::Loss);
        }
        if let Some(reason) = obstacle().filter(|_| !self.has_ended) {
            (self.has_ended, self.ending) = (true, Some(reason));
        }
        self.ending.take().map(Report::End)
    }

    /// `None` if a wrapper reports it, or no page has gone.
    fn judge(&mut self, heard: Heard, stacks: &mut Stacks) -> Option<Releaser> {
        let Heard { event, is_announced, sleeper, .. } = heard;
        let range = Some(event.span.range()).filter(|it| !it.is_empty())?;
        if !event.is_advice {
            self.watched.remove(range);
        } else if self.watched.get(&range.start).is_some_and(|it| it.is_shared) {
            // Shared memory keeps its pages, and finds them again at the next touch.
            sleeper.map_or(!sys::is_resident(range.start), |it| it.is_removal).then_some(())?;
        }
        (!is_announced).then_some(())?;
        let Some(sleeper) = sleeper else { return Some(Releaser::Unknown) };
        let route = sleeper.route?;
        Some(match stacks.is_heard_code(sleeper.place) {
            true => Releaser::Libc(route),
            false => Releaser::Instruction(stacks.id_of(&[sleeper.place])),
        })
    }
}

fn obstacle() -> Option<String> {
    Some(OBSTACLES[usize::from(OBSTACLE.load(SeqCst)).checked_sub(1)?].into())
}

fn start() -> sys::Result<()> {
    let descriptor = Descriptor::adopt(userfault::open()?)?;
    readers::start(descriptor.fd())?;
    PLACE.store(descriptor.keep_for_good() as i32, SeqCst);
    HAS_STARTED.store(true, SeqCst);
    Ok(())
}
