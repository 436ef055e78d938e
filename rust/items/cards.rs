//! Cards: the small items that a transcript lists, each naming a message and saying a few things about it.

use std::ops::Range;

use super::format::Atom;
use super::shelf::Shelf;
use super::{Lane, Number, Reading};
use crate::error::{Damage, Decoded};
use crate::wire::Reader;

/// The message's item, then its key, kind, time and run.
pub type Card = (Number, i64, i64, i64, i64);

/// The years 1 to 9999, which are all that Python has.
const TIMES_MS: Range<i64> = -62_135_596_800_000..253_402_300_800_000;

pub fn add(shelf: &mut Shelf, (message, key, kind, time, run): Card) -> Number {
    let mut bytes = Vec::new();
    for atom in [Atom::Item(message), Atom::Int(key), Atom::Int(kind), Atom::Int(time), Atom::Int(run)] {
        atom.write(shelf, &mut bytes);
    }
    shelf.add(Lane::Cards, &bytes)
}

pub fn read(shelf: &Shelf, number: Number, reading: &mut Reading) -> Decoded<Option<Card>> {
    let Some(bytes) = shelf.get(number) else { return reading.lacks(number).map(|()| None) };
    let mut reader = Reader(bytes);
    let mut next = || Atom::read(&mut reader, shelf, reading);
    match (next()?, next()?, next()?, next()?, next()?) {
        (Atom::Item(message), Atom::Int(key), Atom::Int(kind), Atom::Int(time), Atom::Int(run))
            if TIMES_MS.contains(&time) =>
        {
            Ok(Some((message, key, kind, time, run)))
        }
        _ => Err(Damage("a card is malformed")),
    }
}
