//! The order that a program can make with no call that waits.
//!
//! A *signal* is work through which the host could learn that a stream has come that far, such as
//! a download of a flag. A *gate* is work that could hold its stream until the host acts, such as
//! a host function. Hooks put a marker before each signal and after each gate, and ask the driver
//! about it when a verdict depends on that. So only what could really have happened is excused.

use std::collections::VecDeque;

use pinwatch_trace::{Affects, Chance};

use super::order::{Clock, Order};
use crate::host::{Cap, Gap, Host};
use crate::log::Log;
use crate::transfers::{Place, Stream};

/// Of each sort. Lossless, since the work around older ones is doubted, and so reports [`DOUBTED`].
const MARKERS: Cap = Cap::lossless(64, "markers");

pub static DOUBTED: Gap = Gap {
    name: "doubted-order",
    affects: Affects::Detail,
    text: "queued GPU work shared memory with a transfer or a free, and was not judged, because a \
           flag, a host function or another call that is not followed may have ordered the two",
};

/// What may be concluded from meeting queued work that no wait has covered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It is unordered, unless a call has waited for it by that chance.
    Unordered(Chance),
    Doubted,
}

/// Whether a stream has come to a marker, which is named by its tick.
#[derive(Clone, Copy)]
pub struct Question {
    pub marker: u64,
    pub is_gate: bool,
}

struct Signal {
    tick: u64,
    /// The work that is done once it has run.
    clock: Clock,
    /// The tick of the flag's own use, which tells the host nothing.
    except: Option<u64>,
    /// It has no marker, or is known to have run.
    is_settled: bool,
    /// The thread that has just found that it has not run.
    unreached_by: Option<u32>,
}

struct Gate {
    place: Place,
    has_marker: bool,
}

#[derive(Default)]
pub struct Doubts {
    signals: VecDeque<Signal>,
    gates: VecDeque<Gate>,
    /// Whether any signal may have an answer to forget.
    has_answers: bool,
    doubted: Clock,
    chances: Vec<(Chance, Clock)>,
}

impl Signal {
    fn covers(&self, place: Place) -> bool {
        self.clock.covers(place) && self.except != Some(place.tick)
    }
}

impl Doubts {
    pub fn has_gates(&self) -> bool {
        !self.gates.is_empty()
    }

    /// The program may learn of the end of that work by some way that is not followed.
    pub fn doubt(&mut self, clock: &Clock) {
        self.doubted.join(clock);
    }

    pub fn waited_by_chance(&mut self, chance: Chance, clock: &Clock) {
        match self.chances.iter_mut().find(|(known, _)| *known == chance) {
            Some((_, known)) => known.join(clock),
            None => self.chances.push((chance, clock.clone())),
        }
    }

    pub fn add_signal(
        &mut self,
        log: &mut Log<impl Host>,
        (tick, has_marker): (u64, bool),
        clock: Clock,
        except: Option<u64>,
    ) {
        let has_room = log.has_room(&MARKERS, self.signals.len());
        if let Some(oldest) = self.signals.pop_front_if(|_| !has_room) {
            self.doubted.join(&oldest.clock);
        }
        let is_settled = !has_marker;
        self.signals.push_back(Signal { tick, clock, except, is_settled, unreached_by: None });
        self.update_hint(log);
    }

    pub fn add_gate(
        &mut self,
        log: &mut Log<impl Host>,
        order: &mut Order,
        place: Place,
        has_marker: bool,
    ) {
        let has_room = log.has_room(&MARKERS, self.gates.len());
        self.gates.push_back(Gate { place, has_marker });
        if let Some(oldest) = self.gates.pop_front_if(|_| !has_room) {
            let next = self.gates.iter().find(|it| it.place.stream == oldest.place.stream);
            self.doubted.join(&order.clock_until(0, next.map_or(place, |it| it.place).tick));
            order.remove_gate(oldest.place);
        }
        self.update_hint(log);
    }

    /// Whether the host may know that the work has run.
    #[inline(always)]
    pub fn may_be_done(&self, place: Place, thread: Option<u32>) -> bool {
        !(self.doubted.is_empty() && self.signals.is_empty()) && self.is_told(place, thread)
    }

    fn is_told(&self, place: Place, thread: Option<u32>) -> bool {
        let is_unreached = |signal: &Signal| thread.is_some() && signal.unreached_by == thread;
        self.doubted.covers(place)
            || self.signals.iter().any(|signal| signal.covers(place) && !is_unreached(signal))
    }

    /// Whether nothing but a wait could tell the host that the work has run, and it cannot be waiting
    /// for the host. `own_signal` is the tick of one that does not count.
    pub fn is_beyond_doubt(&self, order: &Order, place: Place, own_signal: Option<u64>) -> bool {
        let tells = |signal: &Signal| Some(signal.tick) != own_signal && signal.covers(place);
        !self.doubted.covers(place)
            && !self.signals.iter().any(tells)
            && !self.chances.iter().any(|(_, clock)| clock.covers(place))
            && !self.is_held(order, place)
    }

    pub fn is_empty(&self) -> bool {
        let Self { signals, gates, doubted, chances, .. } = self;
        signals.is_empty()
            && gates.is_empty()
            && doubted.is_empty()
            && chances.iter().all(|(_, clock)| clock.is_empty())
    }

    /// Whether work at that place may be waiting for the host.
    pub fn is_held(&self, order: &Order, place: Place) -> bool {
        self.gates_before(order, place).next().is_some()
    }

    pub fn standing(&self, order: &Order, place: Place, thread: u32) -> Standing {
        if self.may_be_done(place, Some(thread)) || self.is_held(order, place) {
            return Standing::Doubted;
        }
        let chance = self.chances.iter().find(|(_, clock)| clock.covers(place));
        Standing::Unordered(chance.map_or(Chance::None, |&(chance, _)| chance))
    }

    /// The markers on which the standing of work at these places depends. Gates come first: one
    /// that has opened may have been opened by a signal.
    pub fn questions(&self, order: &Order, places: &[Place]) -> Vec<Question> {
        let mut last_places: Vec<Place> = Vec::new();
        for &place in places {
            match last_places.iter_mut().find(|known| known.stream == place.stream) {
                Some(known) => known.tick = known.tick.max(place.tick),
                None => last_places.push(place),
            }
        }
        let gates = last_places.into_iter().flat_map(|place| self.gates_before(order, place));
        let gates = gates.filter(|gate| gate.has_marker);
        let is_open = |it: &&Signal| !it.is_settled && places.iter().any(|&place| it.covers(place));
        let signals = self.signals.iter().filter(is_open);
        (gates.map(|gate| Question { marker: gate.place.tick, is_gate: true }))
            .chain(signals.map(|signal| Question { marker: signal.tick, is_gate: false }))
            .collect()
    }

    /// That a signal has not run holds only until [`Self::forget_answers`].
    pub fn answer(&mut self, log: &Log<impl Host>, order: &mut Order, marker: u64, is_past: bool) {
        for signal in self.signals.iter_mut().filter(|signal| signal.tick == marker) {
            (signal.is_settled, self.has_answers) = (is_past, true);
            signal.unreached_by = (!is_past).then(|| log.host.thread());
        }
        if let Some(at) = self.gates.iter().position(|it| is_past && it.place.tick == marker) {
            self.gates.remove(at).inspect(|gate| order.remove_gate(gate.place));
        }
        self.update_hint(log);
    }

    #[inline(always)]
    pub fn forget_answers(&mut self, log: &Log<impl Host>) {
        if self.has_answers {
            self.has_answers = false;
            for signal in &mut self.signals {
                signal.unreached_by.take_if(|thread| *thread == log.host.thread());
                self.has_answers |= signal.unreached_by.is_some();
            }
        }
    }

    /// Forgets all that concerns only work which has ended.
    pub fn keep_pending(&mut self, log: &Log<impl Host>, order: &Order) {
        self.signals.retain_mut(|signal| {
            order.keep_pending(&mut signal.clock);
            !signal.clock.is_empty()
        });
        self.gates.retain(|gate| order.is_pending(gate.place));
        self.chances.iter_mut().for_each(|(_, clock)| order.keep_pending(clock));
        order.keep_pending(&mut self.doubted);
        self.update_hint(log);
    }

    fn gates_before(&self, order: &Order, place: Place) -> impl Iterator<Item = &Gate> {
        let clock = self.clock_if_gated(order, place.stream);
        self.gates.iter().filter(move |it| it.place.tick < place.tick && clock.covers(it.place))
    }

    fn clock_if_gated(&self, order: &Order, stream: Stream) -> Clock {
        let mut clock = Clock::default();
        if self.has_gates() {
            order.clock_of(stream, &mut clock);
        }
        clock
    }

    fn update_hint(&self, log: &Log<impl Host>) {
        log.hints().set_has_markers(
            self.gates.iter().any(|it| it.has_marker)
                || self.signals.iter().any(|it| !it.is_settled),
        );
    }
}
