//! Captured work runs nothing until its graph is launched.

use std::rc::Rc;

use arrayvec::ArrayVec;
use pinwatch_trace::Affects;

use super::order::Stream;
use super::work::Side;
use crate::host::{Cap, Gap, Host};
use crate::log::{BoundedMap, Log};

static LARGE_GRAPHS: Gap = Gap {
    name: "graphs",
    affects: Affects::Verdicts,
    text: "there were too many graphs, or too many copies in one, to follow their work",
};
const STEPS: Cap = Cap::lossy(4096, &LARGE_GRAPHS);
const GRAPHS: Cap = Cap::lossy(1 << 16, &LARGE_GRAPHS);

/// One copy or memset.
pub type Step = ArrayVec<Side, 2>;

struct Capture {
    /// The one that began it, and those that have joined it through its events.
    streams: Vec<Stream>,
    events: Vec<u64>,
    /// `None` once it holds anything that could signal the host or wait for it.
    steps: Option<Vec<Step>>,
}

pub struct Graphs {
    captures: Vec<Capture>,
    /// Both graphs and their executable forms.
    known: BoundedMap<u64, Rc<[Step]>>,
}

impl Default for Graphs {
    fn default() -> Self {
        Self { captures: Vec::new(), known: BoundedMap::new(GRAPHS) }
    }
}

/// Each of these returns whether the stream is being captured.
impl Graphs {
    #[inline]
    pub fn is_capturing(&self, stream: Stream) -> bool {
        self.captures.iter().any(|capture| capture.streams.contains(&stream))
    }

    /// The capture gets work that is not followed.
    #[inline]
    pub fn capture_unknown(&mut self, stream: Stream) -> bool {
        self.capture_of(stream).map(|capture| capture.steps = None).is_some()
    }

    #[inline]
    pub fn capture_work(
        &mut self,
        log: &mut Log<impl Host>,
        stream: Stream,
        sides: &[Side],
    ) -> bool {
        let Some(capture) = self.capture_of(stream) else { return false };
        capture.steps.take_if(|steps| !log.has_room(&STEPS, steps.len()));
        capture.steps.iter_mut().for_each(|steps| steps.push(sides.iter().copied().collect()));
        true
    }

    pub fn capture_record(&mut self, event: u64, stream: Stream, is_external: bool) -> bool {
        self.captures.iter_mut().for_each(|capture| capture.events.retain(|&it| it != event));
        let Some(capture) = self.capture_of(stream) else { return false };
        match is_external {
            true => capture.steps = None,
            false => capture.events.push(event),
        }
        true
    }

    pub fn capture_wait(&mut self, event: u64, stream: Stream) -> bool {
        match self.captures.iter_mut().find(|capture| capture.events.contains(&event)) {
            Some(capture) if capture.streams.contains(&stream) => {}
            Some(capture) => capture.streams.push(stream),
            None => return self.capture_unknown(stream),
        }
        true
    }
}

impl Graphs {
    pub fn is_capturing_anything(&self) -> bool {
        !self.captures.is_empty()
    }

    pub fn capture_unknown_anywhere(&mut self) {
        self.captures.iter_mut().for_each(|capture| capture.steps = None);
    }

    /// `is_whole`: the graph will hold nothing but what is captured.
    pub fn begin_capture(&mut self, stream: Stream, is_whole: bool) {
        self.take_capture(stream);
        let (streams, steps) = (vec![stream], is_whole.then(Vec::new));
        self.captures.push(Capture { streams, steps, events: Vec::new() });
    }

    pub fn end_capture(&mut self, log: &mut Log<impl Host>, stream: Stream, graph: Option<u64>) {
        let steps = self.take_capture(stream);
        graph.inspect(|&graph| self.define(log, graph, steps.map(Rc::from)));
    }

    pub fn steps(&self, handle: u64) -> Option<Rc<[Step]>> {
        self.known.get(&handle).cloned()
    }

    pub fn define(&mut self, log: &mut Log<impl Host>, handle: u64, steps: Option<Rc<[Step]>>) {
        self.known.remove(&handle);
        steps.map(|steps| self.known.insert(log, handle, steps));
    }

    pub fn forget_all(&mut self) {
        self.known.clear();
        self.capture_unknown_anywhere();
    }

    #[inline]
    fn capture_of(&mut self, stream: Stream) -> Option<&mut Capture> {
        self.captures.iter_mut().find(|capture| capture.streams.contains(&stream))
    }

    fn take_capture(&mut self, stream: Stream) -> Option<Vec<Step>> {
        let at = self.captures.iter().position(|capture| capture.streams[0] == stream)?;
        self.captures.swap_remove(at).steps
    }
}
