//! Values as immutable trees that hold the Python leaves they were seen with.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use super::leaf::Leaf;
use crate::error::{Damage, Decoded};
use crate::items::Number;
use crate::limits::{MAX_DEPTH, MAX_LIST_ITEMS, MAX_UNFOLDED_BYTES, OBJECT_BYTES};

const UNNUMBERED: Number = Number::MAX;
pub const TOO_LARGE: Damage = Damage("a value is too large");

/// A value is a flat series of tokens, each container before its contents.
pub enum Token {
    Leaf(Leaf),
    List(u32),
    Dict(u32),
    Message {
        shape: u8,
        fields: u8,
    },
    Wrapper {
        shape: u8,
        fields: u8,
    },
    /// A pydantic model of this class, followed by its fields, extras and private attributes.
    /// It only proves the model unchanged; the node's stand-in is what is stored.
    Model(Py<PyAny>),
    Item(Arc<Node>),
    Sequence(Box<Sequence>),
}

/// What a holder needs to know of the pieces is summed up as they come, so that each is looked at once.
#[derive(Default)]
pub struct Sequence {
    pub is_dict: bool,
    pub length: usize,
    pub pieces: Vec<Arc<Node>>,
    has_odd_piece: bool,
    digest: u64,
    depth: u32,
    unfolded: u64,
}

impl Sequence {
    pub fn new(is_dict: bool, capacity: usize) -> Self {
        Sequence { is_dict, pieces: Vec::with_capacity(capacity), ..Sequence::default() }
    }

    /// For a piece that was not guessed from the one before it, but will be the next time.
    pub fn link(&mut self, piece: Arc<Node>) {
        self.pieces.last().inspect(|last| last.set_follower(&piece));
        self.push(piece);
    }

    #[inline(always)]
    pub fn push(&mut self, piece: Arc<Node>) {
        self.length += piece.values as usize;
        self.has_odd_piece |= piece.values % 2 == 1;
        self.digest = mix(self.digest, piece.digest);
        self.depth = self.depth.max(piece.depth);
        self.unfolded = self.unfolded.saturating_add(piece.unfolded);
        self.pieces.push(piece);
    }
}

impl Token {
    fn children(&self) -> u32 {
        match self {
            Token::List(length) => *length,
            Token::Dict(length) => length.saturating_mul(2),
            Token::Message { fields, .. } | Token::Wrapper { fields, .. } => u32::from(*fields),
            Token::Model(_) => 3,
            Token::Leaf(_) | Token::Item(_) | Token::Sequence(_) => 0,
        }
    }

    #[inline(always)]
    fn digest(&self) -> u64 {
        match self {
            Token::Leaf(leaf) => leaf.digest.into(),
            Token::Item(node) => node.digest,
            Token::Sequence(sequence) => sequence.digest,
            _ => self.children().into(),
        }
    }

    fn is(&self, py: Python<'_>, other: &Token) -> bool {
        match (self, other) {
            (Token::Leaf(ours), Token::Leaf(theirs)) => ours.is(theirs.object.bind(py)),
            (Token::List(ours), Token::List(theirs)) | (Token::Dict(ours), Token::Dict(theirs)) => ours == theirs,
            (Token::Message { shape, fields }, Token::Message { shape: other, fields: others })
            | (Token::Wrapper { shape, fields }, Token::Wrapper { shape: other, fields: others }) => {
                (shape, fields) == (other, others)
            }
            (Token::Model(ours), Token::Model(theirs)) => ours.is(theirs),
            (Token::Item(ours), Token::Item(theirs)) => Arc::ptr_eq(ours, theirs),
            (Token::Sequence(ours), Token::Sequence(theirs)) => {
                ours.is_dict == theirs.is_dict
                    && ours.pieces.iter().map(Arc::as_ptr).eq(theirs.pieces.iter().map(Arc::as_ptr))
            }
            _ => false,
        }
    }
}

/// The same in every process, since it decides where long lists are cut.
pub fn digest(tokens: &[Token]) -> u64 {
    tokens.iter().fold(1, |digest, token| mix(digest, token.digest()))
}

#[inline(always)]
fn mix(digest: u64, part: u64) -> u64 {
    (digest.rotate_left(23) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// One or more values: an item, or the root of a stored value.
pub struct Node {
    pub tokens: Box<[Token]>,
    pub values: u32,
    pub is_message: bool,
    /// What is stored and read back in this node's place, when that is not the value as it was seen.
    stand_in: Option<Arc<Node>>,
    pub serial: u64,
    digest: u64,
    depth: u32,
    /// About its bytes as Python objects. Items can name each other many times over, so a few could stand for any size.
    pub unfolded: u64,
    number: AtomicU64,
    /// The node that last came after this one in a list: the best guess at what comes after it now.
    follower: Mutex<Weak<Node>>,
}

impl Node {
    /// Fails unless the tokens are whole values within the limits.
    pub fn new(tokens: Vec<Token>, is_message: bool) -> Decoded<Node> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let mut unfinished = [0u32; MAX_DEPTH as usize + 1];
        let (mut level, mut values, mut depth, mut unfolded) = (0, 0, 0, OBJECT_BYTES * tokens.len() as u64);
        for token in &tokens {
            match level {
                0 => values += 1,
                _ => unfinished[level] -= 1,
            }
            match token {
                Token::Leaf(leaf) => unfolded = unfolded.saturating_add(leaf.size() as u64),
                Token::Item(node) if node.values != 1 => return Err(Damage("an item is not one value")),
                Token::Item(node) => {
                    depth = depth.max(level as u32 + 1 + node.depth);
                    unfolded = unfolded.saturating_add(node.unfolded);
                }
                Token::Sequence(sequence) if sequence.pieces.len() as u64 > MAX_LIST_ITEMS => {
                    return Err(Damage("a list is too long"));
                }
                Token::Sequence(sequence) if sequence.is_dict && sequence.has_odd_piece => {
                    return Err(Damage("a key has no value"));
                }
                Token::Sequence(sequence) if !sequence.pieces.is_empty() => {
                    depth = depth.max(level as u32 + 1 + sequence.depth);
                    unfolded = unfolded.saturating_add(sequence.unfolded);
                }
                _ if token.children() > 0 => {
                    level += 1;
                    depth = depth.max(level as u32);
                    *unfinished.get_mut(level).ok_or(Damage("a value is nested too deeply"))? = token.children();
                }
                _ => {}
            }
            while level > 0 && unfinished[level] == 0 {
                level -= 1;
            }
        }
        if level > 0 || values == 0 {
            return Err(Damage("a value is cut short"));
        }
        if unfolded > MAX_UNFOLDED_BYTES {
            return Err(TOO_LARGE);
        }
        if depth > MAX_DEPTH {
            return Err(Damage("a value is nested too deeply"));
        }
        Ok(Node {
            digest: digest(&tokens),
            tokens: tokens.into(),
            values,
            is_message,
            stand_in: None,
            serial: SERIALS.fetch_add(1, Relaxed),
            depth,
            unfolded,
            number: AtomicU64::new(UNNUMBERED),
            follower: Mutex::default(),
        })
    }

    /// The stand-in is what a reader will hold to the limits, and a validator may have made it the larger.
    pub fn standing_for(mut self, stand_in: Option<Arc<Node>>) -> Node {
        if let Some(stored) = &stand_in {
            (self.depth, self.unfolded) = (self.depth.max(stored.depth), self.unfolded.max(stored.unfolded));
        }
        self.stand_in = stand_in;
        self
    }

    pub fn stored(self: &Arc<Node>) -> &Arc<Node> {
        self.stand_in.as_ref().unwrap_or(self)
    }

    pub fn number(&self) -> Option<Number> {
        Some(self.number.load(Relaxed)).filter(|&number| number != UNNUMBERED)
    }

    pub fn set_number(&self, number: Option<Number>) {
        self.number.store(number.unwrap_or(UNNUMBERED), Relaxed);
    }

    pub fn follower(&self) -> Option<Arc<Node>> {
        super::lock(&self.follower).upgrade()
    }

    pub fn set_follower(&self, node: &Arc<Node>) {
        let mut follower = super::lock(&self.follower);
        if follower.as_ptr() != Arc::as_ptr(node) {
            *follower = Arc::downgrade(node);
        }
    }

    /// The memory that it keeps alive, other items apart.
    fn weight(&self) -> usize {
        let held = |token: &Token| match token {
            Token::Leaf(leaf) => leaf.weight(),
            Token::Sequence(sequence) => size_of_val(&*sequence.pieces),
            _ => 0,
        };
        2 * size_of::<Node>() + size_of_val(&*self.tokens) + self.tokens.iter().map(held).sum::<usize>()
    }
}

/// Finds a node by its content. Only a hint: what it misses is encoded again and found by its bytes.
#[derive(Default)]
pub struct Index {
    nodes: FxHashMap<u64, Arc<Node>>,
    pub weight: usize,
}

impl Index {
    pub fn find(&self, py: Python<'_>, node: &Node) -> Option<Arc<Node>> {
        let known = self.nodes.get(&node.digest)?;
        let is_same = known.tokens.len() == node.tokens.len()
            && known.tokens.iter().zip(&node.tokens).all(|(ours, theirs)| ours.is(py, theirs));
        is_same.then(|| known.clone())
    }

    pub fn reserve(&mut self, nodes: usize) {
        self.nodes.reserve(nodes);
    }

    pub fn insert(&mut self, node: Node) -> Arc<Node> {
        let node = Arc::new(node);
        self.weight += node.weight();
        self.nodes.insert(node.digest, node.clone());
        node
    }

    /// The one node that is stored as exactly this.
    pub fn intern(&mut self, py: Python<'_>, node: Node) -> Arc<Node> {
        self.find(py, &node).filter(|known| known.stand_in.is_none()).unwrap_or_else(|| self.insert(node))
    }

    pub fn drop_unnumbered(&mut self) {
        self.nodes.retain(|_, node| node.stored().number().is_some());
        self.weight = self.nodes.values().map(|node| node.weight()).sum();
    }
}
