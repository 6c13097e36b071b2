//! Finds the pending buffers that lie in the frame of a function which has returned.
//!
//! Each call's frames are compared with those of the call before it on the same stack. Whatever
//! lay below the innermost frame that both have is gone, however deep the later call is.

use std::rc::Rc;

use pinwatch_trace::{Affects, Span, facts};

use crate::host::{Gap, Host, Link, StackId};
use crate::log::{Log, WordMap};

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

struct Stack {
    /// As of the latest call on it.
    links: Rc<[Link]>,
    /// How many buffers lie on it, and an address that none is below.
    tenants: usize,
    lowest: u64,
}

#[derive(Default)]
pub struct StackBuffers {
    stacks: WordMap<Stack>,
    has_had_tenants: bool,
}

/// The address below which nothing that lay in the `old` frames is left.
fn lowest_kept(old: &[Link], new: &[Link]) -> Option<u64> {
    let (old, new) = old.iter().rev().zip(new.iter().rev()).find(|(old, new)| old != new)?;
    Some(old.place.max(new.place))
}

impl StackBuffers {
    /// Follows a buffer at `address`, if that lies in a frame of the call under way.
    #[inline(always)]
    pub fn watch(&mut self, log: &mut Log<impl Host>, address: u64) -> Option<StackId> {
        let frames = log.host.frames(address)?;
        let outermost = *frames.links.last()?;
        if address >= outermost.place {
            if !frames.is_whole && address - outermost.place < USUAL_STACK_BYTES {
                log.report(&CUT_SHORT);
            }
            return None;
        }
        let id = outermost.as_stack_id();
        if let Some(stack) = self.stacks.get_mut(id.get()) {
            (stack.tenants, stack.lowest) = (stack.tenants + 1, stack.lowest.min(address));
            return Some(id);
        }
        self.stacks
            .insert(id.get(), Stack { links: frames.links.clone(), tenants: 1, lowest: address });
        log.hints().set_has_stack_buffers(true);
        if !std::mem::replace(&mut self.has_had_tenants, true) {
            log.fact(&[facts::BLIND_SPOT, "returns"].concat(), UNSEEN_RETURNS);
        }
        Some(id)
    }

    /// One buffer on that stack need not be followed any longer.
    #[inline]
    pub fn forget(&mut self, log: &Log<impl Host>, id: StackId) {
        match self.stacks.get_mut(id.get()) {
            Some(Stack { tenants: tenants @ 2.., .. }) => *tenants -= 1,
            _ => {
                self.stacks.remove(id.get());
                log.hints().set_has_stack_buffers(!self.stacks.is_empty());
            }
        }
    }

    /// The frames that this stack has lost since its last call, if a buffer may lie in them.
    #[inline]
    pub fn lost_frames(&mut self, log: &mut Log<impl Host>) -> Option<(StackId, Span)> {
        let now = &log.host.frames(u64::MAX)?.links;
        let id = now.last()?.as_stack_id();
        let stack = self.stacks.get_mut(id.get()).filter(|it| !Rc::ptr_eq(&it.links, now))?;
        let old = std::mem::replace(&mut stack.links, now.clone());
        let lost = Span { start: old.first()?.place, end: lowest_kept(&old, now)? };
        (stack.lowest < lost.end).then_some((id, lost))
    }
}
