//! A hash map for the hooks' hot path, whose keys are addresses, handles or digests.
//!
//! It is at most half full and probes linearly, which suits keys that come and go all the time.

pub struct WordMap<V> {
    /// Their number is a power of two.
    slots: Vec<(u64, Option<V>)>,
    len: usize,
}

/// Both halves of the product count, so that keys at any fixed stride differ in their low bits.
#[inline(always)]
pub fn spread(key: u64) -> usize {
    let product = u128::from(key) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as usize ^ (product as u64 >> 32) as usize
}

impl<V> Default for WordMap<V> {
    fn default() -> Self {
        Self::with_slots(16)
    }
}

impl<V> WordMap<V> {
    fn with_slots(count: usize) -> Self {
        Self { slots: (0..count).map(|_| (0, None)).collect(), len: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<&V> {
        self.slots[self.position(key)].1.as_ref()
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: u64) -> Option<&mut V> {
        let at = self.position(key);
        self.slots[at].1.as_mut()
    }

    /// Returns the value that it replaces.
    #[inline(always)]
    pub fn insert(&mut self, key: u64, value: V) -> Option<V> {
        if self.len >= self.slots.len() / 2 {
            self.grow();
        }
        let at = self.position(key);
        let (_, old) = std::mem::replace(&mut self.slots[at], (key, Some(value)));
        self.len += usize::from(old.is_none());
        old
    }

    #[inline(always)]
    pub fn remove(&mut self, key: u64) -> Option<V> {
        let at = self.position(key);
        let value = self.slots[at].1.take()?;
        self.len -= 1;
        if self.slots[self.wrap(at + 1)].1.is_some() {
            self.close_gap(at);
        }
        Some(value)
    }

    pub fn clear(&mut self) {
        self.slots.iter_mut().for_each(|(_, value)| *value = None);
        self.len = 0;
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &V)> {
        self.slots.iter().filter_map(|(key, value)| Some((*key, value.as_ref()?)))
    }

    #[inline(always)]
    fn wrap(&self, at: usize) -> usize {
        at & (self.slots.len() - 1)
    }

    #[inline(always)]
    fn home(&self, key: u64) -> usize {
        self.wrap(spread(key))
    }

    /// The slot that has the key, or else the vacant one that would get it.
    #[inline(always)]
    fn position(&self, key: u64) -> usize {
        let mut at = self.home(key);
        while matches!(self.slots[at], (other, Some(_)) if other != key) {
            at = self.wrap(at + 1);
        }
        at
    }

    /// Moves back the items whose search would stop at the `gap`.
    #[inline(never)]
    fn close_gap(&mut self, mut gap: usize) {
        let mut at = self.wrap(gap + 1);
        while let (key, Some(_)) = self.slots[at] {
            if self.wrap(at.wrapping_sub(self.home(key))) >= self.wrap(at.wrapping_sub(gap)) {
                self.slots.swap(gap, at);
                gap = at;
            }
            at = self.wrap(at + 1);
        }
    }

    #[cold]
    fn grow(&mut self) {
        let old = std::mem::replace(self, Self::with_slots(2 * self.slots.len()));
        for (key, value) in old.slots {
            value.map(|value| self.insert(key, value));
        }
    }
}
