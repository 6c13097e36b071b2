//! Graphs, whether captured or built node by node. Their work runs nothing until they are launched.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use arrayvec::ArrayVec;
use pinwatch_trace::Affects;
use rustc_hash::FxHashMap;

use super::launch::Argument;
use super::work::{Operation, Side};
use crate::host::{Cap, Gap, Host};
use crate::log::{BoundedMap, Log};
use crate::transfers::Stream;

static LARGE_GRAPHS: Gap = Gap {
    name: "graphs",
    affects: Affects::Verdicts,
    text: "there were too many graphs, or too many nodes in one, to follow their work",
};
const STEPS: Cap = Cap::lossy(1 << 18, &LARGE_GRAPHS);
const GRAPHS: Cap = Cap::lossy(1 << 16, &LARGE_GRAPHS);

#[derive(Clone)]
pub enum Step {
    /// A copy or memset.
    Work(ArrayVec<Side, 2>),
    Kernel(Vec<Argument>),
    Operation(Rc<Operation>),
}

/// A `step` of `None` is one that is not followed, after which nothing of its graph is.
pub enum GraphEvent {
    /// `is_whole`: the graph will hold nothing but what is captured.
    CaptureBegan {
        stream: Stream,
        is_whole: bool,
    },
    CaptureEnded {
        stream: Stream,
        graph: Option<u64>,
    },
    Created {
        graph: u64,
    },
    /// A clone, or an executable that was made or updated from `graph`.
    Copied {
        copy: u64,
        graph: u64,
        is_executable: bool,
    },
    Destroyed {
        handle: u64,
    },
    /// A node was added to a graph, or changed in an executable.
    NodeSet {
        handle: u64,
        node: u64,
        step: Option<Step>,
        is_new: bool,
    },
    ChildAdded {
        graph: u64,
        child: u64,
    },
    /// A node was changed in its graph, which the call does not name.
    NodeChanged {
        node: u64,
        step: Option<Step>,
    },
}

#[derive(Clone, Default)]
pub struct Graph {
    /// By node. A step whose node is not known has a number below any handle.
    steps: BTreeMap<u64, Step>,
    arguments: OnceCell<Vec<Argument>>,
}

struct Capture {
    /// The one that began it, and those that have joined it through its events.
    streams: Vec<Stream>,
    events: Vec<u64>,
    /// `None` once it holds anything that is not followed.
    graph: Option<Graph>,
}

pub struct Graphs {
    captures: Vec<Capture>,
    /// Both graphs and executables, each with whether it is the second.
    known: BoundedMap<u64, (Rc<Graph>, bool)>,
    /// The graph of each node that was added by a call of its own.
    owners: FxHashMap<u64, u64>,
}

impl Default for Graphs {
    fn default() -> Self {
        Self { captures: Vec::new(), known: BoundedMap::new(GRAPHS), owners: Default::default() }
    }
}

impl Graph {
    pub fn copies(&self) -> impl Iterator<Item = &[Side]> {
        self.steps
            .values()
            .filter_map(|it| if let Step::Work(it) = it { Some(&it[..]) } else { None })
    }

    pub fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.steps
            .values()
            .filter_map(|it| if let Step::Operation(it) = it { Some(&**it) } else { None })
    }

    /// Those of all its kernels.
    pub fn arguments(&self) -> &[Argument] {
        self.arguments.get_or_init(|| {
            let kernels = self.steps.values().filter_map(|step| match step {
                Step::Kernel(arguments) => Some(arguments),
                _ => None,
            });
            let mut all: Vec<Argument> = kernels.flatten().copied().collect();
            Argument::sort(&mut all);
            all
        })
    }

    /// Returns whether there was room.
    fn set(&mut self, log: &mut Log<impl Host>, node: Option<u64>, step: Step) -> bool {
        self.arguments.take();
        self.steps.insert(node.unwrap_or(self.steps.len() as u64), step);
        log.has_room(&STEPS, self.steps.len())
    }
}

/// Each of these returns whether the stream is being captured.
impl Graphs {
    #[inline]
    pub fn is_capturing(&self, stream: Stream) -> bool {
        self.captures.iter().any(|capture| capture.streams.contains(&stream))
    }

    /// `step` gives `None` for work that is not followed.
    #[inline]
    pub fn capture(
        &mut self,
        log: &mut Log<impl Host>,
        stream: Stream,
        step: impl FnOnce() -> Option<Step>,
    ) -> bool {
        let Some(capture) = self.capture_of(stream) else { return false };
        capture.graph.take_if(|graph| !step().is_some_and(|step| graph.set(log, None, step)));
        true
    }

    pub fn capture_record(&mut self, event: u64, stream: Stream, is_external: bool) -> bool {
        self.captures.iter_mut().for_each(|capture| capture.events.retain(|&it| it != event));
        let Some(capture) = self.capture_of(stream) else { return false };
        match is_external {
            true => capture.graph = None,
            false => capture.events.push(event),
        }
        true
    }

    pub fn capture_wait(&mut self, event: u64, stream: Stream) -> bool {
        match self.captures.iter_mut().find(|capture| capture.events.contains(&event)) {
            Some(capture) if capture.streams.contains(&stream) => {}
            Some(capture) => capture.streams.push(stream),
            None => return self.capture_of(stream).map(|it| it.graph = None).is_some(),
        }
        true
    }
}

impl Graphs {
    pub fn is_capturing_anything(&self) -> bool {
        !self.captures.is_empty()
    }

    pub fn capture_unknown_anywhere(&mut self) {
        self.captures.iter_mut().for_each(|capture| capture.graph = None);
    }

    pub fn get(&self, handle: u64) -> Option<Rc<Graph>> {
        self.known.get(&handle).map(|(graph, _)| graph.clone())
    }

    pub fn apply(&mut self, log: &mut Log<impl Host>, event: GraphEvent) {
        match event {
            GraphEvent::CaptureBegan { stream, is_whole } => {
                self.take_capture(stream);
                let (streams, graph) = (vec![stream], is_whole.then(Graph::default));
                self.captures.push(Capture { streams, graph, events: Vec::new() });
            }
            GraphEvent::CaptureEnded { stream, graph } => {
                let captured = self.take_capture(stream).map(Rc::new);
                graph.inspect(|&graph| self.define(log, graph, captured, false));
            }
            GraphEvent::Created { graph } => self.define(log, graph, Some(Rc::default()), false),
            GraphEvent::Copied { copy, graph, is_executable } => {
                self.define(log, copy, self.get(graph), is_executable)
            }
            GraphEvent::Destroyed { handle } => self.forget(handle),
            GraphEvent::NodeSet { handle, node, step, is_new } => {
                let has_node = self.get(handle).is_some_and(|it| it.steps.contains_key(&node));
                if self.set(log, handle, Some(node), step.filter(|_| is_new || has_node)) && is_new
                {
                    self.owners.insert(node, handle);
                }
            }
            GraphEvent::ChildAdded { graph, child } => match self.get(child) {
                Some(child) => child
                    .steps
                    .values()
                    .for_each(|it| _ = self.set(log, graph, None, Some(it.clone()))),
                None => _ = self.set(log, graph, None, None),
            },
            GraphEvent::NodeChanged { node, step } => match self.owners.get(&node) {
                Some(&graph) => _ = self.set(log, graph, Some(node), step),
                None => self.forget_where(|is_executable| !is_executable),
            },
        }
    }

    pub fn forget_where(&mut self, is_forgotten: impl Fn(bool) -> bool) {
        let forgotten =
            self.known.iter().filter(|(_, (_, is_executable))| is_forgotten(*is_executable));
        forgotten
            .map(|(&handle, _)| handle)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|it| self.forget(it));
        self.capture_unknown_anywhere();
    }

    /// Returns whether the graph is still followed.
    fn set(
        &mut self,
        log: &mut Log<impl Host>,
        handle: u64,
        node: Option<u64>,
        step: Option<Step>,
    ) -> bool {
        let Some((graph, _)) = self.known.get_mut(&handle) else {
            // It may be the graph of a capture.
            self.capture_unknown_anywhere();
            return false;
        };
        let is_followed = step.is_some_and(|step| Rc::make_mut(graph).set(log, node, step));
        if !is_followed {
            self.forget(handle);
        }
        is_followed
    }

    fn define(
        &mut self,
        log: &mut Log<impl Host>,
        handle: u64,
        graph: Option<Rc<Graph>>,
        is_executable: bool,
    ) {
        self.forget(handle);
        graph.map(|graph| self.known.insert(log, handle, (graph, is_executable)));
    }

    fn forget(&mut self, handle: u64) {
        for node in self.known.remove(&handle).iter().flat_map(|(graph, _)| graph.steps.keys()) {
            if self.owners.get(node) == Some(&handle) {
                self.owners.remove(node);
            }
        }
    }

    #[inline]
    fn capture_of(&mut self, stream: Stream) -> Option<&mut Capture> {
        self.captures.iter_mut().find(|capture| capture.streams.contains(&stream))
    }

    fn take_capture(&mut self, stream: Stream) -> Option<Graph> {
        let at = self.captures.iter().position(|capture| capture.streams[0] == stream)?;
        self.captures.swap_remove(at).graph
    }
}
