//! Turns chunks back into events, one at a time: a pack of 11 KB can hold 66 MB of them.

use std::collections::VecDeque;

use super::Kind;
use super::chunk::{Chunk, Layout};
use super::state::{Edit, State};
use super::wrap::Restorer;
use crate::error::{Damage, Decoded};

pub const MISSING: Damage = Damage("a chunk of events is missing");

pub struct Decoder<Bytes> {
    pub state: State,
    /// The id of the newest event in `state`.
    pub decoded: u64,
    waiting: VecDeque<Bytes>,
    chunk: Option<Chunk>,
    edit: Edit,
    restorer: Restorer,
}

impl<Bytes: AsRef<[u8]>> Decoder<Bytes> {
    pub fn new() -> Self {
        let (state, waiting, edit, restorer) = Default::default();
        Self { state, decoded: 0, waiting, chunk: None, edit, restorer }
    }

    pub fn feed(&mut self, chunk: Bytes) {
        self.waiting.push_back(chunk);
    }

    /// Moves on by one event, if any has been fed, and shows `inspect` its edit before that is applied.
    pub fn step(&mut self, inspect: impl FnOnce(&State, &Edit)) -> Decoded<bool> {
        let chunk = match &mut self.chunk {
            Some(chunk) if chunk.unread > 0 => chunk,
            spent => {
                // Only a tail chunk can come again, longer.
                let earlier = spent.take_if(|chunk| chunk.layout == Layout::Pack || !self.waiting.is_empty());
                let Some(bytes) = self.waiting.pop_front() else { return Ok(false) };
                let mut chunk = Chunk::open(bytes.as_ref())?;
                if let Some(earlier) = earlier.filter(|earlier| chunk.goes_on_from(earlier)) {
                    chunk.skip(&earlier, self.decoded + 1 - earlier.first)?;
                } else if chunk.layout != Layout::Tail {
                    (self.state, self.restorer, self.decoded) =
                        (State::default(), Restorer::default(), chunk.first - 1);
                } else if chunk.first != self.decoded + 1 || self.state.bases.is_empty() {
                    return Err(MISSING);
                }
                spent.insert(chunk)
            }
        };
        chunk.read(&self.state, &mut self.edit)?;
        inspect(&self.state, &self.edit);
        self.state.apply(&self.edit);
        self.restorer.follow(&self.edit.hunks, &self.state.bases[0]);
        self.decoded += 1;
        Ok(true)
    }

    /// The event that follows id `after`, if it has been fed. Those on the way are never built.
    pub fn next_after(&mut self, after: u64) -> Decoded<Option<(Kind, &[u8])>> {
        while self.decoded <= after {
            if !self.step(|_, _| ())? {
                return Ok(None);
            }
        }
        if self.decoded != after + 1 {
            return Err(MISSING);
        }
        let base = &self.state.bases[0];
        Ok(Some((self.edit.kind, self.edit.wrap.map_or(&base.bytes, |wrap| self.restorer.restore(wrap, base)))))
    }
}
