//! The limits that the core holds. `limits.py` explains each, and a test keeps the two equal.

use std::collections::HashMap;

use pyo3::prelude::*;

pub const MAX_VALUE_BYTES: usize = 900 << 20;
pub const MAX_EVENT_BYTES: usize = 64 << 20;
pub const MAX_DEPTH: u32 = 200;
pub const MAX_MEASURED_DEPTH: usize = 500;
pub const MAX_PACKED_DEPTH: u32 = 1024;
pub const MAX_LIST_ITEMS: u64 = 1 << 24;
pub const MAX_UNFOLDED_BYTES: u64 = 16 << 30;
pub const UNTRUSTED_GROWTH: u64 = 256;
pub const OBJECT_BYTES: u64 = 64;

#[pyfunction]
pub fn native_limits() -> HashMap<&'static str, u64> {
    HashMap::from([
        ("MAX_VALUE_BYTES", MAX_VALUE_BYTES as u64),
        ("MAX_EVENT_BYTES", MAX_EVENT_BYTES as u64),
        ("MAX_DEPTH", MAX_DEPTH.into()),
        ("MAX_PACKED_DEPTH", MAX_PACKED_DEPTH.into()),
        ("MAX_LIST_ITEMS", MAX_LIST_ITEMS),
        ("MAX_UNFOLDED_BYTES", MAX_UNFOLDED_BYTES),
        ("MAX_MEASURED_DEPTH", MAX_MEASURED_DEPTH as u64),
        ("UNTRUSTED_GROWTH", UNTRUSTED_GROWTH),
        ("OBJECT_BYTES", OBJECT_BYTES),
    ])
}
