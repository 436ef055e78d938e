//! The quick proof that a live value is one that was seen before: plain containers around the very same leaves.
//!
//! This is the only work that grows with the history. It follows pointers and calls nothing, and
//! gives up on whatever is unusual, which `compare` then decides.

use pyo3::prelude::*;

use super::dialect::Dialect;
use super::layout::{elements, entries, holders};
use super::trail::Trail;
use super::tree::{Node, Token};

/// The tokens that are left after a match.
type Rest<'t> = Option<&'t [Token]>;

/// With `UNSHARED`, each container must also have no holder but the one that it is reached through.
#[inline(always)]
pub fn is_identical<const UNSHARED: bool>(
    dialect: &Dialect,
    trail: &mut Trail,
    node: &Node,
    live: &[Bound<'_, PyAny>],
) -> bool {
    trail.pass::<2, _>(node);
    trail.pass::<5, _>(&*node.tokens);
    let ([Token::Message { shape, .. }, fields @ ..], [message]) = (&*node.tokens, live) else {
        return values::<UNSHARED>(trail, &node.tokens, live).is_some();
    };
    let Some(class) = dialect.message_class(*shape) else { return false };
    (!UNSHARED || class.is_pristine(message))
        && class
            .fields_in_place(trail, message)
            .is_some_and(|live| field_values::<UNSHARED>(trail, fields, live).is_some())
}

#[inline(always)]
fn field_values<'t, const UNSHARED: bool>(
    trail: &mut Trail,
    mut tokens: &'t [Token],
    fields: &[Bound<'_, PyAny>],
) -> Rest<'t> {
    for [_, live] in fields.as_chunks().0 {
        tokens = value::<UNSHARED>(trail, tokens, live)?;
    }
    Some(tokens)
}

#[inline(never)]
fn values<'t, const UNSHARED: bool>(trail: &mut Trail, mut tokens: &'t [Token], live: &[Bound<'_, PyAny>]) -> Rest<'t> {
    for live in live {
        tokens = value::<UNSHARED>(trail, tokens, live)?;
    }
    Some(tokens)
}

#[inline(always)]
fn value<'t, const UNSHARED: bool>(trail: &mut Trail, tokens: &'t [Token], live: &Bound<'_, PyAny>) -> Rest<'t> {
    let (token, rest) = tokens.split_first()?;
    let (contents, length) = match *token {
        Token::Leaf(ref leaf) => return (leaf.object.is(live) && !(UNSHARED && leaf.is_opaque)).then_some(rest),
        Token::Dict(length) => (entries(live.as_borrowed())?, 2 * length as usize),
        Token::List(length) => (elements(live)?, length as usize),
        _ => return None,
    };
    if contents.len() != length || (UNSHARED && holders(live) != 1) {
        return None;
    }
    trail.pass_object(live);
    if length == 0 {
        return Some(rest);
    }
    trail.pass::<2, _>(contents);
    values::<UNSHARED>(trail, rest, contents)
}
