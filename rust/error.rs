//! The one place where Rust's errors become Python's.

use pyo3::PyErr;

pyo3::import_exception!(threadkeep.errors, Damaged);
pyo3::import_exception!(threadkeep.errors, InvalidInput);
pyo3::import_exception!(threadkeep.errors, Unserializable);

/// What is wrong with stored bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Damage(pub &'static str);

pub type Decoded<T> = Result<T, Damage>;

impl From<Damage> for PyErr {
    fn from(damage: Damage) -> Self {
        Damaged::new_err(format!("stored data is damaged: {}", damage.0))
    }
}
