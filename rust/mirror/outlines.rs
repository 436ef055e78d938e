//! Knowing that a message passes its validators unchanged, without asking them about each one.
//!
//! They look at a message's outline: its containers, keys and types, and a few strings that are
//! tags rather than text. Most messages of a conversation share a handful of outlines.

use std::hash::{Hash, Hasher};
use std::slice::Iter;
use std::sync::Mutex;

use pyo3::prelude::*;
use rustc_hash::FxHashSet;
use xxhash_rust::xxh3::Xxh3Default;

use super::dialect::Shape;
use super::leaf::Leaf;
use super::tree::{Node, Token};
use crate::items::format::Atom;

const REMEMBERED: usize = 4096;

/// The outlines of the messages that were read back just as they were written.
#[derive(Default)]
pub struct Outlines(Mutex<FxHashSet<u64>>);

impl Outlines {
    pub fn contains(&self, outline: u64) -> bool {
        super::lock(&self.0).contains(&outline)
    }

    pub fn insert(&self, outline: u64) {
        let mut known = super::lock(&self.0);
        if known.len() >= REMEMBERED {
            known.clear();
        }
        known.insert(outline);
    }
}

/// For a node that is one message of built-in types throughout.
pub fn outline(py: Python<'_>, shapes: &[Shape], message: &Node) -> Option<u64> {
    let (mut tokens, mut hasher) = (message.tokens.iter(), Xxh3Default::new());
    let &Token::Message { shape, .. } = tokens.next()? else { return None };
    hasher.write_u8(shape);
    for name in &shapes.get(usize::from(shape))?.fields {
        trace(py, &mut tokens, matches!(name.to_str(py), Ok("type" | "status")), &mut hasher)?;
    }
    Some(hasher.finish())
}

/// Hashes one value's outline, or all of it if it `is_read` by a validator.
fn trace(py: Python<'_>, tokens: &mut Iter<Token>, is_read: bool, hasher: &mut Xxh3Default) -> Option<()> {
    match tokens.next()? {
        Token::Leaf(leaf) => _ = trace_leaf(py, leaf, is_read, hasher),
        Token::List(length) => {
            (b'[', length).hash(hasher);
            (0..*length).try_for_each(|_| trace(py, tokens, is_read, hasher))?;
        }
        Token::Dict(length) => {
            (b'{', length).hash(hasher);
            for _ in 0..*length {
                let Token::Leaf(key) = tokens.next()? else { return None };
                // `tool_calls` among the extra arguments are parsed, to fill the field of that name.
                let is_tag = matches!(trace_leaf(py, key, true, hasher), Atom::Text(key) if matches!(&*key, b"type" | b"tool_calls"));
                trace(py, tokens, is_read || is_tag, hasher)?;
            }
        }
        _ => return None,
    }
    Some(())
}

fn trace_leaf<'a>(py: Python<'a>, leaf: &'a Leaf, is_read: bool, hasher: &mut Xxh3Default) -> Atom<'a> {
    let atom = leaf.atom(py);
    std::mem::discriminant(&atom).hash(hasher);
    match &atom {
        Atom::Text(bytes) | Atom::Bytes(bytes) if is_read => bytes.hash(hasher),
        Atom::Text(bytes) | Atom::Bytes(bytes) => bytes.is_empty().hash(hasher),
        Atom::Int(_) if !is_read => {}
        _ => leaf.digest.hash(hasher),
    }
    atom
}
