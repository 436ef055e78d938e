//! Proving that a live value is one that was seen before.
//!
//! Objects are edited in place, so identity proves nothing; but the same containers around the same
//! immutable leaves do, without touching their text. This is the only work that grows with the history.

use std::slice::Iter;

use pyo3::prelude::*;

use super::dialect::Dialect;
use super::objects::{Contents, all_message_fields, attribute, model_state};
use super::tree::{Node, Token};

/// Whether the next of `live` are the node's values.
pub fn starts_with<'a, 'py: 'a>(
    dialect: &Dialect,
    node: &Node,
    live: &mut impl Iterator<Item = Borrowed<'a, 'py, PyAny>>,
) -> bool {
    let tokens = &mut node.tokens.iter();
    (0..node.values).all(|_| live.next().is_some_and(|value| matches(dialect, tokens, value)))
}

#[inline(always)]
fn matches(dialect: &Dialect, tokens: &mut Iter<Token>, live: Borrowed<'_, '_, PyAny>) -> bool {
    match tokens.next() {
        Some(Token::Leaf(leaf)) => leaf.is(live),
        Some(token) => container_matches(dialect, token, tokens, &live),
        None => false,
    }
}

fn container_matches(dialect: &Dialect, token: &Token, tokens: &mut Iter<Token>, live: &Bound<'_, PyAny>) -> bool {
    let mut has_contents = |contents: Option<Contents>, length: usize| {
        contents.is_some_and(|mut all| all.len() == length && all.all(|value| matches(dialect, tokens, value)))
    };
    match token {
        Token::Leaf(leaf) => leaf.is(live.as_borrowed()),
        Token::List(length) => has_contents(Contents::of_list(live, dialect.keeps_tuples), *length as usize),
        Token::Dict(length) => has_contents(Contents::of_dict(live), 2 * *length as usize),
        Token::Message { shape, .. } => dialect.messages.get(usize::from(*shape)).is_some_and(|shape| {
            shape.is_class_of(live) && all_message_fields(live, &shape.fields, |field| matches(dialect, tokens, field))
        }),
        Token::Wrapper { shape, .. } => dialect.wrappers.get(usize::from(*shape)).is_some_and(|shape| {
            let mut fields = shape.fields.iter().map(|name| attribute(live, name.bind(live.py())));
            shape.is_class_of(live)
                && fields.all(|field| field.is_some_and(|field| matches(dialect, tokens, field.as_borrowed())))
        }),
        Token::Model(class) => {
            class.as_ptr() == live.get_type_ptr().cast()
                && model_state(live)
                    .is_some_and(|state| state.iter().all(|part| matches(dialect, tokens, part.as_borrowed())))
        }
        Token::Item(node) => matches(dialect, &mut node.tokens.iter(), live.as_borrowed()),
        Token::Sequence(sequence) => {
            let contents = match sequence.is_dict {
                true => Contents::of_dict(live),
                false => Contents::of_list(live, dialect.keeps_tuples),
            };
            contents.is_some_and(|mut all| {
                all.len() == sequence.length
                    && sequence.pieces.iter().all(|piece| starts_with(dialect, piece, &mut all))
            })
        }
    }
}
