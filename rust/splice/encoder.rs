//! Chooses a base for each event, and keeps the records since the last restart ready to be packed.

use std::mem;
use std::ops::Range;

use super::Kind;
use super::chunk::{self, Layout};
use super::decoder::{Decoder, MISSING};
use super::diff::{PATIENCE, diff, resembles};
use super::record::{self, Columns};
use super::state::{Edit, Hunk, MAX_BASES, State};
use super::wrap::Wrap;
use crate::error::{Damage, Decoded};
use crate::wire::Reader;

/// A restart repeats every base, so restarts are also spaced by twice the bases' size.
const RESTART_BYTES: usize = 384 << 10;
/// Events that share nothing lose nothing by a restart, and are then written once, not twice.
const UNRELATED_RESTART_BYTES: usize = 16 << 10;

/// The first search is for a base that costs less than this, among the closest in length.
const SMALL_COST: usize = 128;
const SMALL_TRIES: usize = 16;
const LARGE_TRIES: usize = 4;
/// After so many events in a row without a base, searches are `REST_BYTES` of events apart.
const MISSES_BEFORE_REST: usize = 8;
const REST_BYTES: usize = 16 << 10;

pub struct Encoder {
    state: State,
    /// The ids of the first event since the restart, the first not yet in a chunk, and the next.
    first: u64,
    unframed: u64,
    next: u64,
    columns: Columns<Vec<u8>>,
    columns_bytes: usize,
    has_diffs: bool,
    tail: Vec<u8>,
    chooser: Chooser,
    edit: Edit,
    plain: Vec<u8>,
}

impl Encoder {
    /// An encoder whose first event will have the id `first`.
    pub fn new(first: u64) -> Self {
        Self {
            state: State::default(),
            first,
            unframed: first,
            next: first,
            columns: Columns::default(),
            columns_bytes: 0,
            has_diffs: false,
            tail: Vec::new(),
            chooser: Chooser::default(),
            edit: Edit::default(),
            plain: Vec::new(),
        }
    }

    /// The encoder that made `chunks`, which hold the events since the restart: those with these `ids`.
    pub fn resume(ids: Range<u64>, chunks: Vec<impl AsRef<[u8]>>) -> Decoded<Self> {
        let (mut encoder, mut decoder) = (Self::new(ids.start), Decoder::new());
        chunks.into_iter().for_each(|chunk| decoder.feed(chunk));
        while decoder.step(|state, edit| {
            record::write(state, edit, &mut encoder.columns);
            encoder.has_diffs |= edit.base.is_some();
        })? {
            if decoder.decoded != encoder.next {
                return Err(MISSING);
            }
            encoder.next += 1;
        }
        if encoder.next != ids.end {
            return Err(MISSING);
        }
        encoder.columns_bytes = encoder.columns.columns.iter().map(Vec::len).sum();
        Ok(Self { state: decoder.state, unframed: encoder.next, ..encoder })
    }

    pub fn push(&mut self, kind: Kind, event: &[u8]) {
        let (state, edit, start) = (&self.state, &mut self.edit, self.tail.len());
        let wrap = Wrap::strip(event, &mut self.plain);
        let plain = if wrap.is_some() { &self.plain } else { event };
        (edit.kind, edit.wrap, edit.base) = (kind, wrap, self.chooser.choose(state, plain));
        edit.hunks.clear();
        edit.text.clear();
        if let Some(index) = edit.base {
            for Hunk { old, new } in &self.chooser.best {
                edit.hunks.push(Hunk { old: old.clone(), new: edit.text.len()..edit.text.len() + new.len() });
                edit.text.extend_from_slice(&plain[new.clone()]);
            }
            // What is stored is what a reader makes of the record, and only if that is the event.
            record::write(state, edit, &mut self.tail);
            let is_exact = record::read(state, &mut Reader(&self.tail[start..]), edit).is_ok()
                && edit.pieces(&state.bases[index].bytes).try_fold(plain, <[u8]>::strip_prefix) == Some(&[]);
            debug_assert!(is_exact);
            if !is_exact {
                self.tail.truncate(start);
                *edit = Edit { kind, wrap, ..Edit::default() };
            }
        }
        if edit.base.is_none() {
            edit.literals = state.literals;
            edit.text.extend_from_slice(plain);
            record::write(state, edit, &mut self.tail);
        }
        record::write(state, edit, &mut self.columns);
        self.columns_bytes += self.tail.len() - start;
        self.has_diffs |= edit.base.is_some();
        self.state.apply(edit);
        self.next += 1;
    }

    /// Whether to pack and restart even in the middle of a batch.
    pub fn is_full(&self) -> bool {
        self.columns_bytes >= RESTART_BYTES.max(2 * self.state.bases_bytes)
    }

    /// Whether to pack and restart at the end of a batch.
    pub fn is_ripe(&self) -> bool {
        let is_unrelated = !self.has_diffs && self.next - self.first > MAX_BASES as u64;
        self.is_full() || (is_unrelated && self.columns_bytes >= UNRELATED_RESTART_BYTES)
    }

    /// A chunk of the events pushed since the last one ended. There must be some.
    pub fn newest(&self) -> Vec<u8> {
        let layout = if self.unframed == self.first { Layout::FirstTail } else { Layout::Tail };
        chunk::frame(layout, self.unframed, self.next - self.unframed, &self.tail)
    }

    pub fn end_chunk(&mut self) {
        self.unframed = self.next;
        self.tail.clear();
        self.tail.shrink_to(4096);
    }

    /// A chunk of all the events since the restart. It is decoded first, since it replaces their other chunks.
    pub fn pack(&mut self) -> Decoded<Vec<u8>> {
        let body = chunk::compress(&self.columns.columns);
        let pack = chunk::frame(Layout::Pack, self.first, self.next - self.first, &body);
        let mut decoder = Decoder::new();
        decoder.feed(&pack);
        while decoder.step(|_, _| ())? {}
        if decoder.state.bases != self.state.bases {
            return Err(Damage("a new pack does not give back its events"));
        }
        self.end_chunk();
        Ok(pack)
    }

    /// Forgets all that has been packed, so that what follows decodes alone.
    pub fn restart(&mut self) {
        *self = Self { chooser: mem::take(&mut self.chooser), ..Self::new(self.next) };
    }

    pub fn memory_bytes(&self) -> usize {
        2 * (self.columns_bytes + self.state.bases_bytes) + self.edit.text.capacity() + self.plain.capacity()
    }
}

/// The search for a base. Nothing here is part of the format.
#[derive(Default)]
struct Chooser {
    best: Vec<Hunk>,
    trial: Vec<Hunk>,
    others: Vec<usize>,
    previous: usize,
    /// What the last two events cost, since kinds of event often alternate.
    costs: [usize; 2],
    misses: usize,
    rest_bytes: usize,
}

impl Chooser {
    /// The base to use, with its hunks left in `best`.
    fn choose(&mut self, state: &State, event: &[u8]) -> Option<usize> {
        if self.rest_bytes > event.len() {
            self.rest_bytes -= event.len() + 1;
            return None;
        }
        let found = self.search(state, event);
        self.misses = if found.is_some() { 0 } else { self.misses + 1 };
        self.rest_bytes = if self.misses >= MISSES_BEFORE_REST { REST_BYTES } else { 0 };
        let (index, cost) = found?;
        (self.previous, self.costs) = (index, [cost, self.costs[0]]);
        Some(index)
    }

    fn search(&mut self, state: &State, event: &[u8]) -> Option<(usize, usize)> {
        let large_cost = event.len() / 2 + 16;
        let small_cost = SMALL_COST.min(large_cost);
        let quick_cost = small_cost.min(PATIENCE - 1); // below which a wrong base is given up without being indexed
        let expected = state.bases.get(self.previous);
        let cost = expected.and_then(|base| diff(base, event, quick_cost, &mut self.best));
        let mut found = cost.map(|cost| (self.previous, cost));
        let usual_cost = (self.costs[1] + 16).min(SMALL_COST / 2).min(event.len() / 4);
        if cost.is_some_and(|cost| cost <= usual_cost) {
            return found;
        }
        self.others.clear();
        self.others.extend(0..state.bases.len());
        self.others.sort_unstable_by_key(|&index| (state.bases[index].bytes.len().abs_diff(event.len()), index));
        let mut attempt = |index: usize, limit: usize, found: &mut Option<(usize, usize)>| {
            let limit = found.map_or(limit, |(_, cost)| cost);
            if let Some(cost) = diff(&state.bases[index], event, limit, &mut self.trial) {
                mem::swap(&mut self.best, &mut self.trial);
                *found = Some((index, cost));
            }
        };
        let tries = if self.misses >= MISSES_BEFORE_REST { LARGE_TRIES } else { SMALL_TRIES };
        for &index in self.others.iter().take(tries).filter(|&&index| index != self.previous) {
            attempt(index, quick_cost, &mut found);
        }
        if found.is_none() && small_cost > quick_cost {
            let others = self.others.iter().copied().take(tries).filter(|&index| index != self.previous);
            for index in expected.map(|_| self.previous).into_iter().chain(others) {
                attempt(index, small_cost, &mut found);
            }
        }
        if found.is_none() && large_cost > small_cost {
            // A state that grew by much is far in length from its base, but that base is recent.
            let closest = self.others.iter().copied().take(LARGE_TRIES).filter(|&index| index >= LARGE_TRIES);
            for index in (0..state.bases.len().min(LARGE_TRIES)).chain(closest) {
                if resembles(&state.bases[index].bytes, event) {
                    attempt(index, large_cost, &mut found);
                }
            }
        }
        found
    }
}
