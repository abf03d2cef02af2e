//! The catalog entries that one query found. They are indexed, so that finding an instance's entries needs no full
//! scan.

use std::ops::Deref;

use super::{Entry, Mark, Secrets};

#[derive(Clone, Debug, Default)]
pub struct Entries {
    /// The entries, sorted by ID.
    all: Vec<Entry>,
    /// One pair for each meta value: the entry's index in `all`, and the value's index in that entry's meta. The pairs
    /// are sorted by the value.
    by_meta: Vec<(u32, u32)>,
    /// The index in `all` of each entry, sorted by the entry's address.
    by_address: Vec<u32>,
}

impl Entries {
    /// Every entry that fits this mark, and perhaps some that do not.
    pub fn candidates<'a>(&'a self, mark: &'a Mark) -> impl Iterator<Item = &'a Entry> {
        let value = mark.meta.first().map(|(_, value)| value);
        let address = mark.address.as_ref().filter(|_| value.is_none());
        let by_meta = value.into_iter().flat_map(|value| self.with_meta(value));
        let by_address = address.into_iter().flat_map(|address| self.at(address));
        let by_id = value.or(address).is_none().then(|| self.beginning_with(mark.id.prefix()));
        by_meta.chain(by_address).chain(by_id.into_iter().flatten())
    }

    fn with_meta<'a>(&'a self, value: &'a String) -> impl Iterator<Item = &'a Entry> {
        let first = self.by_meta.partition_point(|place| meta_at(&self.all, *place) < Some(value));
        let equal =
            self.by_meta[first..].iter().take_while(move |place| meta_at(&self.all, **place) == Some(value));
        equal.map(|(entry, _)| &self.all[*entry as usize])
    }

    fn at<'a>(&'a self, address: &'a String) -> impl Iterator<Item = &'a Entry> {
        let entry = |place: &u32| &self.all[*place as usize];
        let first = self.by_address.partition_point(|place| entry(place).address < *address);
        self.by_address[first..].iter().map(entry).take_while(move |entry| entry.address == *address)
    }

    pub fn hide_secrets(&mut self, secrets: &Secrets) {
        self.all.iter_mut().for_each(|entry| entry.hide_secrets(secrets));
    }

    pub fn beginning_with<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Entry> {
        let first = self.all.partition_point(|entry| entry.id.as_str() < prefix);
        self.all[first..].iter().take_while(move |entry| entry.id.starts_with(prefix))
    }
}

impl From<Vec<Entry>> for Entries {
    fn from(mut all: Vec<Entry>) -> Self {
        all.sort_by(|a, b| a.id.cmp(&b.id));
        let places = (0..)
            .zip(&all)
            .flat_map(|(place, entry)| (0..).zip(&entry.meta).map(move |(nth, _)| (place, nth)));
        let mut by_meta: Vec<(u32, u32)> = places.collect();
        by_meta.sort_by_cached_key(|place| meta_at(&all, *place));
        let mut by_address = Vec::from_iter((0..).take(all.len()));
        by_address.sort_by_key(|place: &u32| &all[*place as usize].address);
        Self { all, by_meta, by_address }
    }
}

impl Deref for Entries {
    type Target = [Entry];

    fn deref(&self) -> &[Entry] {
        &self.all
    }
}

fn meta_at(all: &[Entry], (entry, nth): (u32, u32)) -> Option<&String> {
    all[entry as usize].meta.values().nth(nth as usize)
}

#[test]
fn fuzz_the_index_finds_every_entry_that_bears_a_mark() {
    use super::Pattern;
    crate::fuzz::check(crate::fuzz::text(&["a", "b", "ab", " "]), |text| {
        let words: Vec<&str> = text.split(' ').collect();
        let entry = |(id, value): (&&str, &&str)| Entry {
            id: (*id).into(),
            address: (*value).into(),
            meta: [("a".into(), "a".into()), ("uid".into(), (*value).into())].into(),
            ..Entry::default()
        };
        let entries = Entries::from(Vec::from_iter(words.iter().zip(words.iter().rev()).map(entry)));
        for word in words {
            let by_id = Mark::id(Pattern::from(word).then(Pattern::unknown()));
            assert_eq!(
                entries.candidates(&by_id).count(),
                entries.iter().filter(|it| it.id.starts_with(word)).count()
            );
            let by_address = Mark { address: Some(word.into()), ..Mark::id(Pattern::unknown()) };
            assert_eq!(
                entries.candidates(&by_address).count(),
                entries.iter().filter(|it| it.address == word).count()
            );
            let by_meta = Mark { meta: vec![("uid", word.into())], ..Mark::id(Pattern::unknown()) };
            let mut bearers = entries.iter().filter(|it| it.meta["uid"] == word);
            assert!(bearers.all(|it| entries.candidates(&by_meta).any(|found| std::ptr::eq(found, it))));
        }
    });
}
