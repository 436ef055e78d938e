//! Trees to bytes and back, keeping track of which node has which number.

use std::sync::Arc;

use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use super::leaf::{self, Leaf};
use super::tree::{Index, Node, Sequence, Token};
use crate::error::Damage;
use crate::items::format::Atom;
use crate::items::runs::Runs;
use crate::items::shelf::Shelf;
use crate::items::{Lane, Number, Reading};
use crate::limits::{MAX_DEPTH, OBJECT_BYTES};
use crate::msgpack;
use crate::wire::Reader;

/// Dict keys and other words recur in every message, so strings this short are shared.
const SHARED_TEXT_BYTES: usize = 23;
const SHARED_TEXTS: usize = 256;

#[derive(Default)]
pub struct State {
    pub shelf: Shelf,
    pub index: Index,
    numbered: FxHashMap<Number, Arc<Node>>,
}

impl State {
    fn bind(&mut self, number: Number, node: &Arc<Node>) {
        node.set_number(Some(number));
        if let Some(earlier) = self.numbered.insert(number, node.clone()).filter(|earlier| !Arc::ptr_eq(earlier, node))
        {
            earlier.set_number(None);
        }
    }

    /// Forgets the numbers of the nodes that `is_void` picks.
    pub fn unbind(&mut self, is_void: impl Fn(&Shelf, Number) -> bool) {
        for (_, node) in self.numbered.extract_if(|&number, _| is_void(&self.shelf, number)) {
            node.set_number(None);
        }
    }

    /// Encodes a node, giving numbers to the items in it that have none. New messages go to `lane`.
    pub fn encode(&mut self, py: Python<'_>, node: &Node, lane: Lane) -> Vec<u8> {
        let mut out = Vec::new();
        for token in &node.tokens {
            let atom = match token {
                Token::Leaf(leaf) => leaf.atom(py),
                Token::List(length) => Atom::List(*length),
                Token::Dict(length) => Atom::Dict(*length),
                &Token::Message { shape, fields } => Atom::Message { shape, fields },
                &Token::Wrapper { shape, fields } => Atom::Wrapper { shape, fields },
                Token::Model(_) => unreachable!("a model has a stand-in"),
                Token::Item(item) => Atom::Item(self.number(py, item, lane)),
                Token::Sequence(sequence) => Atom::Sequence {
                    is_dict: sequence.is_dict,
                    items: sequence.pieces.iter().map(|piece| self.number(py, piece, lane)).collect(),
                },
            };
            atom.write(&mut self.shelf, &mut out);
        }
        out
    }

    #[inline]
    fn number(&mut self, py: Python<'_>, node: &Arc<Node>, lane: Lane) -> Number {
        let node = node.stored();
        node.number().unwrap_or_else(|| {
            let bytes = self.encode(py, node, lane);
            let number = self.shelf.add(if node.is_message { lane } else { Lane::Values }, &bytes);
            self.bind(number, node);
            number
        })
    }
}

pub struct Decoder<'a, 'py> {
    py: Python<'py>,
    state: &'a mut State,
    pub reading: Reading,
    /// Tokens are gathered here, so that a node's are allocated once and at their size.
    scratch: Vec<Token>,
    /// Recent short strings by digest: their bytes, ending in their length, and their object.
    words: [Option<([u8; SHARED_TEXT_BYTES + 1], Bound<'py, PyAny>)>; SHARED_TEXTS],
}

impl<'a, 'py> Decoder<'a, 'py> {
    pub fn new(py: Python<'py>, state: &'a mut State) -> Self {
        Decoder {
            py,
            reading: Reading::of(&state.shelf),
            state,
            scratch: Vec::new(),
            words: [const { None }; SHARED_TEXTS],
        }
    }

    /// `None` if it needs items that are absent.
    pub fn decode(&mut self, bytes: &[u8], is_message: bool, depth: u32) -> PyResult<Option<Node>> {
        if depth > MAX_DEPTH {
            return Err(Damage("items are nested too deeply").into());
        }
        let absent_before = self.reading.absent.len();
        let (mut reader, mut tokens) = (Reader(bytes), std::mem::take(&mut self.scratch));
        let mut packed_bytes = 0;
        while !reader.is_empty() {
            self.reading.spend(OBJECT_BYTES)?;
            match Atom::read(&mut reader, &self.state.shelf, &mut self.reading)? {
                Atom::Item(number) => tokens.extend(self.item(number, depth)?.map(Token::Item)),
                Atom::Sequence { is_dict, items } => {
                    tokens.push(Token::Sequence(self.sequence(is_dict, &items, depth)?.into()))
                }
                _ if self.reading.absent.len() > absent_before => {}
                Atom::List(length) => tokens.push(Token::List(length)),
                Atom::Dict(length) => tokens.push(Token::Dict(length)),
                Atom::Message { shape, fields } => tokens.push(Token::Message { shape, fields }),
                Atom::Wrapper { shape, fields } => tokens.push(Token::Wrapper { shape, fields }),
                ref atom => {
                    if self.state.shelf.granted.is_some()
                        && let Atom::Opaque { tag: b"msgpack", data, .. } = atom
                    {
                        packed_bytes += msgpack::weigh(data)?;
                    }
                    let fingerprint = leaf::fingerprint(atom);
                    tokens.push(Token::Leaf(Leaf::holding(self.object(atom, fingerprint.0)?, atom, fingerprint)));
                }
            }
        }
        if self.reading.absent.len() > absent_before {
            return Ok(None);
        }
        let mut node = Node::new(tokens.split_off(0), is_message)?;
        self.scratch = tokens;
        node.unfolded += packed_bytes;
        Ok(Some(node))
    }

    pub fn sequence(&mut self, is_dict: bool, numbers: &Runs, depth: u32) -> PyResult<Sequence> {
        self.reading.spend(numbers.len() as u64 * OBJECT_BYTES)?;
        let mut sequence = Sequence::new(is_dict, numbers.len().min(1 << 16));
        if numbers.len() > self.state.numbered.len() {
            self.state.numbered.reserve(sequence.pieces.capacity());
            self.state.index.reserve(sequence.pieces.capacity());
        }
        for number in numbers.iter() {
            if let Some(node) = self.item(number, depth)? {
                sequence.link(node);
            }
        }
        Ok(sequence)
    }

    #[inline]
    fn item(&mut self, number: Number, depth: u32) -> PyResult<Option<Arc<Node>>> {
        if let Some(node) = self.state.numbered.get(&number) {
            return Ok(Some(node.clone()));
        }
        let Some(raw) = self.state.shelf.get(number).cloned() else {
            self.reading.lacks(number)?;
            return Ok(None);
        };
        let is_message = Lane::Messages.holds(number) || Lane::SubgraphMessages.holds(number);
        let Some(node) = self.decode(&raw, is_message, depth + 1)? else { return Ok(None) };
        let node = self.state.index.intern(self.py, node);
        self.state.bind(number, &node);
        Ok(Some(node))
    }

    #[inline(always)]
    fn object(&mut self, atom: &Atom, digest: u32) -> PyResult<Py<PyAny>> {
        let word = match atom {
            Atom::Text(text) if text.len() <= SHARED_TEXT_BYTES => text,
            _ => return Ok(leaf::object(self.py, atom)?.unbind()),
        };
        let slot = &mut self.words[digest as usize % SHARED_TEXTS];
        if let Some((known, object)) = slot
            && known[..usize::from(known[SHARED_TEXT_BYTES])] == **word
        {
            return Ok(object.clone().unbind());
        }
        let (object, mut known) = (leaf::object(self.py, atom)?, [word.len() as u8; SHARED_TEXT_BYTES + 1]);
        known[..word.len()].copy_from_slice(word);
        *slot = Some((known, object.clone()));
        Ok(object.unbind())
    }
}
