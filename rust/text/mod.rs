//! Measuring text: tokens for a model's window, and characters of JSON for a carry.

mod chars;
mod estimate;
mod json;

pub use chars::is_cjk;
pub use estimate::estimate_tokens;
pub use json::cap_carry;
