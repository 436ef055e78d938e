//! Counting characters in UTF-8, in which a lone surrogate may stand as three bytes.

/// Han, kana, Hangul and bopomofo, with their punctuation and full-width forms.
#[inline]
pub fn is_cjk(code: u32) -> bool {
    matches!(code,
        0x2E80..=0x9FFF | 0xAC00..=0xD7FF | 0xFF00..=0xFFEF | 0x1100..=0x11FF | 0xA960..=0xA97F
        | 0xF900..=0xFAFF | 0xFE30..=0xFE4F | 0x1AFF0..=0x1B2FF | 0x20000..=0x3FFFF)
}

pub fn count_cjk(text: &[u8]) -> usize {
    let low = |byte: &u8| u32::from(byte & 0x3F);
    let (mut rest, mut count) = (text, 0);
    loop {
        // No CJK character starts with a byte below 0xE1.
        let (code, after) = match rest {
            [] => return count,
            [lead @ 0xE1..=0xEF, b, c, after @ ..] => (u32::from(lead & 0x0F) << 12 | low(b) << 6 | low(c), after),
            [lead @ 0xF0..=0xFF, b, c, d, after @ ..] => {
                (u32::from(lead & 0x07) << 18 | low(b) << 12 | low(c) << 6 | low(d), after)
            }
            [_, after @ ..] => {
                rest = after;
                while let Some((chunk, after)) = rest.split_first_chunk::<16>()
                    && chunk.iter().fold(0, |most, &byte| byte.max(most)) < 0xE1
                {
                    rest = after;
                }
                continue;
            }
        };
        count += usize::from(is_cjk(code));
        rest = after;
    }
}

/// How many characters JSON's escapes add. Sums stay in bytes so that the loop is vectorised.
pub fn count_escapes(text: &[u8]) -> usize {
    fn added(byte: u8) -> u8 {
        let is_short = (byte.wrapping_sub(8) < 6) & (byte != 11);
        let is_control = byte < 0x20;
        u8::from(is_control | (byte == b'"') | (byte == b'\\')) + 4 * u8::from(is_control & !is_short)
    }
    let sum = |bytes: &[u8]| usize::from(bytes.iter().map(|&byte| added(byte)).sum::<u8>());
    let (chunks, rest) = text.as_chunks::<32>();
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

    proptest! {
        #[test]
        fn cjk_is_counted_as_by_decoding(text in "([ -~]{0,40}\\PC{0,3}[一-龥𠀀-𠀐]{0,3}){0,4}") {
            prop_assert_eq!(count_cjk(text.as_bytes()), text.chars().filter(|&c| is_cjk(c.into())).count());
        }
    }
}
