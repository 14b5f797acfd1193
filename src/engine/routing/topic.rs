//! The topic exchange: keys are words between dots. In a binding, `*` stands for
//! one word and `#` for any number of them.
//!
//! Patterns share a tree with a word on each edge. A search comes to a node at
//! most once per word of the key, however many `#` lie on the way.

use std::ptr;

use foldhash::HashSet;
use smallvec::SmallVec;

use super::destinations::Destinations;
use super::direct::{Direct, KeyMap, remove_and_shrink};

const ONE_WORD: &[u8] = b"*";
const ANY_WORDS: &[u8] = b"#";

#[derive(Debug)]
pub(super) struct Topic<D> {
    /// Bindings without a wildcard take one lookup, not one per word.
    literal: Direct<D>,
    patterns: Node<D>,
}

impl<D: Copy + Ord> Topic<D> {
    pub(super) fn new() -> Self {
        Self { literal: Direct::new(), patterns: Node::new() }
    }

    pub(super) fn add(&mut self, key: &str, destination: D) {
        match Words::of_pattern(key) {
            Some(pattern) => self.patterns.add(pattern, destination),
            None => self.literal.add(key, destination),
        }
    }

    pub(super) fn remove(&mut self, key: &str, destination: D) {
        match Words::of_pattern(key) {
            Some(pattern) => self.patterns.remove(pattern, destination),
            None => self.literal.remove(key, destination),
        }
    }

    pub(super) fn route(&self, key: &[u8], found: &mut Vec<D>) {
        self.literal.route(key, found);
        let mut search = Search { found, swept: SmallVec::new(), swept_overflow: None };
        search.descend(&self.patterns, Words::of(key), false);
    }
}

/// The words of a key that are still to come. The empty key has none, yet
/// `a.` has two, so the end cannot be told by an empty remainder.
#[derive(Clone, Copy)]
struct Words<'a>(Option<&'a [u8]>);

impl<'a> Words<'a> {
    fn of(key: &'a [u8]) -> Self {
        Self((!key.is_empty()).then_some(key))
    }

    /// `None` for a key without a wildcard.
    fn of_pattern(key: &'a str) -> Option<Self> {
        let mut words = key.split('.').map(str::as_bytes);
        words.any(|word| word == ONE_WORD || word == ANY_WORDS).then(|| Self::of(key.as_bytes()))
    }

    #[inline]
    fn split_first(self) -> Option<(&'a [u8], Self)> {
        let words = self.0?;
        Some(match words.iter().position(|&byte| byte == b'.') {
            Some(dot) => (&words[..dot], Self(Some(&words[dot + 1..]))),
            None => (words, Self(None)),
        })
    }
}

/// Except for the root, a node has destinations or children.
#[derive(Debug)]
struct Node<D> {
    /// Of the pattern that ends here.
    destinations: Destinations<D>,
    after_word: KeyMap<Box<Self>>,
    after_one_word: Option<Box<Self>>,
    after_any_words: Option<Box<Self>>,
}

impl<D: Copy + Ord> Node<D> {
    fn new() -> Self {
        Self {
            destinations: Destinations::None,
            after_word: KeyMap::default(),
            after_one_word: None,
            after_any_words: None,
        }
    }

    fn add(&mut self, pattern: Words<'_>, destination: D) {
        let Some((word, rest)) = pattern.split_first() else {
            return self.destinations.add(destination);
        };
        let new_child = || Box::new(Self::new());
        let child = match word {
            ONE_WORD => self.after_one_word.get_or_insert_with(new_child),
            ANY_WORDS => self.after_any_words.get_or_insert_with(new_child),
            _ => self.after_word.entry(word.into()).or_insert_with(new_child),
        };
        child.add(rest, destination);
    }

    fn remove(&mut self, pattern: Words<'_>, destination: D) {
        let Some((word, rest)) = pattern.split_first() else {
            return self.destinations.remove(destination);
        };
        let empties = |child: &mut Box<Self>| {
            child.remove(rest, destination);
            child.destinations.is_empty() && child.is_leaf()
        };
        match word {
            ONE_WORD => drop(self.after_one_word.take_if(empties)),
            ANY_WORDS => drop(self.after_any_words.take_if(empties)),
            _ => {
                if self.after_word.get_mut(word).is_some_and(empties) {
                    remove_and_shrink(&mut self.after_word, word);
                }
            }
        }
    }

    #[inline]
    fn is_leaf(&self) -> bool {
        self.after_word.is_empty() && self.after_one_word.is_none() && self.after_any_words.is_none()
    }
}

/// One key's way through the tree.
struct Search<'a, D> {
    found: &'a mut Vec<D>,
    /// The nodes behind a second or later `#` that have been swept, by address.
    swept: SmallVec<[*const Node<D>; 16]>,
    /// Those beyond the first few, which a list would be too slow for.
    swept_overflow: Option<HashSet<*const Node<D>>>,
}

impl<D: Copy + Ord> Search<'_, D> {
    /// Follows every edge from `node` that fits the front of `words`.
    fn descend(&mut self, mut node: &Node<D>, mut words: Words<'_>, within_sweep: bool) {
        loop {
            // A sweep comes by again with ever fewer words, and a `#` that has
            // been tried with more has been tried with those too.
            if let Some(child) = &node.after_any_words
                && (!within_sweep || self.is_first_sweep_of(child))
            {
                self.sweep(child, words);
            }
            let Some((word, rest)) = words.split_first() else {
                return node.destinations.append_to(self.found);
            };
            if let Some(child) = &node.after_one_word {
                self.descend(child, rest, within_sweep);
            }
            let Some(child) = node.after_word.get(word) else {
                return;
            };
            (node, words) = (child, rest);
        }
    }

    /// Lets the `#` before `node` take no word, then one, and so on to all of them.
    fn sweep(&mut self, node: &Node<D>, mut words: Words<'_>) {
        if node.is_leaf() {
            return node.destinations.append_to(self.found);
        }
        self.descend(node, words, true);
        while let Some((_, rest)) = words.split_first() {
            words = rest;
            self.descend(node, words, true);
        }
    }

    fn is_first_sweep_of(&mut self, node: &Node<D>) -> bool {
        let address = ptr::from_ref(node);
        if self.swept.contains(&address) {
            false
        } else if self.swept.len() < self.swept.inline_size() {
            self.swept.push(address);
            true
        } else {
            self.swept_overflow.get_or_insert_default().insert(address)
        }
    }
}
