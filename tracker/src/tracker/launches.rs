//! The tracker's side of kernels and graphs.

use std::ops::Range;
use std::rc::Rc;

use pinwatch_trace::{Access, Affects, Channel, Hold, MemoryKind, Span};
use smallvec::SmallVec;

use super::Tracker;
use super::work::{Begun, Markers};
use crate::checks::kernels::UNVERIFIED;
use crate::host::{Call, Checksums, Gap, Host};
use crate::log::Id;
use crate::memory::Block;
use crate::streams::{
    Argument, Graph, GraphEvent, Launch, Step, StreamEvent, Wait, Work, Writer, pieces_of,
};
use crate::transfers::{Buffer, Certainty, Key, Marks, Outcome, Place, Stream};

/// A kernel may poll or raise a flag in a pinned block up to this size, or a managed one up to that.
const PINNED_FLAGS: u64 = 4096;
const MANAGED_FLAGS: u64 = 256;

static UNKNOWN_KERNEL: Gap = Gap {
    name: "unknown-kernels",
    affects: Affects::Detail,
    text: "some launches were not judged: the driver did not describe the kernel's parameters, as \
           before CUDA 12.4, or a graph had nodes other than kernels, copies and memsets",
};

/// What is left to do for a launch. It is filled in place, since a move of it would cost more.
#[derive(Default)]
pub struct Launched {
    pub markers: Markers,
    /// Under `--verify`.
    pub plan: Option<Plan>,
    /// Arguments that lie in a freed block, unless the driver has since put other memory there.
    pub freed: Vec<(u64, Span)>,
    ticks: Range<u64>,
}

/// The checksums that are to be taken before and after a launch.
pub struct Plan {
    number: u64,
    /// The hook may leave out the last ones.
    pub pieces: Vec<Span>,
    /// An address in each block, with the context that owns it, or zero.
    pub blocks: Vec<(u64, u64)>,
}

/// A block, or a registration, that a launch was given.
struct Given {
    id: Id,
    span: Span,
    /// `None` for registered memory.
    kind: Option<MemoryKind>,
    context: u64,
    /// The lowest argument there that the kernel can be expected to use, or else any.
    first: Argument,
}

impl Given {
    fn may_hold_flags(&self) -> bool {
        match self.kind {
            Some(MemoryKind::Device) => false,
            Some(MemoryKind::Managed) => self.span.len() <= MANAGED_FLAGS,
            _ => self.span.len() <= PINNED_FLAGS,
        }
    }

    /// Whether the host can touch it too.
    fn is_hosts(&self) -> bool {
        self.kind != Some(MemoryKind::Device)
    }

    fn is_pinned(&self) -> bool {
        self.kind.is_none_or(|kind| kind == MemoryKind::Pinned)
    }
}

impl<H: Host> Tracker<H> {
    /// Whether a word among a kernel's parameters could be an address that it reaches.
    #[inline]
    pub fn is_gpu_address(&self, word: u64) -> bool {
        self.gpu_envelope.range().contains(&word)
    }

    /// The blocks that these arguments point into.
    pub fn blocks_of<'a>(&'a self, arguments: &'a [Argument]) -> impl Iterator<Item = Span> + 'a {
        arguments.iter().filter_map(|&argument| {
            Some(self.given(argument, self.memory.blocks.gpu_at(argument.address))?.span)
        })
    }

    /// The memory that an executable graph uses.
    pub fn spans_of_graph(&self, executable: u64) -> Vec<Span> {
        let Some(graph) = self.streams.graphs.get(executable) else { return Vec::new() };
        graph
            .copies()
            .flatten()
            .map(|side| side.span())
            .chain(graph.operations().flat_map(|it| &it.buffers).map(|it| it.1))
            .chain(self.blocks_of(graph.arguments()))
            .collect()
    }

    pub fn graph(&mut self, event: GraphEvent) {
        // The launches of one executable wait for each other, as if through an event.
        let change = match event {
            GraphEvent::Copied { copy, is_executable: true, .. }
                if !self.streams.knows_event(copy) =>
            {
                Some(StreamEvent::EventCreated { event: copy, is_shared: false })
            }
            GraphEvent::Destroyed { handle } => Some(StreamEvent::EventDestroyed { event: handle }),
            _ => None,
        };
        change.inspect(|&change| self.streams.apply(&mut self.log, &mut self.transfers, change));
        let may_end =
            !matches!(event, GraphEvent::NodeSet { .. } | GraphEvent::CaptureBegan { .. });
        self.streams.graphs.apply(&mut self.log, event);
        may_end.then(|| self.forget_captured());
    }

    /// Before the real call. `arguments` are [sorted](Argument::sort), or `None` if not known.
    #[inline]
    pub fn begin_launch(
        &mut self,
        call: &Call,
        stream: Stream,
        arguments: Option<&[Argument]>,
        launched: &mut Launched,
    ) {
        let step = || arguments.map(|arguments| Step::Kernel(arguments.to_vec()));
        if self.streams.graphs.capture(&mut self.log, stream, step) {
            return;
        }
        let first_tick = self.streams.order.advance(stream).tick;
        match arguments {
            Some(arguments) => self.launch(call, stream, arguments, None, launched),
            None => launched.markers = self.launch_unknown(call, stream),
        }
        self.streams.forget_answers(&self.log);
        launched.ticks = first_tick..self.streams.order.tick() + 1;
    }

    pub fn begin_graph_launch(
        &mut self,
        call: &Call,
        stream: Stream,
        executable: u64,
        launched: &mut Launched,
    ) {
        let graph = self.streams.graphs.get(executable).filter(|_| !self.is_capturing(stream));
        let Some(graph) = graph else { return self.begin_launch(call, stream, None, launched) };
        let (first_tick, event) = (self.streams.order.advance(stream).tick, executable);
        self.stream(call, StreamEvent::Follows { stream, event });
        self.launch(call, stream, graph.arguments(), Some(&graph), launched);
        self.stream(call, StreamEvent::EventRecorded { event, stream, is_external: false });
        self.streams.forget_answers(&self.log);
        launched.ticks = first_tick..self.streams.order.tick() + 1;
    }

    /// For one of [`Launched::freed`], where the driver has no other memory.
    pub fn kernel_given_freed(&mut self, call: &Call, address: u64) {
        if let Some(key) = self.check_work_bounds(call, &kernel_buffer(Span::new(address, 1))) {
            self.checks.bounds.ended(&mut self.log, key, Some(0), None);
        }
    }

    /// Needed only after an `error`, or if there is a plan.
    pub fn end_launch(
        &mut self,
        call: &Call,
        (stream, launched): (Stream, &Launched),
        checksums: Option<Box<dyn Checksums>>,
        error: i32,
    ) {
        if let Some(plan) = &launched.plan {
            self.checks.kernels.checksums_queued(plan.number, checksums);
        }
        if error != 0 {
            self.streams.withdraw(
                &mut self.log,
                &mut self.transfers,
                stream,
                launched.ticks.clone(),
            );
            self.end_transfers(call);
        }
    }

    fn launch_unknown(&mut self, call: &Call, stream: Stream) -> Markers {
        if call.library_call.is_some() {
            return Markers::default();
        }
        self.log.report(&UNKNOWN_KERNEL);
        self.checks.kernels.anything_may_write(&mut self.log);
        self.streams.enqueue_unknown(&mut self.log, &mut self.transfers, stream);
        // It may record an event, which tells other streams of its progress before it has begun.
        self.streams.signal(&mut self.log, stream, false, None);
        self.meets_host(call, stream, false, true)
    }

    #[inline(always)]
    fn launch(
        &mut self,
        call: &Call,
        stream: Stream,
        arguments: &[Argument],
        graph: Option<&Graph>,
        launched: &mut Launched,
    ) {
        let mut given = SmallVec::new();
        self.use_arguments(call, arguments, &mut given, &mut launched.freed);
        let (is_programs, wants_markers) =
            (call.library_call.is_none(), self.wants_markers(call, stream));
        // Each launch that is followed costs a stack.
        let is_followed = wants_markers && (self.communicates || self.log.options.verifies())
            || is_programs
                && self.log.options.watches_accesses
                && given.iter().any(Given::is_hosts);
        if wants_markers && !is_followed && !given.is_empty() {
            self.log.report(&UNVERIFIED);
        }
        if is_followed || graph.is_some() || given.iter().any(Given::is_hosts) {
            self.order_launch(call, (stream, graph), (arguments, &given), is_followed, launched);
        }
    }

    /// For a launch that is followed, or that the host could take part in.
    #[inline(never)]
    fn order_launch(
        &mut self,
        call: &Call,
        (stream, graph): (Stream, Option<&Graph>),
        (arguments, given): (&[Argument], &[Given]),
        is_followed: bool,
        launched: &mut Launched,
    ) {
        let (is_programs, wants_markers) =
            (call.library_call.is_none(), self.wants_markers(call, stream));
        let (plan, launch) = is_followed.then(|| self.plan(arguments, given)).unzip();
        launched.plan = plan.flatten();
        let follow =
            |this: &mut Self, given| Some(this.follow(call, stream, given, launch.as_ref()?));

        // A kernel does not wait for, or tell of, its own use of its only flag.
        let flags = given.iter().filter(|it| is_programs && it.may_hold_flags()).count();
        let only_flag = given.iter().find(|it| flags == 1 && it.may_hold_flags());
        let except = only_flag.and_then(|flag| follow(self, flag));
        if flags > 0 {
            launched.markers.after =
                self.streams.gate(&mut self.log, &mut self.transfers, stream, wants_markers);
        }
        let has_flag_copy = graph.is_some_and(|graph| self.begin_graph_copies(call, stream, graph));
        for operation in graph.into_iter().flat_map(Graph::operations) {
            self.begin_operation(call, stream, operation, true);
        }
        // In a larger pinned block, a flag could tell of earlier work.
        let signal =
            |this: &mut Self| this.streams.signal(&mut this.log, stream, wants_markers, except);
        let tells_of_own_work = flags > 0 || has_flag_copy;
        if !tells_of_own_work && is_programs && given.iter().any(Given::is_pinned) {
            launched.markers.before = signal(self);
        }
        let others = given.iter().filter(|it| only_flag.is_none_or(|flag| flag.id != it.id));
        others.for_each(|given| _ = follow(self, given));
        if tells_of_own_work {
            launched.markers.before = signal(self);
        }
    }

    /// Returns whether one of them writes what the host may be polling.
    fn begin_graph_copies(&mut self, call: &Call, stream: Stream, graph: &Graph) -> bool {
        graph.copies().fold(false, |has_signal, sides| {
            let mut begun = Begun::default();
            self.begin_sides(call, &Work { stream, sides, waits: |_, _| Wait::No }, &mut begun);
            self.end_sides(call, &begun, 0);
            has_signal | begun.is_signal
        })
    }

    /// Records the uses of mappings and registrations, and lists `all` the blocks of this process.
    #[inline(always)]
    fn use_arguments(
        &mut self,
        call: &Call,
        arguments: &[Argument],
        all: &mut SmallVec<[Given; 8]>,
        freed: &mut Vec<(u64, Span)>,
    ) {
        for &argument @ Argument { address, is_among_many } in arguments {
            let (byte, block) = (Span::new(address, 1), self.memory.blocks.gpu_at(address));
            if let Some(import) = block.filter(|block| block.is_imported).map(|block| block.id) {
                (!is_among_many).then(|| self.use_import(call, import, byte, Access::ReadWrite));
            } else if let Some(given) = self.given(argument, block) {
                if given.kind.is_none() && !is_among_many {
                    let buffer = Buffer {
                        certainty: Certainty::Unordered,
                        hold: Hold::Call,
                        ..kernel_buffer(byte)
                    };
                    let ticket = self.begin(call, &buffer, None);
                    self.finish_transfers(call, &[ticket], Outcome::default());
                }
                match all.last_mut().filter(|last| last.id == given.id) {
                    Some(last) if last.first.is_among_many => last.first = argument,
                    Some(_) => {}
                    None => all.push(given),
                }
            } else if !is_among_many && all.last().is_none_or(|last| last.span.end != address) {
                // The other case is the end of a range.
                freed.extend(self.checks.bounds.freed_at(address).map(|block| (address, block)));
            }
        }
    }

    /// `block` is the driver's block that the argument points into.
    #[inline(always)]
    fn given(&self, first: Argument, block: Option<&Block>) -> Option<Given> {
        let Some(block) = block else {
            let holder = self.memory.gpu_registration_over(Span::new(first.address, 1))?;
            return Some(Given {
                id: holder.record.seq,
                span: holder.span(),
                kind: None,
                context: 0,
                first,
            });
        };
        let (span, kind, context) = (block.what.span, Some(block.what.kind), block.what.context);
        Some(Given { id: block.id, span, kind, context, first })
    }

    fn plan(&mut self, arguments: &[Argument], given: &[Given]) -> (Option<Plan>, Rc<Launch>) {
        let mut launch = Launch::new(arguments.to_vec());
        // A block that goes unused may be given back with no wait, and a checksum would then fault.
        let is_safe = |it: &&Given| !it.first.is_among_many || it.context != 0;
        let read = || given.iter().filter(is_safe);
        if !self.log.options.verifies() || read().next().is_none() {
            return (None, Rc::new(launch));
        }
        self.checks.kernels.poll(&mut self.log, &mut self.memory.blocks);
        let known = read().flat_map(|it| self.checks.kernels.known_spans(it.id));
        let count = read().count();
        let pieces = read().flat_map(|it| pieces_of(it.span, launch.arguments_in(it.span), count));
        let pieces: Vec<Span> = pieces.chain(known).collect();
        let blocks = read().map(|it| (it.first.address, it.context)).collect();
        let number = self.log.next_seq();
        launch.await_checksums(&pieces);
        if self.streams.has_unknown_kernels() {
            launch.add_writer(&mut self.log, || Writer::Anything);
        }
        self.checks.kernels.await_checksums(number, &launch);
        (Some(Plan { number, pieces, blocks }), Rc::new(launch))
    }

    fn follow(&mut self, call: &Call, stream: Stream, given: &Given, launch: &Rc<Launch>) -> Place {
        let Self { log, memory, transfers, streams, checks, .. } = self;
        let buffer = Buffer { direct: !given.first.is_among_many, ..kernel_buffer(given.span) };
        let from_argument =
            Buffer { span: Span { start: given.first.address, ..given.span }, ..buffer.clone() };
        let site = log.site(call);
        let key = Key::new(site, &from_argument, given.id);
        let record = transfers.repeat(log, key).unwrap_or_else(|| {
            let record = transfers.write(log, (site, &call.time), &from_argument, false);
            transfers.remember(log, key, &record);
            record
        });
        if given.is_pinned() {
            self.accounting.transferred(log, given.span);
        }
        let in_flight = &mut transfers.in_flight;
        let rivals = streams.rivals(log, in_flight, &buffer, Some(stream));
        let marks = if given.kind.is_some() { Marks::None } else { Marks::First };
        let ticket = in_flight.add(log, (&buffer, marks), record);
        checks.kernels.add(ticket, launch);
        let parts = (&mut memory.blocks, &*streams);
        checks.begun(log, parts, in_flight, (ticket, &buffer), (Some(stream), rivals));
        // Each launch with checksums has evidence of its own.
        let replaces_repeat = !log.options.verifies();
        let place = streams.enqueue(log, transfers, (stream, ticket), replaces_repeat);
        self.end_transfers(call);
        place
    }
}

fn kernel_buffer(span: Span) -> Buffer {
    Buffer { hold: Hold::Kernel, ..Buffer::contiguous(Channel::Gpu, Access::ReadWrite, span) }
}
