//! An ordered map for keys that are mostly visited in order, as job ids are.
//!
//! A step to the same or the next key costs the same at any size, where a B-tree searches from its root.
//! Rising keys also fill its pages, and leave a B-tree's half empty. With `BTreeMap`, a million jobs in
//! `benchmarks/scale.py` take half as long again and a third more memory.

use std::cell::Cell;
use std::collections::VecDeque;

const PAGE: usize = 32;

pub struct OrderedMap<K, V> {
    /// In order throughout. None is empty.
    pages: VecDeque<Vec<(K, V)>>,
    /// The page that was last used.
    bookmark: Cell<usize>,
    len: usize,
}

/// Keys alone. Its `insert` takes `()` as the value.
pub type OrderedSet<K> = OrderedMap<K, ()>;

impl<K, V> Default for OrderedMap<K, V> {
    fn default() -> Self {
        Self { pages: VecDeque::new(), bookmark: Cell::new(0), len: 0 }
    }
}

impl<K: Ord, V> OrderedMap<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.pages.iter().flatten().map(|(key, value)| (key, value))
    }

    /// The entries from `key` on.
    pub fn iter_from(&self, key: &K) -> impl Iterator<Item = (&K, &V)> + use<'_, K, V> {
        let (page, slot) =
            self.find(key).map_or((0, 0), |(page, slot)| (page, slot.unwrap_or_else(|slot| slot)));
        self.pages.range(page..).flatten().skip(slot).map(|(key, value)| (key, value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }

    pub fn first_key(&self) -> Option<&K> {
        self.pages.front().map(|page| &page[0].0)
    }

    pub fn contains(&self, key: &K) -> bool {
        self.get(key).is_some()
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        let (page, slot) = self.find(key)?;
        Some(&self.pages[page][slot.ok()?].1)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let (page, slot) = self.find(key)?;
        Some(&mut self.pages[page][slot.ok()?].1)
    }

    pub fn insert(&mut self, key: K, value: V) {
        match self.find(&key) {
            Some((page, Ok(slot))) => return self.pages[page][slot].1 = value,
            None => self.pages.push_back(vec![(key, value)]),
            Some((page, Err(slot))) if self.pages[page].len() < PAGE => {
                self.pages[page].insert(slot, (key, value))
            }
            // Keys that come in rising order leave full pages behind them.
            Some((page, Err(PAGE))) => self.pages.insert(page + 1, vec![(key, value)]),
            Some((page, Err(_))) => {
                let upper_half = self.pages[page].split_off(PAGE / 2);
                self.pages.insert(page + 1, upper_half);
                return self.insert(key, value);
            }
        }
        self.len += 1;
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let (page, slot) = self.find(key)?;
        let entries = &mut self.pages[page];
        let (_, value) = entries.remove(slot.ok()?);
        self.len -= 1;
        if entries.is_empty() {
            self.pages.remove(page);
        } else if entries.len() * 8 <= entries.capacity() {
            entries.shrink_to_fit();
        }
        Some(value)
    }

    /// The page that a key belongs in, and its slot there or the one that it would take.
    fn find(&self, key: &K) -> Option<(usize, Result<usize, usize>)> {
        let last = self.pages.len().checked_sub(1)?;
        let starts_by_key = |page: &Vec<(K, V)>| page[0].0 <= *key;
        let fits = |&page: &usize| {
            page <= last
                && (page == 0 || starts_by_key(&self.pages[page]))
                && (page == last || !starts_by_key(&self.pages[page + 1]))
        };
        let likely = [self.bookmark.get(), self.bookmark.get() + 1, 0, last];
        let page =
            likely.into_iter().find(fits).unwrap_or_else(|| self.pages.partition_point(starts_by_key) - 1);
        self.bookmark.set(page);
        Some((page, self.pages[page].binary_search_by(|(other, _)| other.cmp(key))))
    }
}

impl<K: Ord, V> std::ops::Index<&K> for OrderedMap<K, V> {
    type Output = V;

    fn index(&self, key: &K) -> &V {
        self.get(key).expect("the key is in the map")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_behaves_like_a_b_tree() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut ours, mut theirs) = (OrderedMap::default(), BTreeMap::new());
            for round in 0..60 {
                let (start, step, adds) = (random.i32(0..600), random.i32(-3..=3), random.bool());
                for key in (0..random.i32(1..200)).map(|count| start + count * step) {
                    assert_eq!(ours.get(&key), theirs.get(&key));
                    if adds {
                        ours.insert(key, round);
                        theirs.insert(key, round);
                    } else {
                        assert_eq!(ours.remove(&key), theirs.remove(&key));
                    }
                }
                assert!(ours.iter().eq(&theirs));
                assert!(ours.iter_from(&start).eq(theirs.range(start..)));
                assert_eq!((ours.len(), ours.first_key()), (theirs.len(), theirs.keys().next()));
            }
        }
    }

    #[test]
    fn rising_keys_fill_their_pages() {
        let mut set = OrderedSet::default();
        (0..10 * PAGE).for_each(|key| set.insert(key, ()));
        assert_eq!(set.pages.len(), 10);
    }
}
