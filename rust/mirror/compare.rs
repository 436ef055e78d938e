//! Whether a live value would be stored the same as one that was seen before.
//!
//! Objects are edited in place, so their identity proves nothing; but the same containers around the
//! same immutable leaves do, without touching their text.

use std::slice::{self, Iter};

use pyo3::prelude::*;

use super::dialect::Dialect;
use super::identity::is_identical;
use super::objects::{elements, entries, model_state};
use super::trail::Trail;
use super::tree::{Node, Token};

/// Whether the first of `live` are the node's values.
#[inline(always)]
pub fn starts_with(dialect: &Dialect, trail: &mut Trail, node: &Node, live: &[Bound<'_, PyAny>]) -> bool {
    live.get(..node.values as usize).is_some_and(|live| {
        is_identical::<false>(dialect, trail, node, live) || all_match(dialect, &mut node.tokens.iter(), live)
    })
}

#[inline(never)]
fn all_match(dialect: &Dialect, tokens: &mut Iter<Token>, live: &[Bound<'_, PyAny>]) -> bool {
    live.iter().all(|live| match tokens.next() {
        Some(Token::Leaf(leaf)) => leaf.is(live),
        token => token.is_some_and(|token| container_matches(dialect, token, tokens, live)),
    })
}

fn container_matches(dialect: &Dialect, token: &Token, tokens: &mut Iter<Token>, live: &Bound<'_, PyAny>) -> bool {
    let mut has_contents = |contents: Option<&[Bound<PyAny>]>, length: usize| {
        contents.is_some_and(|all| all.len() == length && all_match(dialect, tokens, all))
    };
    match token {
        Token::Leaf(leaf) => leaf.is(live),
        Token::List(length) => has_contents(elements(live, dialect.keeps_tuples).as_deref(), *length as usize),
        Token::Dict(length) => has_contents(entries(live).as_deref(), 2 * *length as usize),
        Token::Message { shape, .. } => {
            let fields = dialect.message_class(*shape).and_then(|class| class.fields(live));
            fields.is_some_and(|all| all.chunks_exact(2).all(|field| all_match(dialect, tokens, &field[1..])))
        }
        Token::Wrapper { shape, fields } => {
            let shape = dialect.wrappers.get(usize::from(*shape)).filter(|shape| shape.is_class_of(live));
            has_contents(shape.and_then(|shape| shape.attributes(live)).as_deref(), usize::from(*fields))
        }
        Token::Model(class) => {
            class.as_ptr() == live.get_type_ptr().cast()
                && model_state(live).is_some_and(|state| all_match(dialect, tokens, &state))
        }
        Token::Item(node) => all_match(dialect, &mut node.tokens.iter(), slice::from_ref(live)),
        Token::Sequence(sequence) => {
            let contents = if sequence.is_dict { entries(live) } else { elements(live, dialect.keeps_tuples) };
            contents.as_deref().filter(|all| all.len() == sequence.length).is_some_and(|mut rest| {
                sequence.pieces.iter().all(|piece| {
                    rest.split_off(..piece.values as usize)
                        .is_some_and(|part| all_match(dialect, &mut piece.tokens.iter(), part))
                })
            })
        }
    }
}
