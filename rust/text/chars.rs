//! Counting characters in UTF-8, in which a lone surrogate may stand as three bytes.

/// Han, kana, Hangul and bopomofo, with their punctuation and full-width forms.
#[inline]
pub fn is_cjk(code: u32) -> bool {
    matches!(code,
        0x2E80..=0x9FFF | 0xAC00..=0xD7FF | 0xFF00..=0xFFEF | 0x1100..=0x11FF | 0xA960..=0xA97F
        | 0xF900..=0xFAFF | 0xFE30..=0xFE4F | 0x1AFF0..=0x1B2FF | 0x20000..=0x3FFFF)
}

const CHUNK: usize = 32;

fn starts_with_cjk(text: &[u8]) -> bool {
    let low = |byte: u8| u32::from(byte & 0x3F);
    match *text {
        [lead @ 0xE0..=0xEF, b, c, ..] => is_cjk(u32::from(lead & 0x0F) << 12 | low(b) << 6 | low(c)),
        [lead @ 0xF0..=0xFF, b, c, d, ..] => is_cjk(u32::from(lead & 7) << 18 | low(b) << 12 | low(c) << 6 | low(d)),
        _ => false,
    }
}

/// Nearly every character is settled by its first two bytes, in a loop that is vectorised. `None` if one is not.
fn count_common_cjk(window: &[u8; CHUNK + 1]) -> Option<usize> {
    let (mut count, mut doubts) = (0, 0);
    for (&lead, &next) in window[..CHUNK].iter().zip(&window[1..]) {
        let is_han_or_kana = lead.wrapping_sub(0xE3) < 7;
        let is_hangul =
            (lead.wrapping_sub(0xEB) < 2) | (lead == 0xEA) & (next >= 0xB0) | (lead == 0xED) & (next < 0xA0);
        let is_sure = is_han_or_kana | is_hangul | (lead == 0xEF) & (next.wrapping_sub(0xBC) < 3);
        let is_other = (lead < 0xE1) | (lead == 0xE2) & (next < 0xBA);
        count += u8::from(is_sure);
        doubts += u8::from(!(is_sure | is_other));
    }
    (doubts == 0).then_some(count.into())
}

pub fn count_cjk(text: &[u8]) -> usize {
    let of_chunk = |start: usize| {
        let rest = &text[start..];
        let common = match rest.first_chunk() {
            Some(window) => count_common_cjk(window),
            None => {
                let mut padded = [0; CHUNK + 1];
                padded[..rest.len()].copy_from_slice(rest);
                count_common_cjk(&padded)
            }
        };
        common.unwrap_or_else(|| (0..rest.len().min(CHUNK)).filter(|&at| starts_with_cjk(&rest[at..])).count())
    };
    (0..text.len()).step_by(CHUNK).map(of_chunk).sum()
}

/// How many characters JSON's escapes add. Sums stay in bytes so that the loop is vectorised.
pub fn count_escapes(text: &[u8]) -> usize {
    fn added(byte: u8) -> u8 {
        let is_short = (byte.wrapping_sub(8) < 6) & (byte != 11);
        let is_control = byte < 0x20;
        u8::from(is_control | (byte == b'"') | (byte == b'\\')) + 4 * u8::from(is_control & !is_short)
    }
    let sum = |bytes: &[u8]| usize::from(bytes.iter().map(|&byte| added(byte)).sum::<u8>());
    let (chunks, rest) = text.as_chunks::<CHUNK>();
    chunks.iter().map(|chunk| sum(chunk)).sum::<usize>() + sum(rest)
}

/// The length of a float as Python's `json` writes it.
pub fn float_length(number: f64) -> usize {
    let sign = usize::from(number.is_sign_negative());
    let scientific = format!("{:e}", number.abs());
    let Some((mantissa, exponent)) = scientific.split_once('e') else {
        return if number.is_nan() { "NaN".len() } else { sign + "Infinity".len() };
    };
    let digits = mantissa.len() - usize::from(mantissa.len() > 1);
    let exponent: isize = exponent.parse().unwrap_or_default();
    let places = exponent.unsigned_abs();
    sign + match exponent {
        -4..0 => 1 + places + digits,
        0..16 => digits.max(places + 2) + 1,
        _ => mantissa.len() + "e+00".len() + usize::from(places >= 100),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_character_is_counted_as_its_code_says() {
        for c in '\0'..=char::MAX {
            assert_eq!(count_cjk(c.encode_utf8(&mut [0; 4]).as_bytes()), usize::from(is_cjk(c.into())), "{c:?}");
        }
    }

    proptest! {
        #[test]
        fn cjk_is_counted_as_by_decoding(text in "([ -~]{0,40}\\PC{0,3}[一-龥𠀀-𠀐]{0,3}){0,4}") {
            prop_assert_eq!(count_cjk(text.as_bytes()), text.chars().filter(|&c| is_cjk(c.into())).count());
        }
    }
}
