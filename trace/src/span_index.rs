//! Finds, among spans that may overlap each other, those that overlap a given one.
//!
//! Hooks search it for every large transfer and free. It is a treap ordered by start, in which each
//! node knows the highest end below it, so a search passes over what ends too early.

use std::cmp::Ordering;

use crate::Span;

/// The index of a node. One that is out of range stands for none.
type Link = u32;
const NONE: Link = Link::MAX;

struct Node<Id> {
    span: Span,
    id: Id,
    /// The highest end in its subtree.
    reach: u64,
    parent: Link,
    left: Link,
    right: Link,
}

pub struct SpanIndex<Id> {
    nodes: Vec<Node<Id>>,
    vacant: Vec<Link>,
    root: Link,
}

impl<Id> Default for SpanIndex<Id> {
    fn default() -> Self {
        Self { nodes: Vec::new(), vacant: Vec::new(), root: NONE }
    }
}

impl<Id> std::fmt::Debug for SpanIndex<Id> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("SpanIndex").finish_non_exhaustive()
    }
}

/// As good as random, which keeps the tree shallow whatever the order of the spans.
fn priority(link: Link) -> u64 {
    let mix = |value: u64| (value ^ value >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mix(mix(u64::from(link) + 1))
}

impl<Id: Copy> Node<Id> {
    fn key(&self) -> (u64, Id, u64) {
        (self.span.start, self.id, self.span.end)
    }
}

/// The shape of the tree.
impl<Id: Copy + Ord> SpanIndex<Id> {
    #[inline]
    fn node(&self, link: Link) -> Option<&Node<Id>> {
        self.nodes.get(link as usize)
    }

    /// Gives a node these children, and returns it.
    fn adopt(&mut self, link: Link, left: Link, right: Link) -> Link {
        let mut reach = self.nodes[link as usize].span.end;
        for child in [left, right] {
            if let Some(child) = self.nodes.get_mut(child as usize) {
                (child.parent, reach) = (link, reach.max(child.reach));
            }
        }
        let node = &mut self.nodes[link as usize];
        (node.parent, node.left, node.right, node.reach) = (NONE, left, right, reach);
        link
    }

    /// The nodes below `key`, the one that has it, and those above it.
    fn split(&mut self, tree: Link, key: (u64, Id, u64)) -> [Link; 3] {
        let Some(node @ &Node { left, right, .. }) = self.node(tree) else { return [NONE; 3] };
        match node.key().cmp(&key) {
            Ordering::Equal => [left, tree, right],
            Ordering::Less => {
                let [below, equal, above] = self.split(right, key);
                [self.adopt(tree, left, below), equal, above]
            }
            Ordering::Greater => {
                let [below, equal, above] = self.split(left, key);
                [below, equal, self.adopt(tree, above, right)]
            }
        }
    }

    /// All of `low` must come before all of `high`.
    fn join(&mut self, low: Link, high: Link) -> Link {
        match (self.node(low), self.node(high)) {
            (None, _) => high,
            (_, None) => low,
            (Some(&Node { left, right, .. }), _) if priority(low) > priority(high) => {
                let right = self.join(right, high);
                self.adopt(low, left, right)
            }
            (_, Some(&Node { left, right, .. })) => {
                let left = self.join(low, left);
                self.adopt(high, left, right)
            }
        }
    }

    /// Puts `new`, which may be none, in the place of whatever has `key`. Returns the new `tree`.
    fn replace(&mut self, tree: Link, key: (u64, Id, u64), new: Link) -> Link {
        let stays =
            |it: &&Node<Id>| it.key() != key && (new == NONE || priority(tree) > priority(new));
        if let Some(node @ &Node { left, right, .. }) = self.node(tree).filter(stays) {
            let (left, right) = match key < node.key() {
                true => (self.replace(left, key, new), right),
                false => (left, self.replace(right, key, new)),
            };
            return self.adopt(tree, left, right);
        }
        let [below, old, above] = self.split(tree, key);
        self.vacant.extend((old != NONE).then_some(old));
        let low = self.join(below, new);
        self.join(low, above)
    }

    /// The first node of `tree` whose own subtree reaches beyond `start`, if `tree` does.
    #[inline]
    fn first_beyond(&self, mut tree: Link, start: u64) -> Link {
        let mut first = NONE;
        while let Some(node) = self.node(tree).filter(|it| it.reach > start) {
            (first, tree) = (tree, node.left);
        }
        first
    }

    /// The node after `link`, but for subtrees that do not reach beyond `start`.
    #[inline]
    fn next_beyond(&self, mut link: Link, start: u64) -> Link {
        let &Node { right, mut parent, .. } = &self.nodes[link as usize];
        let below = self.first_beyond(right, start);
        if below != NONE {
            return below;
        }
        while let Some(above) = self.node(parent).filter(|it| it.right == link) {
            (link, parent) = (parent, above.parent);
        }
        parent
    }

    fn set(&mut self, span: Span, id: Id, new: Link) {
        self.root = self.replace(self.root, (span.start, id, span.end), new);
        if let Some(root) = self.nodes.get_mut(self.root as usize) {
            root.parent = NONE;
        }
    }
}

impl<Id: Copy + Ord> SpanIndex<Id> {
    pub fn insert(&mut self, span: Span, id: Id) {
        if span.is_empty() {
            return;
        }
        let node = Node { span, id, reach: span.end, parent: NONE, left: NONE, right: NONE };
        let link = self.vacant.pop().unwrap_or(self.nodes.len() as Link);
        match self.nodes.get_mut(link as usize) {
            Some(place) => *place = node,
            None => self.nodes.push(node),
        }
        self.set(span, id, link);
    }

    pub fn remove(&mut self, span: Span, id: Id) {
        self.set(span, id, NONE);
    }

    /// In no particular order.
    #[inline]
    pub fn overlapping(&self, span: Span) -> impl Iterator<Item = Id> + '_ {
        let mut next =
            if span.is_empty() { NONE } else { self.first_beyond(self.root, span.start) };
        std::iter::from_fn(move || {
            loop {
                let node = self.node(next).filter(|it| it.span.start < span.end)?;
                next = self.next_beyond(next, span.start);
                if node.span.end > span.start {
                    return Some(node.id);
                }
            }
        })
    }

    /// Ordered by id, and free of the index so that the caller may change it.
    pub fn collect(&self, span: Span) -> Vec<Id> {
        let mut ids = Vec::new();
        self.overlapping(span).for_each(|id| ids.push(id));
        ids.sort_unstable();
        ids
    }

    pub fn touches(&self, span: Span) -> bool {
        self.overlapping(span).next().is_some()
    }
}
