//! Cards: the small items that a transcript lists, each naming a message and saying a few things about it.

use std::ops::Range;

use super::format::Atom;
use super::shelf::Shelf;
use super::{Lane, Number, Reading};
use crate::error::{Damage, Decoded};
use crate::wire::Reader;

#[derive(Clone, Copy)]
pub struct Card {
    pub message: Number,
    /// Of the message's id; negative if it came without one.
    pub key: i64,
    pub kind: i64,
    /// When that id first appeared.
    pub time_ms: i64,
    /// The key of the run that added it, or 0.
    pub run: i64,
}

pub type Fields = (Number, i64, i64, i64, i64);

impl From<Fields> for Card {
    fn from((message, key, kind, time_ms, run): Fields) -> Self {
        Card { message, key, kind, time_ms, run }
    }
}

impl From<Card> for Fields {
    fn from(Card { message, key, kind, time_ms, run }: Card) -> Self {
        (message, key, kind, time_ms, run)
    }
}

/// The years 1 to 9999, which are all that Python has.
const TIMES_MS: Range<i64> = -62_135_596_800_000..253_402_300_800_000;

pub fn add(shelf: &mut Shelf, Card { message, key, kind, time_ms, run }: Card) -> Number {
    let mut bytes = Vec::new();
    for atom in [Atom::Item(message), Atom::Int(key), Atom::Int(kind), Atom::Int(time_ms), Atom::Int(run)] {
        atom.write(shelf, &mut bytes);
    }
    shelf.add(Lane::Cards, &bytes)
}

pub fn read(shelf: &Shelf, number: Number, reading: &mut Reading) -> Decoded<Option<Card>> {
    let Some(bytes) = shelf.get(number) else { return reading.lacks(number).map(|()| None) };
    let mut reader = Reader(bytes);
    let mut next = || Atom::read(&mut reader, shelf, reading);
    match (next()?, next()?, next()?, next()?, next()?) {
        (Atom::Item(message), Atom::Int(key), Atom::Int(kind), Atom::Int(time_ms), Atom::Int(run))
            if TIMES_MS.contains(&time_ms) =>
        {
            Ok(Some(Card { message, key, kind, time_ms, run }))
        }
        _ => Err(Damage("a card is malformed")),
    }
}
