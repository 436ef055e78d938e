//! Sizing up MessagePack from a stranger before anything is allocated for it.

use pyo3::prelude::*;

use crate::error::{Damage, Decoded};
use crate::limits::{MAX_PACKED_DEPTH, OBJECT_BYTES};
use crate::wire::Reader;

fn length(reader: &mut Reader, width: usize) -> Decoded<usize> {
    Ok(reader.take(width)?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte)))
}

/// Passes a leaf, or the head of an array or map, and returns how many values that promises.
pub fn step(reader: &mut Reader) -> Decoded<usize> {
    let (bytes, children) = match reader.byte()? {
        0x00..=0x7f | 0xc0 | 0xc2 | 0xc3 | 0xe0..=0xff => (0, 0),
        tag @ 0x80..=0x8f => (0, 2 * usize::from(tag & 0x0f)),
        tag @ 0x90..=0x9f => (0, usize::from(tag & 0x0f)),
        tag @ 0xa0..=0xbf => (usize::from(tag & 0x1f), 0),
        tag @ 0xc4..=0xc6 => (length(reader, 1 << (tag - 0xc4))?, 0),
        tag @ 0xca..=0xcb => (4 << (tag - 0xca), 0),
        tag @ 0xcc..=0xd3 => (1 << (tag & 3), 0),
        tag @ 0xd9..=0xdb => (length(reader, 1 << (tag - 0xd9))?, 0),
        tag @ 0xdc..=0xdd => (0, length(reader, 2 << (tag - 0xdc))?),
        tag @ 0xde..=0xdf => (0, length(reader, 2 << (tag - 0xde))?.saturating_mul(2)),
        tag @ 0xc7..=0xc9 => (1 + length(reader, 1 << (tag - 0xc7))?, 0),
        tag @ 0xd4..=0xd8 => (1 + (1 << (tag - 0xd4)), 0),
        0xc1 => return Err(Damage("a value has no type")),
    };
    reader.take(bytes)?;
    Ok(children)
}

/// One byte can stand for a whole object, and five can promise billions. Counting stops past `limit`.
fn count(data: &[u8], limit: usize) -> Decoded<usize> {
    let mut reader = Reader(data);
    let (mut promised, mut seen) = (1_usize, 0);
    while seen < promised && promised <= limit {
        if matches!(reader.0.first(), Some(0xc7..=0xc9 | 0xd4..=0xd8)) {
            return Err(Damage("a value is not of a plain type"));
        }
        let children = step(&mut reader)?;
        promised = promised.saturating_add(children);
        seen += 1;
    }
    if promised <= limit && !reader.is_empty() {
        return Err(Damage("bytes follow the value"));
    }
    Ok(promised)
}

/// How many values `data` holds, or some number past `limit`.
#[pyfunction]
pub fn count_values(data: &[u8], limit: usize) -> PyResult<usize> {
    Ok(count(data, limit)?)
}

/// About the memory that decoding takes, if each extension holds MessagePack too, as LangGraph's do.
///
/// Decoders recurse, and bound their depth within one extension only. This bounds it across them all.
pub fn weigh(data: &[u8]) -> Decoded<u64> {
    let (mut reader, mut weight) = (Reader(data), OBJECT_BYTES + data.len() as u64);
    // For each open container: how many values it still promises and, for an extension, what follows it.
    let mut open: Vec<(usize, Option<Reader>)> = vec![(1, None)];
    while let Some((left, after)) = open.last_mut() {
        if *left == 0 {
            reader = after.take().unwrap_or(reader);
            open.pop();
            continue;
        }
        *left -= 1;
        let start = reader.0;
        let Ok(children) = step(&mut reader) else {
            // A decoder stops here too, but may go on after the extension that it is in.
            while open.pop_if(|(_, after)| after.is_none()).is_some() {}
            continue;
        };
        weight += OBJECT_BYTES * children as u64;
        let head = match start[0] {
            tag @ 0xc7..=0xc9 => Some(2 + (1 << (tag - 0xc7))),
            0xd4..=0xd8 => Some(2),
            _ => None,
        };
        if let Some(head) = head {
            let inner = &start[head..start.len() - reader.0.len()];
            weight += OBJECT_BYTES + inner.len() as u64; // a decoder is handed a copy
            open.push((1, Some(std::mem::replace(&mut reader, Reader(inner)))));
        } else if children > 0 {
            open.push((children, None));
        }
        if open.len() > 1 + MAX_PACKED_DEPTH as usize {
            return Err(Damage("a value is nested too deeply"));
        }
    }
    Ok(weight)
}

#[pyfunction]
pub fn packed_weight(data: &[u8]) -> PyResult<u64> {
    Ok(weigh(data)?)
}

#[cfg(test)]
mod tests {
    use super::count;

    #[test]
    fn counts_nested_values() {
        assert_eq!(count(b"\x93\xcd\x01\x00\x81\xa1k\xc4\x02ab\xcb12345678", 10).ok(), Some(6));
    }

    #[test]
    fn stops_at_a_promise_past_the_limit() {
        assert!(count(b"\xdd\xff\xff\xff\xff", 10).is_ok_and(|values| values > 10));
    }

    #[test]
    fn refuses_what_is_cut_short_extended_or_not_plain() {
        for data in [&b""[..], b"\x92\x01", b"\xc6\xff\xff\xff\xff", b"\x01\x01", b"\xd4\x01\x01"] {
            assert!(count(data, 10).is_err());
        }
    }
}
