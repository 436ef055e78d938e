//! The encoding of values: a flat series of atoms, each container before its contents.

use std::borrow::Cow;
use std::ops::Range;

use fastcdc::v2020::FastCDC;

use super::runs::{Runs, each_run};
use super::shelf::Shelf;
use super::{Lane, Number, Reading, Unread, put_number, read_number};
use crate::error::{Damage, Decoded};
use crate::limits::MAX_VALUE_BYTES;
use crate::wire::{Reader, put_bytes, put_signed, put_varint};

/// Longer strings are stored in chunks cut by content, so that a changed copy shares the rest.
const CHUNKED_FROM_BYTES: usize = 16 << 10;
/// About what a reader of a transcript spends on each entry.
const LISTED_BYTES: u64 = 512;
const UNKNOWN_TYPE: Damage = Damage("a value has an unknown type");

#[derive(Debug, Clone, PartialEq)]
pub enum Atom<'a> {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Cow<'a, [u8]>),
    Bytes(Cow<'a, [u8]>),
    /// What a serializer wrote. `key` and `kind` say which message it is, if it is one.
    Opaque {
        tag: &'a [u8],
        key: i64,
        kind: u8,
        data: Cow<'a, [u8]>,
    },
    /// Followed by this many values.
    List(u32),
    /// Followed by this many keys, each with its value.
    Dict(u32),
    /// A message of one of the stock classes, followed by its fields.
    Message {
        shape: u8,
        fields: u8,
    },
    /// One of the framework's small holders of state, followed by its fields.
    Wrapper {
        shape: u8,
        fields: u8,
    },
    Item(Number),
    /// A list, or a dict's keys and values, made of the values in these items.
    Sequence {
        is_dict: bool,
        items: Runs,
    },
}

impl<'a> Atom<'a> {
    pub fn write(&self, shelf: &mut Shelf, out: &mut Vec<u8>) {
        match self {
            Atom::None => out.push(0),
            Atom::Bool(value) => out.push(1 + u8::from(*value)),
            Atom::Int(value) => put_signed(tagged(out, 3), *value),
            Atom::Float(value) => tagged(out, 4).extend(value.to_le_bytes()),
            Atom::Text(text) => put_blob(tagged(out, 5), text, shelf),
            Atom::Bytes(bytes) => put_blob(tagged(out, 6), bytes, shelf),
            Atom::Opaque { tag, key, kind, data } => {
                put_bytes(tagged(out, 7), tag);
                put_signed(out, *key);
                out.push(*kind);
                put_blob(out, data, shelf);
            }
            Atom::List(length) => put_varint(tagged(out, 8), u64::from(*length)),
            Atom::Dict(length) => put_varint(tagged(out, 9), u64::from(*length)),
            Atom::Message { shape, fields } => out.extend([10, *shape, *fields]),
            Atom::Wrapper { shape, fields } => out.extend([11, *shape, *fields]),
            Atom::Item(number) => put_number(tagged(out, 12), *number),
            Atom::Sequence { is_dict, items } => items.write(shelf, tagged(out, 13 + u8::from(*is_dict))),
        }
    }

    #[inline(always)]
    pub fn read(reader: &mut Reader<'a>, shelf: &Shelf, reading: &mut Reading) -> Decoded<Self> {
        Ok(match reader.byte()? {
            0 => Atom::None,
            tag @ (1 | 2) => Atom::Bool(tag == 2),
            3 => Atom::Int(reader.signed()?),
            4 => Atom::Float(f64::from_le_bytes(reader.take(8)?.try_into().expect("eight bytes were taken"))),
            5 => Atom::Text(read_blob(reader, shelf, reading)?),
            6 => Atom::Bytes(read_blob(reader, shelf, reading)?),
            7 => Atom::Opaque {
                tag: reader.bytes()?,
                key: reader.signed()?,
                kind: reader.byte()?,
                data: read_blob(reader, shelf, reading)?,
            },
            8 => Atom::List(reader.count()? as u32),
            9 => Atom::Dict(reader.count()? as u32),
            10 => Atom::Message { shape: reader.byte()?, fields: reader.byte()? },
            11 => Atom::Wrapper { shape: reader.byte()?, fields: reader.byte()? },
            12 => Atom::Item(read_number(reader)?),
            tag @ (13 | 14) => Atom::Sequence { is_dict: tag == 14, items: Runs::read(reader, shelf, reading)? },
            _ => return Err(UNKNOWN_TYPE),
        })
    }
}

fn tagged(out: &mut Vec<u8>, tag: u8) -> &mut Vec<u8> {
    out.push(tag);
    out
}

/// The length plus one and the bytes, or zero and the runs of their chunks.
fn put_blob(out: &mut Vec<u8>, bytes: &[u8], shelf: &mut Shelf) {
    if bytes.len() < CHUNKED_FROM_BYTES {
        put_varint(out, bytes.len() as u64 + 1);
        return out.extend_from_slice(bytes);
    }
    let chunks: Runs = FastCDC::new(bytes, 1 << 10, 4 << 10, 16 << 10)
        .map(|chunk| shelf.add(Lane::Chunks, &bytes[chunk.offset..][..chunk.length]))
        .collect();
    chunks.write(shelf, tagged(out, 0));
}

#[inline(always)]
fn read_blob<'a>(reader: &mut Reader<'a>, shelf: &Shelf, reading: &mut Reading) -> Decoded<Cow<'a, [u8]>> {
    match reader.varint()?.checked_sub(1) {
        Some(length) => reader.take(length as usize).map(Cow::Borrowed),
        None => read_chunks(reader, shelf, reading).map(Cow::Owned),
    }
}

fn read_chunks(reader: &mut Reader, shelf: &Shelf, reading: &mut Reading) -> Decoded<Vec<u8>> {
    let (mut chunks, mut size): (Vec<&[u8]>, _) = (Vec::new(), 0);
    for number in Runs::read(reader, shelf, reading)?.iter() {
        if !Lane::Chunks.holds(number) {
            return Err(Damage("a string is made of something else"));
        }
        let Some(chunk) = shelf.get(number) else {
            reading.lacks(number)?;
            continue;
        };
        size += chunk.len();
        if size > MAX_VALUE_BYTES {
            return Err(Damage("a string is too long"));
        }
        reading.spend((chunk.len() + size_of::<&[u8]>()) as u64)?;
        chunks.push(chunk);
    }
    Ok(chunks.concat())
}

/// Passes one atom, telling `named` of the runs of items that it names. Those may be parts of longer lists.
pub fn skip_atom(reader: &mut Reader, named: &mut impl FnMut(Range<Number>)) -> Decoded<()> {
    match reader.byte()? {
        0..=2 => {}
        3 | 8 | 9 => _ = reader.varint()?,
        4 => _ = reader.take(8)?,
        tag @ 5..=7 => {
            if tag == 7 {
                _ = (reader.bytes()?, reader.signed()?, reader.byte()?);
            }
            match reader.varint()?.checked_sub(1) {
                Some(length) => _ = reader.take(length as usize)?,
                None => each_run(reader, named)?,
            }
        }
        10 | 11 => _ = reader.take(2)?,
        12 => read_number(reader).map(|number| named(number..number + 1))?,
        13 | 14 => each_run(reader, named)?,
        _ => return Err(UNKNOWN_TYPE),
    }
    Ok(())
}

/// The items of an encoded sequence, which may be inside wrappers.
pub fn listed_items(shelf: &Shelf, value: &[u8]) -> Result<Option<Runs>, Unread> {
    let (mut reader, mut reading) = (Reader(value), Reading::of(shelf));
    loop {
        match Atom::read(&mut reader, shelf, &mut reading)? {
            Atom::Wrapper { .. } => {}
            Atom::Sequence { is_dict: false, items } => {
                reading.spend(items.len() as u64 * LISTED_BYTES)?;
                return reading.finish(Some(items));
            }
            _ => return Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn noise(length: u64) -> Vec<u8> {
        (0..length).flat_map(|n| *blake3::hash(&n.to_le_bytes()).as_bytes()).collect()
    }

    #[test]
    fn a_long_string_with_a_small_change_shares_its_other_chunks() {
        let (mut shelf, mut text) = (Shelf::default(), noise(30_000));
        Atom::Bytes(text.as_slice().into()).write(&mut shelf, &mut Vec::new());
        shelf.take_unsaved();
        text.insert(500_000, 7);
        let (atom, mut bytes) = (Atom::Bytes(text.as_slice().into()), Vec::new());
        atom.write(&mut shelf, &mut bytes);
        assert!(shelf.take_unsaved().len() < 33 << 10);
        assert_eq!(Atom::read(&mut Reader(&bytes), &shelf, &mut Reading::of(&shelf)), Ok(atom));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn whatever_is_read_from_noise_is_written_back_the_same(bytes in prop::collection::vec(0..16u8, 0..40)) {
            let mut shelf = Shelf::default();
            let mut reading = Reading::of(&shelf);
            if let Ok(atom) = Atom::read(&mut Reader(&bytes), &shelf, &mut reading) {
                let mut again = Vec::new();
                atom.write(&mut shelf, &mut again);
                again.resize(again.len() + 16, 0); // room for the contents that a container promises
                prop_assert_eq!(Atom::read(&mut Reader(&again), &shelf, &mut reading), Ok(atom));
            }
        }
    }
}
