//! Finds the pending buffers that lie in the frame of a function which has returned.
//!
//! Each call's frames are compared with those of the call before it on the same stack. Whatever
//! lay below the innermost frame that both have is gone, however deep the later call is.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use pinwatch_trace::{Affects, facts};
use rustc_hash::FxHashMap;

use crate::host::{Frames, Gap, Host, Link};
use crate::log::{Id, Log};
use crate::transfers::Ticket;

static CUT_SHORT: Gap = Gap {
    name: "stack-frames",
    affects: Affects::Detail,
    text: "a pending buffer may have lain on a part of the stack that could not be unwound, so it \
           is not known whether its function returned too early",
};
const UNSEEN_RETURNS: &str = "a pending buffer was on the stack. pinwatch would miss an early \
    return of its function if that was inlined, or called again from the same place";
/// A buffer further above the last known frame than this is taken to lie elsewhere.
const USUAL_STACK_BYTES: u64 = 8 << 20;

/// What needs a frame to stay.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tenant {
    Transfer(Ticket),
    Loan(Id),
}

struct Stack {
    /// As of the latest call on it.
    frames: Frames,
    tenants: usize,
}

/// A stack is known by its outermost link, since a fiber may change threads, and may have its
/// stack inside a frame of another.
#[derive(Default)]
pub struct StackBuffers {
    stacks: FxHashMap<Link, Stack>,
    /// By address, with its stack. There is one entry for each transfer or loan at most.
    tenants: BTreeMap<(u64, Tenant), Link>,
    has_had_tenants: bool,
}

/// The address below which nothing that lay in the `old` frames is left.
fn lowest_kept(old: &[Link], new: &[Link]) -> Option<u64> {
    let (old, new) = old.iter().rev().zip(new.iter().rev()).find(|(old, new)| old != new)?;
    Some(old.place.max(new.place))
}

impl StackBuffers {
    /// Follows a buffer at `address`, if that lies in a frame of the call under way.
    #[inline]
    pub fn watch(&mut self, log: &mut Log<impl Host>, address: u64, tenant: Tenant) {
        let Some(frames) = log.host.frames(address) else { return };
        let Some(&outermost) = frames.links.last() else { return };
        if address < outermost.place {
            self.stacks.entry(outermost).or_insert(Stack { frames, tenants: 0 }).tenants += 1;
            self.tenants.insert((address, tenant), outermost);
            log.hints().set_has_stack_buffers(true);
            if !std::mem::replace(&mut self.has_had_tenants, true) {
                log.fact(&[facts::BLIND_SPOT, "returns"].concat(), UNSEEN_RETURNS);
            }
        } else if !frames.is_whole && address - outermost.place < USUAL_STACK_BYTES {
            log.report(&CUT_SHORT);
        }
    }

    #[inline]
    pub fn forget(&mut self, log: &Log<impl Host>, address: u64, tenant: Tenant) {
        if !self.tenants.is_empty()
            && let Some(outermost) = self.tenants.remove(&(address, tenant))
            && let Entry::Occupied(mut stack) = self.stacks.entry(outermost)
        {
            stack.get_mut().tenants -= 1;
            if stack.get().tenants == 0 {
                stack.remove();
                log.hints().set_has_stack_buffers(!self.tenants.is_empty());
            }
        }
    }

    /// Hands out what has lost its frame since the last call on this stack, and forgets it.
    #[inline]
    pub fn take_homeless(&mut self, log: &mut Log<impl Host>) -> Option<Vec<Tenant>> {
        let now = log.host.frames(u64::MAX)?;
        let outermost = *now.links.last()?;
        let stack = self.stacks.get_mut(&outermost)?;
        (!Rc::ptr_eq(&stack.frames.links, &now.links)).then_some(())?;
        let old = std::mem::replace(&mut stack.frames, now);
        let gone = old.links.first()?.place..lowest_kept(&old.links, &stack.frames.links)?;
        self.tenants.first_key_value().filter(|((address, _), _)| *address < gone.end)?;
        let homeless: Vec<_> =
            (self.tenants.range((gone.start, Tenant::Transfer(Ticket::FIRST))..))
                .take_while(|((address, _), _)| *address < gone.end)
                .filter_map(|(&key, &stack)| (stack == outermost).then_some(key))
                .collect();
        homeless.iter().for_each(|&(address, tenant)| self.forget(log, address, tenant));
        Some(homeless.into_iter().map(|(_, tenant)| tenant).collect())
    }
}
