//! Bytes that are cheap to edit near either end, since a delta may come before its snapshot or after it.

use std::iter::repeat_n;
use std::ops::{Deref, Range};

#[derive(Default)]
pub struct Buffer {
    /// The content starts at `room`.
    bytes: Vec<u8>,
    room: usize,
}

impl Buffer {
    /// Moves whichever side of `old` is shorter.
    pub fn replace(&mut self, old: &Range<usize>, new: &[u8]) {
        let length = self.len();
        if new.len() != old.len() && old.start < length - old.end {
            if self.room + old.len() < new.len() || self.room > length + new.len() {
                let room = new.len() + length / 8;
                self.bytes.splice(..self.room, repeat_n(0, room));
                self.room = room;
            }
            let room = self.room + old.len() - new.len();
            self.bytes.copy_within(self.room..self.room + old.start, room);
            self.room = room;
        } else if new.len() != old.len() {
            let (before, after) = (self.bytes.len(), self.bytes.len() + new.len() - old.len());
            self.bytes.resize(before.max(after), 0);
            self.bytes.copy_within(self.room + old.end..before, self.room + old.start + new.len());
            self.bytes.truncate(after);
        }
        self.bytes[self.room + old.start..][..new.len()].copy_from_slice(new);
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Empties it, and makes room for `length` bytes.
    pub fn reset(&mut self, length: usize) {
        self.room = 0;
        self.bytes.clear();
        self.bytes.reserve(length);
    }

    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[self.room..]
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sliding_window_stays_small() {
        let mut window = Buffer::default();
        window.extend(&[0; 100]);
        for step in 0..10_000 {
            window.replace(&(0..1), &[]);
            window.replace(&(99..99), &[step as u8]);
        }
        assert!(window.iter().copied().eq((9900..10_000).map(|step| step as u8)) && window.capacity() < 1000);
    }
}
