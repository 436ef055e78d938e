//! Base64 hides what two events share, so an event that is mostly one quoted run of it is stored decoded.

use base64_simd::{AsOut, STANDARD};
use memchr::{memchr, memrchr};

use super::diff::common_prefix;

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

/// The end of a run, and its text, which starts at `Kept::ROOM`.
#[derive(Default)]
struct Kept {
    plain: Vec<u8>,
    text: Vec<u8>,
}

impl Kept {
    /// A run is kept from here on, and looked for within `DRIFT` of here. Both are whole groups.
    const START: usize = 384;
    const DRIFT: usize = 96;
    const SHORTEST_RUN: usize = 1024;
    /// For all of an event that comes before the kept text.
    const ROOM: usize = 1024;
    const LONGEST_HEAD: usize = Self::ROOM - (Self::START + Self::DRIFT) / 3 * 4;

    fn start_in(&self, run: &[u8]) -> Option<usize> {
        let opening = self.plain.first_chunk::<16>()?;
        let near: &[u8; 2 * Self::DRIFT + 16] = run[Self::START - Self::DRIFT..].first_chunk()?;
        let group = (0..2 * Self::DRIFT / 3 + 1).find(|group| near[3 * group..].first_chunk() == Some(opening))?;
        Some(Self::START - Self::DRIFT + 3 * group)
    }
}

impl Restorer {
    /// The event that `plain` was stripped from.
    pub fn restore(&mut self, wrap: Wrap, plain: &[u8]) -> &[u8] {
        let (head, rest) = plain.split_at(wrap.before);
        let (run, foot) = rest.split_at(rest.len() - wrap.after);
        if run.len() < Kept::SHORTEST_RUN || head.len() > Kept::LONGEST_HEAD {
            let Kept { plain, text } = &mut self.kept[2];
            plain.clear();
            text.clear();
            text.extend_from_slice(head);
            STANDARD.encode_append(run, text);
            text.extend_from_slice(foot);
            return text;
        }
        let found = self.kept.iter().enumerate().find_map(|(index, kept)| Some((index, kept.start_in(run)?)));
        let (index, start) = found.unwrap_or((2, Kept::START));
        self.kept[..=index].rotate_right(1);
        let Kept { plain, text } = &mut self.kept[0];
        let (opening, rest) = run.split_at(start);

        let groups = common_prefix(plain, rest) / 3;
        plain.truncate(3 * groups);
        plain.extend_from_slice(&rest[3 * groups..]);
        text.resize(Kept::ROOM + 4 * groups, 0);
        STANDARD.encode_append(&rest[3 * groups..], text);
        text.extend_from_slice(foot);

        let run_start = Kept::ROOM - start / 3 * 4;
        let _ = STANDARD.encode(opening, text[run_start..Kept::ROOM].as_out());
        text[run_start - head.len()..run_start].copy_from_slice(head);
        &text[run_start - head.len()..]
    }
}
