//! Base64 hides what two events share, so an event that is mostly one quoted run of it is stored decoded.

use std::ops::Range;

use base64_simd::{AsOut, STANDARD};
use memchr::{memchr, memrchr};

use super::state::{Base, Hunk};

const SHORTEST_RUN: usize = 64;

/// How many of an event's bytes lie on each side of the run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Wrap {
    pub before: usize,
    pub after: usize,
}

impl Wrap {
    /// Decodes the run around the middle of `event`, if there is one, and leaves the result in `plain`.
    pub fn strip(event: &[u8], plain: &mut Vec<u8>) -> Option<Self> {
        let middle = event.len() / 2;
        let sample = event.get(middle..middle + SHORTEST_RUN / 4)?;
        if !sample.iter().all(|&byte| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/')) {
            return None;
        }
        let start = memrchr(b'"', &event[..middle])? + 1;
        let end = middle + memchr(b'"', &event[middle..])?;
        if end - start < SHORTEST_RUN.max(middle) {
            return None;
        }
        plain.clear();
        plain.extend_from_slice(&event[..start]);
        // This refuses every spelling but the one that encoding gives back.
        STANDARD.decode_append(&event[start..end], plain).ok()?;
        plain.extend_from_slice(&event[end..]);
        Some(Self { before: start, after: event.len() - end })
    }

    pub fn fits(self, plain_length: usize) -> bool {
        self.before + self.after <= plain_length
    }
}

/// Puts stripped events back into base64.
///
/// A growing snapshot would be encoded whole each time, so the text of long runs is kept. What comes
/// before the snapshot varies in length and so shifts it against base64's groups of three bytes:
/// there is a kept text for each shift.
#[derive(Default)]
pub struct Restorer {
    /// Most recently used first.
    kept: [Kept; 3],
}

/// The text of a part of a base, which starts at `Kept::ROOM`.
#[derive(Default)]
struct Kept {
    lineage: u64,
    /// Whole groups that no edit has touched since they were encoded.
    part: Range<usize>,
    text: Vec<u8>,
}

impl Kept {
    /// A run is kept from here on, so that changes to what precedes the snapshot only shift it.
    const START: usize = 384;
    const SHORTEST_RUN: usize = 1024;
    /// For all of an event that comes before the kept text.
    const ROOM: usize = 1024;

    fn end_by(&mut self, end: usize) {
        self.part.end = self.part.start + end.min(self.part.end).saturating_sub(self.part.start) / 3 * 3;
    }

    fn fits(&self, lineage: u64, run: &Range<usize>) -> bool {
        let Some(opening) = self.part.start.checked_sub(run.start) else { return false };
        let has_room = run.start + opening / 3 * 4 <= Self::ROOM;
        self.lineage == lineage && !self.part.is_empty() && self.part.start <= run.end && opening % 3 == 0 && has_room
    }
}

impl Restorer {
    /// Must be told of every edit, and of the base that it made.
    pub fn follow(&mut self, hunks: &[Hunk], made: &Base) {
        for kept in self.kept.iter_mut().filter(|kept| kept.lineage == made.lineage) {
            for Hunk { old, new } in hunks.iter().rev() {
                if old.end <= kept.part.start {
                    kept.part = kept.part.start + new.len() - old.len()..kept.part.end + new.len() - old.len();
                } else {
                    kept.end_by(old.start);
                }
            }
        }
    }

    /// The event that `base` was stripped from.
    pub fn restore(&mut self, wrap: Wrap, base: &Base) -> &[u8] {
        let (plain, run) = (&base.bytes[..], wrap.before..base.bytes.len() - wrap.after);
        let (head, foot) = (&plain[..run.start], &plain[run.end..]);
        if run.len() < Kept::SHORTEST_RUN || head.len() + Kept::START / 3 * 4 > Kept::ROOM {
            let Kept { part, text, .. } = &mut self.kept[2];
            *part = 0..0;
            text.clear();
            text.extend_from_slice(head);
            STANDARD.encode_append(&plain[run], text);
            text.extend_from_slice(foot);
            return text;
        }
        let found = self.kept.iter().position(|kept| kept.fits(base.lineage, &run));
        self.kept[..=found.unwrap_or(2)].rotate_right(1);
        let kept = &mut self.kept[0];
        if found.is_none() {
            (kept.lineage, kept.part) = (base.lineage, run.start + Kept::START..run.start + Kept::START);
        }
        kept.end_by(run.end);
        kept.text.resize(Kept::ROOM + kept.part.len() / 3 * 4, 0);
        STANDARD.encode_append(&plain[kept.part.end..run.end], &mut kept.text);
        kept.text.extend_from_slice(foot);
        kept.part.end = run.end - (run.end - kept.part.start) % 3;

        let opening = &plain[run.start..kept.part.start];
        let run_start = Kept::ROOM - opening.len() / 3 * 4;
        let _ = STANDARD.encode(opening, kept.text[run_start..Kept::ROOM].as_out());
        kept.text[run_start - head.len()..run_start].copy_from_slice(head);
        &kept.text[run_start - head.len()..]
    }
}
