//! Base64 hides what two events share, so an event that is mostly one quoted run of it is stored decoded.

use base64_simd::{AsOut, STANDARD};
use memchr::{memchr, memrchr};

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

    /// The event that `plain` was stripped from, built at the start of `buffer`.
    pub fn restore<'a>(self, plain: &[u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
        let (head, rest) = plain.split_at(self.before);
        let (run, foot) = rest.split_at(rest.len() - self.after);
        let end = head.len() + STANDARD.encoded_length(run.len());
        buffer.resize(buffer.len().max(end + foot.len()), 0);
        buffer[..head.len()].copy_from_slice(head);
        let _ = STANDARD.encode(run, buffer[head.len()..end].as_out());
        buffer[end..end + foot.len()].copy_from_slice(foot);
        &buffer[..end + foot.len()]
    }
}
