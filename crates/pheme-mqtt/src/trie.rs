//! The one matcher of topic names against filters: for live, retained and queued messages, and for routes.

use std::hash::Hash;

use foldhash::HashMap;

/// Values under filters, at most one for each key under each filter.
pub(crate) struct Trie<K, V> {
    root: Node<K, V>,
}

struct Node<K, V> {
    /// Those whose filter ends here.
    entries: Entries<K, V>,
    /// Literal levels.
    children: HashMap<Box<[u8]>, Self>,
    /// `+`, and then `#`.
    wildcards: [Option<Box<Self>>; 2],
}

/// Most filters have one subscriber, and a map takes room for four.
enum Entries<K, V> {
    Few(Option<(K, V)>),
    Many(HashMap<K, V>),
}

impl<K: Eq + Hash, V> Entries<K, V> {
    fn insert(&mut self, key: K, value: V) {
        match self {
            Self::Many(many) => _ = many.insert(key, value),
            Self::Few(few) => match few.take().filter(|(other, _)| *other != key) {
                Some(other) => *self = Self::Many([other, (key, value)].into_iter().collect()),
                None => *few = Some((key, value)),
            },
        }
    }

    fn remove(&mut self, key: &K) {
        match self {
            Self::Many(many) => _ = many.remove(key),
            Self::Few(few) => _ = few.take_if(|(only, _)| only == key),
        }
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Many(many) => many.is_empty(),
            Self::Few(few) => few.is_none(),
        }
    }

    #[inline]
    fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a K, &'a V)) {
        match self {
            Self::Many(many) => many.iter().for_each(|(key, value)| visit(key, value)),
            Self::Few(few) => few.iter().for_each(|(key, value)| visit(key, value)),
        }
    }
}

impl<K, V> Default for Trie<K, V> {
    fn default() -> Self {
        Self { root: Node::default() }
    }
}

impl<K, V> Default for Node<K, V> {
    fn default() -> Self {
        Self { entries: Entries::Few(None), children: HashMap::default(), wildcards: [None, None] }
    }
}

fn wildcard(level: &str) -> Option<usize> {
    ["+", "#"].iter().position(|&wildcard| wildcard == level)
}

impl<K: Eq + Hash, V> Trie<K, V> {
    pub(crate) fn is_empty(&self) -> bool {
        self.root.is_empty()
    }

    /// `filter` must be valid.
    pub(crate) fn insert(&mut self, filter: &str, key: K, value: V) {
        let node = filter.split('/').fold(&mut self.root, |node, level| match wildcard(level) {
            Some(which) => node.wildcards[which].get_or_insert_default(),
            None => node.children.entry(level.as_bytes().into()).or_default(),
        });
        node.entries.insert(key, value);
    }

    pub(crate) fn remove(&mut self, filter: &str, key: &K) {
        self.root.remove(&mut filter.split('/'), key);
    }

    /// Visits the entries of each filter that matches `name`. Of two filters, the one that is first to have a literal
    /// where the other has `+`, or `+` where the other has `#`, comes first.
    pub(crate) fn visit<'a>(&'a self, name: &[u8], visit: &mut impl FnMut(&'a K, &'a V)) {
        // Names that begin with '$' are kept from filters that begin with a wildcard.
        self.root.visit(Some(name), !name.starts_with(b"$"), visit);
    }

    pub(crate) fn matches(&self, name: &[u8]) -> bool {
        let mut is_matched = false;
        self.visit(name, &mut |_, _| is_matched = true);
        is_matched
    }
}

impl<K: Eq + Hash, V> Node<K, V> {
    fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.children.is_empty() && self.wildcards.iter().all(Option::is_none)
    }

    /// Returns whether that left this node empty.
    fn remove(&mut self, levels: &mut std::str::Split<'_, char>, key: &K) -> bool {
        match levels.next().map(|level| (level.as_bytes(), wildcard(level))) {
            None => self.entries.remove(key),
            Some((_, Some(which))) => drop(self.wildcards[which].take_if(|node| node.remove(levels, key))),
            Some((level, None)) => {
                if self.children.get_mut(level).is_some_and(|node| node.remove(levels, key)) {
                    self.children.remove(level);
                }
            }
        }
        self.is_empty()
    }

    fn visit<'a>(&'a self, rest: Option<&[u8]>, takes_wildcards: bool, visit: &mut impl FnMut(&'a K, &'a V)) {
        let [one_level, all_levels] =
            self.wildcards.each_ref().map(|node| node.as_deref().filter(|_| takes_wildcards));
        match rest {
            None => self.entries.visit(visit),
            Some(rest) => {
                let (level, rest) = match rest.iter().position(|&byte| byte == b'/') {
                    Some(end) => (&rest[..end], Some(&rest[end + 1..])),
                    None => (rest, None),
                };
                if let Some(node) = self.children.get(level) {
                    node.visit(rest, true, visit);
                }
                if let Some(node) = one_level {
                    node.visit(rest, true, visit);
                }
            }
        }
        if let Some(node) = all_levels {
            node.entries.visit(visit);
        }
    }
}

/// Whether some name could match both filters.
pub(crate) fn overlap(one: &str, other: &str) -> bool {
    let (mut one, mut other) = (one.split('/'), other.split('/'));
    loop {
        match (one.next(), other.next()) {
            (None, None) | (Some("#"), _) | (_, Some("#")) => return true,
            (Some(one), Some(other)) if one == other || one == "+" || other == "+" => {}
            _ => return false,
        }
    }
}

/// What every name that a filter matches begins with.
pub(crate) fn literal_prefix(filter: &str) -> &str {
    let literal = &filter[..filter.find(['+', '#']).unwrap_or(filter.len())];
    // `a/#` matches `a`.
    literal.strip_suffix('/').filter(|_| filter[literal.len()..] == *"#").unwrap_or(literal)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILTERS: [&str; 10] = ["a/b", "a/b/#", "a/+", "a/#", "+/b", "+/+", "+", "#", "/+", "$SYS/#"];

    fn matching(trie: &Trie<(), &'static str>, name: &str) -> Vec<&'static str> {
        let mut found = Vec::new();
        trie.visit(name.as_bytes(), &mut |(), filter| found.push(*filter));
        found
    }

    #[test]
    fn a_name_finds_its_filters_most_specific_first_and_removal_leaves_nothing() {
        let mut trie = Trie::default();
        FILTERS.into_iter().for_each(|filter| trie.insert(filter, (), filter));
        let cases: [(_, &[_]); 6] = [
            ("a/b", &["a/b", "a/b/#", "a/+", "a/#", "+/b", "+/+", "#"]),
            ("a", &["a/#", "+", "#"]),
            ("a/", &["a/+", "a/#", "+/+", "#"]),
            ("/b", &["/+", "+/b", "+/+", "#"]),
            ("a/b/c", &["a/b/#", "a/#", "#"]),
            ("$SYS/b", &["$SYS/#"]),
        ];
        for (name, filters) in cases {
            assert_eq!(matching(&trie, name), filters, "{name}");
            assert!(
                filters.iter().all(|one| name.starts_with(literal_prefix(one)) && overlap(one, filters[0]))
            );
        }

        FILTERS.into_iter().for_each(|filter| trie.remove(filter, &()));
        assert!(trie.is_empty());
    }

    #[test]
    fn filters_that_share_no_name_do_not_overlap() {
        for (one, other) in [("a/b", "a/c"), ("a/+", "a"), ("a/#", "b/#"), ("+", "+/+")] {
            assert!(!overlap(one, other) && !overlap(other, one), "{one} {other}");
        }
    }
}
