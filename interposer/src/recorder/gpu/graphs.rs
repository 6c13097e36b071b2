//! Captured work runs nothing until its graph is launched.

use std::rc::Rc;

use arrayvec::ArrayVec;
use rustc_hash::FxHashMap;

use super::order::Stream;
use super::shape::Side;
use super::work::Work;
use crate::recorder::{Caller, Recorder};

/// A graph with more copies and memsets, and any graph beyond so many, is not looked into.
const MAX_STEPS: usize = 64;
const MAX_GRAPHS: usize = 4096;

type Step = ArrayVec<Side, 2>;

#[derive(Default)]
struct Capture {
    /// The one that began it, and those that have joined it through its events.
    streams: Vec<Stream>,
    events: Vec<u64>,
    /// `None` once it holds anything that could signal the host or wait for it.
    steps: Option<Vec<Step>>,
}

#[derive(Default)]
pub struct Graphs {
    captures: Vec<Capture>,
    /// Both graphs and their executable forms.
    known: FxHashMap<u64, Rc<[Step]>>,
}

/// Each of these returns whether the stream is being captured.
impl Graphs {
    #[inline]
    fn of(&mut self, stream: Stream) -> Option<&mut Capture> {
        self.captures.iter_mut().find(|capture| capture.streams.contains(&stream))
    }

    #[inline]
    pub fn spoil(&mut self, stream: Stream) -> bool {
        self.of(stream).map(|capture| capture.steps = None).is_some()
    }

    #[inline]
    pub fn capture_work(&mut self, work: &Work) -> bool {
        let Some(capture) = self.of(work.stream) else { return false };
        capture.steps.take_if(|steps| {
            steps.push(work.sides.iter().copied().collect());
            steps.len() > MAX_STEPS
        });
        true
    }

    pub fn capture_record(&mut self, event: u64, stream: Stream, is_external: bool) -> bool {
        self.captures.iter_mut().for_each(|capture| capture.events.retain(|&it| it != event));
        let Some(capture) = self.of(stream) else { return false };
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
            None => return self.spoil(stream),
        }
        true
    }
}

impl Graphs {
    pub fn spoil_all(&mut self) {
        self.captures.iter_mut().for_each(|capture| capture.steps = None);
    }

    fn define(&mut self, handle: u64, steps: Option<Rc<[Step]>>) {
        self.known.remove(&handle);
        self.known.extend(steps.filter(|_| self.known.len() < MAX_GRAPHS).map(|it| (handle, it)));
    }
}

impl Recorder {
    pub fn is_capturing_anything(&self) -> bool {
        !self.gpu.graphs.captures.is_empty()
    }

    #[inline]
    pub fn is_capturing(&self, stream: Stream) -> bool {
        self.gpu.graphs.captures.iter().any(|capture| capture.streams.contains(&stream))
    }

    /// `is_whole`: the graph will hold nothing but what is captured.
    pub fn capture_began(&mut self, stream: Stream, is_whole: bool) {
        self.capture_ended(stream, None);
        let (streams, steps) = (vec![stream], is_whole.then(Vec::new));
        self.gpu.graphs.captures.push(Capture { streams, steps, events: Vec::new() });
    }

    pub fn capture_ended(&mut self, stream: Stream, graph: Option<u64>) {
        let graphs = &mut self.gpu.graphs;
        let at = graphs.captures.iter().position(|capture| capture.streams[0] == stream);
        let steps = at.and_then(|at| graphs.captures.swap_remove(at).steps);
        graph.inspect(|&graph| graphs.define(graph, steps.map(Rc::from)));
    }

    pub fn graph_instantiated(&mut self, executable: u64, graph: u64) {
        let steps = self.gpu.graphs.known.get(&graph).cloned();
        self.gpu.graphs.define(executable, steps);
    }

    pub fn graph_destroyed(&mut self, handle: u64) {
        self.gpu.graphs.define(handle, None);
    }

    /// Some graph was edited, node by node.
    pub fn forget_graphs(&mut self) {
        self.gpu.graphs.known.clear();
        self.gpu.graphs.spoil_all();
    }

    pub fn graph_launched(&mut self, caller: Caller, executable: u64, stream: Stream) {
        let Some(steps) = self.gpu.graphs.known.get(&executable).cloned() else {
            return self.gated(stream);
        };
        self.gpu.order.advance(stream);
        for sides in steps.iter() {
            let work = Work { caller, stream, is_async: true, sides };
            let mut begun = self.begin_work(&work);
            let is_unfollowed = std::mem::take(&mut begun.waits);
            self.end_work(&work, &begun, 0);
            if is_unfollowed {
                self.gated(stream);
            }
        }
    }
}
