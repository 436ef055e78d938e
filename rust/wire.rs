//! Varints and length-prefixed bytes, read with every bound checked.

use crate::error::{Damage, Decoded};

const CUT_SHORT: Damage = Damage("a value is cut short");

#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn put_signed(out: &mut Vec<u8>, value: i64) {
    put_varint(out, ((value << 1) ^ (value >> 63)) as u64);
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

#[derive(Clone)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> Decoded<u8> {
        self.0.split_off_first().copied().ok_or(CUT_SHORT)
    }

    pub fn take(&mut self, length: usize) -> Decoded<&'a [u8]> {
        self.0.split_off(..length).ok_or(CUT_SHORT)
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Decoded<u64> {
        match self.0 {
            [byte @ ..0x80, rest @ ..] => {
                self.0 = rest;
                Ok(u64::from(*byte))
            }
            _ => self.long_varint(),
        }
    }

    fn long_varint(&mut self) -> Decoded<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Damage("a number is too long"))
    }

    #[inline]
    pub fn signed(&mut self) -> Decoded<i64> {
        let zigzag = self.varint()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// The number of things that follow. Each takes a byte or more, which bounds any allocation.
    pub fn count(&mut self) -> Decoded<usize> {
        let count = self.varint()?;
        usize::try_from(count).ok().filter(|&count| count <= self.0.len()).ok_or(CUT_SHORT)
    }

    pub fn bytes(&mut self) -> Decoded<&'a [u8]> {
        let length = self.count()?;
        self.take(length)
    }
}
