//! Cutting text into the terms that the index keeps, and finding a query in a text.
//!
//! A *unit* is a word, or one character of a script that puts no spaces between words. A *term* is the
//! hash of a unit or of two such characters in a row. Case, accents and width make no difference.

use std::ops::Range;

use unicode_normalization::char::{compose, decompose_compatible, is_combining_mark};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::text::is_cjk;

pub type Term = u32;

const SNIPPET_CHARS: usize = 160;
const CHARS_BEFORE_MATCH: usize = 50;

struct Unit {
    hash: u64,
    bytes: Range<usize>,
    /// Whether it continues a run of characters that have no spaces between them.
    is_joined: bool,
}

impl Unit {
    fn term_after(&self, previous: u64) -> Term {
        xxh3_64_with_seed(&self.hash.to_le_bytes(), previous) as Term
    }
}

/// CJK, Thai, Lao, Myanmar and Khmer.
fn is_unspaced(c: char) -> bool {
    is_cjk(c.into()) || matches!(c, '\u{E00}'..='\u{EFF}' | '\u{1000}'..='\u{109F}' | '\u{1780}'..='\u{17FF}')
}

/// Accents, the soft hyphen and variation selectors.
fn is_ignored(c: char) -> bool {
    matches!(c, '\u{300}'..='\u{36F}' | '\u{AD}' | '\u{FE00}'..='\u{FE0F}' | '\u{E0100}'..='\u{E01EF}')
}

struct Cutter<F> {
    emit: F,
    word: String,
    /// An unspaced character, held back since the next one may combine with it.
    character: Option<char>,
    bytes: Range<usize>,
    is_joined: bool,
}

impl<F: FnMut(Unit)> Cutter<F> {
    #[inline]
    fn end_unit(&mut self, next_is_unspaced: bool) {
        let character = self.character.take();
        let hash = match character {
            Some(c) => xxh3_64(c.encode_utf8(&mut [0; 4]).as_bytes()),
            None if self.word.is_empty() => return,
            None => xxh3_64(self.word.as_bytes()),
        };
        (self.emit)(Unit { hash, bytes: self.bytes.clone(), is_joined: self.is_joined });
        self.is_joined = character.is_some() && next_is_unspaced;
        self.word.clear();
    }

    #[inline]
    fn push_letter(&mut self, c: char, bytes: Range<usize>) {
        if self.word.is_empty() {
            self.end_unit(false);
            self.bytes.start = bytes.start;
        }
        self.word.push(c);
        self.bytes.end = bytes.end;
    }

    fn push_unspaced(&mut self, c: char, bytes: Range<usize>) {
        self.end_unit(true);
        (self.character, self.bytes) = (Some(c), bytes);
    }

    fn push_decomposed(&mut self, c: char, bytes: Range<usize>) {
        if is_ignored(c) {
        } else if let Some(composed) = self.character.and_then(|held| compose(held, c)) {
            (self.character, self.bytes.end) = (Some(composed), bytes.end);
        } else if !(c.is_alphanumeric() || is_combining_mark(c)) {
            self.end_unit(false);
        } else if is_unspaced(c) {
            self.push_unspaced(c, bytes);
        } else {
            // By way of upper case, so that ß meets ss and ς meets σ.
            for folded in c.to_lowercase().flat_map(char::to_uppercase).flat_map(char::to_lowercase) {
                self.push_letter(folded, bytes.clone());
            }
        }
    }
}

fn cut(text: &str, emit: impl FnMut(Unit)) {
    let mut cutter = Cutter { emit, word: String::new(), character: None, bytes: 0..0, is_joined: false };
    for (start, c) in text.char_indices() {
        let bytes = start..start + c.len_utf8();
        match c {
            'a'..='z' | 'A'..='Z' | '0'..='9' => cutter.push_letter(c.to_ascii_lowercase(), bytes),
            '\0'..='\x7F' | '™' => cutter.end_unit(false), // which would decompose into letters
            '\u{4E00}'..='\u{9FFF}' => cutter.push_unspaced(c, bytes),
            _ => decompose_compatible(c, |part| cutter.push_decomposed(part, bytes.clone())),
        }
    }
    cutter.end_unit(false);
}

fn distinct(mut terms: Vec<Term>) -> Vec<Term> {
    terms.sort_unstable();
    terms.dedup();
    terms
}

pub fn terms(text: &str) -> Vec<Term> {
    let (mut terms, mut previous) = (Vec::with_capacity(text.len() / 5), 0);
    cut(text, |unit| {
        terms.push(unit.hash as Term);
        if unit.is_joined {
            terms.push(unit.term_after(previous));
        }
        previous = unit.hash;
    });
    distinct(terms)
}

fn units(text: &str) -> Vec<Unit> {
    let mut units = Vec::new();
    cut(text, |unit| units.push(unit));
    units
}

/// Words and runs of unspaced characters, all of which a text must hold.
pub struct Query(Vec<Unit>);

impl Query {
    pub fn new(text: &str) -> Self {
        Query(units(text))
    }

    fn phrases(&self) -> impl Iterator<Item = &[Unit]> {
        self.0.chunk_by(|_, next| next.is_joined)
    }

    /// Terms that every matching text has.
    pub fn terms(&self) -> Vec<Term> {
        let mut terms = Vec::new();
        for phrase in self.phrases() {
            match phrase {
                [only] => terms.push(only.hash as Term),
                _ => terms.extend(phrase.windows(2).map(|pair| pair[1].term_after(pair[0].hash))),
            }
        }
        distinct(terms)
    }

    /// Where the query stands as typed, or else its longest part. `None` unless every part is in the text.
    fn find(&self, text: &str) -> Option<usize> {
        let units = units(text);
        let start_of = |wanted: &[Unit]| {
            let is_same = |(a, b): (&Unit, &Unit)| a.hash == b.hash && (a.is_joined || !b.is_joined);
            units
                .windows(wanted.len())
                .find(|found| found.iter().zip(wanted).all(is_same))
                .map(|found| found[0].bytes.start)
        };
        let length = |phrase: &[Unit]| phrase.iter().map(|unit| unit.bytes.len()).sum::<usize>();
        let parts: Option<Vec<_>> = self.phrases().map(|phrase| Some((length(phrase), start_of(phrase)?))).collect();
        let (_, longest) = parts?.into_iter().max()?;
        Some(start_of(&self.0).unwrap_or(longest))
    }

    /// One line of the text around the match, if there is one.
    pub fn snippet(&self, text: &str) -> Option<String> {
        let found = self.find(text)?;
        let mut start = text[..found].char_indices().nth_back(CHARS_BEFORE_MATCH).map_or(0, |(at, _)| at);
        let mut end = text[start..].char_indices().nth(SNIPPET_CHARS).map_or(text.len(), |(at, _)| start + at);
        if start > 0 {
            start += text[start..found].find(' ').unwrap_or(0);
        }
        if end < text.len() {
            end = text[found..end].rfind(' ').map(|at| found + at).filter(|at| end - at < 20).unwrap_or(end);
        }
        let line = text[start..end].split_whitespace().collect::<Vec<_>>().join(" ");
        let mark = |is_cut| if is_cut { "…" } else { "" };
        Some(format!("{}{line}{}", mark(start > 0), mark(end < text.len())))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_index_finds_whatever_matches(before in "\\PC{0,90}", query in "(\\PC|[あ-ん北京 ]){1,9}", after in "\\PC{0,200}") {
            let (text, query) = (format!("{before} {query} {after}"), Query::new(&query));
            let indexed = terms(&text);
            prop_assert!(query.terms().iter().all(|term| indexed.contains(term)));
            prop_assert_eq!(query.snippet(&text).is_some(), !query.terms().is_empty());
        }
    }
}
