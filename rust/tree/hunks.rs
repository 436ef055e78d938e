//! The hunks of a unified diff, exact enough for `git apply`.

use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput, Token};

const CONTEXT_LINES: u32 = 3;

pub fn unified(before: &[u8], after: &[u8]) -> Vec<u8> {
    let input = InternedInput::new(before, after);
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_lines(&input);
    let edits: Vec<_> = diff.hunks().collect();
    let mut out = Vec::new();
    let put = |out: &mut Vec<u8>, sign: u8, tokens: &[Token], lines: Range<u32>| {
        for &token in &tokens[lines.start as usize..lines.end as usize] {
            out.push(sign);
            out.extend_from_slice(input.interner[token]);
            if out.last() != Some(&b'\n') {
                out.extend_from_slice(b"\n\\ No newline at end of file\n");
            }
        }
    };
    for near in edits.chunk_by(|one, next| next.before.start - one.before.end <= 2 * CONTEXT_LINES) {
        let (first, last) = (&near[0], &near[near.len() - 1]);
        let lead = first.before.start.min(CONTEXT_LINES);
        let trail = (input.before.len() as u32 - last.before.end).min(CONTEXT_LINES);
        let old = span(first.before.start - lead..last.before.end + trail);
        let new = span(first.after.start - lead..last.after.end + trail);
        out.extend_from_slice(format!("@@ -{old} +{new} @@\n").as_bytes());
        let mut shown = first.before.start - lead;
        for edit in near {
            put(&mut out, b' ', &input.before, shown..edit.before.start);
            put(&mut out, b'-', &input.before, edit.before.clone());
            put(&mut out, b'+', &input.after, edit.after.clone());
            shown = edit.before.end;
        }
        put(&mut out, b' ', &input.before, shown..shown + trail);
    }
    out
}

fn span(lines: Range<u32>) -> String {
    format!("{},{}", lines.start + u32::from(!lines.is_empty()), lines.len())
}
