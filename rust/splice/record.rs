//! An edit as varints, and the columns that they are routed to.
//!
//! A record is a head (base, kind, whether wrapped), the wrap, and then the whole event or its hunks.
//! A hunk's place is given from the nearest mark, so it stays the same while a snapshot grows.
//! The four bytes that follow a hunk in its base choose its columns, which keeps text, ids and
//! clocks apart without parsing anything.

use std::ops::Range;

use super::Kind;
use super::state::{Edit, Hunk, Literals, State};
use super::wrap::Wrap;
use crate::error::{Damage, Decoded};
use crate::limits::MAX_EVENT_BYTES;
use crate::wire::{Reader, put_signed, put_varint};

const HEADS: usize = 0;
const PLACES: usize = 1;
/// This and each later even column holds sizes, and the one after it the text that they measure.
const WHOLE: usize = 2;
const FIXED_COLUMNS: usize = 4;
const MAX_KEYS: usize = 128;

const KINDS: [Kind; 3] = [Kind::Bytes, Kind::Text, Kind::Json];
const DELETES_NOTHING: usize = 0;
const DELETES_MARK: usize = 1;
const OUT_OF_BOUNDS: Damage = Damage("an event's record points outside its base");

/// Gives keys their columns in order of first use. It is a hash table of its own, since every hunk asks it.
struct Keys {
    /// A key and its column, or 0 if the slot is free.
    slots: Box<[(u32, u16); 2 * MAX_KEYS]>,
    used: usize,
}

impl Default for Keys {
    fn default() -> Self {
        Self { slots: Box::new([(0, 0); 2 * MAX_KEYS]), used: 0 }
    }
}

impl Keys {
    #[inline(always)]
    fn column(&mut self, following: &[u8]) -> usize {
        let key = following.first_chunk().map_or(following.len() as u32, |bytes| u32::from_le_bytes(*bytes));
        let mut place = (key.wrapping_mul(0x9E37_79B9) >> 24) as usize;
        loop {
            match &mut self.slots[place % (2 * MAX_KEYS)] {
                (_, 0) if self.used == MAX_KEYS => return WHOLE,
                slot @ (_, 0) => (*slot, self.used) = ((key, (FIXED_COLUMNS + 2 * self.used) as u16), self.used + 1),
                (known, column) if *known == key => return usize::from(*column),
                _ => place += 1,
            }
        }
    }
}

pub trait Sink {
    fn column(&mut self, index: usize) -> &mut Vec<u8>;
    fn keyed(&mut self, following: &[u8]) -> usize;

    #[inline(always)]
    fn put(&mut self, column: usize, number: usize) {
        put_varint(self.column(column), number as u64);
    }
}

pub trait Source<'a> {
    fn column(&mut self, index: usize) -> Decoded<&mut Reader<'a>>;
    fn keyed(&mut self, following: &[u8]) -> usize;

    #[inline(always)]
    fn number(&mut self, column: usize) -> Decoded<usize> {
        let number = self.column(column)?.varint()?;
        if number > 2 * MAX_EVENT_BYTES as u64 { Err(OUT_OF_BOUNDS) } else { Ok(number as usize) }
    }
}

/// A tail chunk keeps all its fields in one run.
impl Sink for Vec<u8> {
    fn column(&mut self, _: usize) -> &mut Vec<u8> {
        self
    }

    fn keyed(&mut self, _: &[u8]) -> usize {
        WHOLE
    }
}

impl<'a> Source<'a> for Reader<'a> {
    fn column(&mut self, _: usize) -> Decoded<&mut Reader<'a>> {
        Ok(self)
    }

    fn keyed(&mut self, _: &[u8]) -> usize {
        WHOLE
    }
}

#[derive(Default)]
pub struct Columns<T> {
    pub columns: Vec<T>,
    keys: Keys,
}

impl<T> Columns<T> {
    pub const MAX: usize = FIXED_COLUMNS + 2 * MAX_KEYS;

    pub fn new(columns: Vec<T>) -> Self {
        Self { columns, keys: Keys::default() }
    }
}

impl Sink for Columns<Vec<u8>> {
    #[inline(always)]
    fn column(&mut self, index: usize) -> &mut Vec<u8> {
        if index >= self.columns.len() {
            self.columns.resize_with(index + 1, Vec::new);
        }
        &mut self.columns[index]
    }

    fn keyed(&mut self, following: &[u8]) -> usize {
        self.keys.column(following)
    }
}

impl<'a> Source<'a> for Columns<Reader<'a>> {
    fn column(&mut self, index: usize) -> Decoded<&mut Reader<'a>> {
        self.columns.get_mut(index).ok_or(Damage("a pack lacks a column"))
    }

    fn keyed(&mut self, following: &[u8]) -> usize {
        self.keys.column(following)
    }
}

pub fn write(state: &State, edit: &Edit, out: &mut impl Sink) {
    let base_number = edit.base.map_or(0, |index| index + 1);
    out.put(HEADS, base_number << 3 | (edit.kind as usize) << 1 | usize::from(edit.wrap.is_some()));
    if let Some(wrap) = edit.wrap {
        out.put(PLACES, wrap.before);
        out.put(PLACES, wrap.after);
    }
    let Some(base) = edit.base.map(|index| &state.bases[index]) else {
        out.put(WHOLE, edit.text.len());
        return out.column(WHOLE + 1).extend_from_slice(&edit.text);
    };
    out.put(PLACES, edit.hunks.len());
    let (mut literals, mut nearest) = (state.literals, 0);
    for Hunk { old, new } in &edit.hunks {
        let distance = |mark: &Range<usize>| mark.end.abs_diff(old.end);
        while base.marks.get(nearest + 1).is_some_and(|next| distance(next) <= distance(&base.marks[nearest])) {
            nearest += 1;
        }
        let mark = base.marks.get(nearest).unwrap_or(&(0..0));
        out.put(PLACES, nearest);
        put_signed(out.column(PLACES), old.end as i64 - mark.end as i64);

        let sizes = out.keyed(&base.bytes[old.end..]);
        let deletion = match old.len() {
            0 => DELETES_NOTHING,
            _ if old.start == mark.start => DELETES_MARK,
            length => DELETES_MARK + length,
        };
        out.put(sizes, deletion);
        let text = &edit.text[new.clone()];
        if let Some(index) = (0..Literals::COUNT).find(|&index| !text.is_empty() && literals.get(index) == text) {
            out.put(sizes, index);
        } else {
            out.put(sizes, Literals::COUNT + text.len());
            out.column(sizes + 1).extend_from_slice(text);
            literals.remember(text);
        }
    }
}

/// Reads the next record into `edit`, which is then safe to apply to `state`.
pub fn read<'a>(state: &State, source: &mut impl Source<'a>, edit: &mut Edit) -> Decoded<()> {
    let head = source.number(HEADS)?;
    edit.base = (head >> 3).checked_sub(1);
    edit.kind = *KINDS.get(head >> 1 & 3).ok_or(Damage("an event is of no known kind"))?;
    edit.wrap = match head & 1 {
        0 => None,
        _ => Some(Wrap { before: source.number(PLACES)?, after: source.number(PLACES)? }),
    };
    edit.literals = state.literals;
    edit.hunks.clear();
    edit.text.clear();
    let length = match edit.base {
        Some(index) => read_hunks(state, index, source, edit)?,
        None => {
            let length = source.number(WHOLE)?;
            edit.text.extend_from_slice(source.column(WHOLE + 1)?.take(length)?);
            length
        }
    };
    if length > MAX_EVENT_BYTES || edit.wrap.is_some_and(|wrap| !wrap.fits(length)) {
        return Err(OUT_OF_BOUNDS);
    }
    Ok(())
}

/// Returns the length of the event that they make.
fn read_hunks<'a>(state: &State, index: usize, source: &mut impl Source<'a>, edit: &mut Edit) -> Decoded<usize> {
    let base = state.bases.get(index).ok_or(Damage("an event's base is missing"))?;
    let (mut kept, mut floor) = (base.bytes.len(), 0);
    for _ in 0..source.number(PLACES)? {
        let mark = base.marks.get(source.number(PLACES)?).unwrap_or(&(0..0));
        let end = source.column(PLACES)?.signed()?.checked_add(mark.end as i64);
        let end = end.and_then(|end| usize::try_from(end).ok()).ok_or(OUT_OF_BOUNDS)?;

        let sizes = source.keyed(base.bytes.get(end..).ok_or(OUT_OF_BOUNDS)?);
        let start = match source.number(sizes)? {
            DELETES_NOTHING => end,
            DELETES_MARK => mark.start,
            deletion => end.checked_sub(deletion - DELETES_MARK).ok_or(OUT_OF_BOUNDS)?,
        };
        if start < floor || start > end || edit.text.len() > MAX_EVENT_BYTES {
            return Err(OUT_OF_BOUNDS);
        }
        let text_start = edit.text.len();
        match source.number(sizes)? {
            index if index < Literals::COUNT => edit.text.extend_from_slice(edit.literals.get(index)),
            size => {
                let text = source.column(sizes + 1)?.take(size - Literals::COUNT)?;
                edit.text.extend_from_slice(text);
                edit.literals.remember(text);
            }
        }
        edit.hunks.push(Hunk { old: start..end, new: text_start..edit.text.len() });
        (kept, floor) = (kept - (end - start), end);
    }
    Ok(kept + edit.text.len())
}
