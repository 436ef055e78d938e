//! Full-text search: the terms of a text, and the volumes that say which documents hold them.
//!
//! Documents are numbered in *spans* of 32, and a set of a span's documents is a bit mask.

mod postings;
mod words;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyString;

use self::postings::{Document, Posting};
use self::words::Term;
use crate::block::detach_if_large;
use crate::error::{Decoded, InvalidInput};

const SPAN: Document = 32;

fn first_document(span: u32) -> PyResult<Document> {
    span.checked_mul(SPAN).ok_or_else(|| InvalidInput::new_err("a volume of the search index has too many spans"))
}

/// A search as it was typed.
#[pyclass(frozen, module = "threadkeep._core")]
pub struct Query(words::Query);

#[pymethods]
impl Query {
    #[new]
    fn new(text: &Bound<'_, PyString>) -> Self {
        Query(words::Query::new(&text.to_string_lossy()))
    }

    #[getter]
    fn terms(&self) -> Vec<Term> {
        self.0.terms()
    }

    /// A line of the text around the match, or `None` if the text does not match.
    fn snippet(&self, text: &Bound<'_, PyString>) -> Option<String> {
        self.0.snippet(&text.to_string_lossy())
    }
}

/// Each text's distinct terms, in four bytes apiece.
#[pyfunction]
pub fn terms_of(py: Python<'_>, texts: Vec<Bound<'_, PyString>>) -> Vec<Vec<u8>> {
    let texts: Vec<_> = texts.iter().map(|text| text.to_string_lossy()).collect();
    let pack = |text: &str| words::terms(text).into_iter().flat_map(Term::to_le_bytes).collect();
    detach_if_large(py, texts.iter().map(|text| text.len()).sum(), || texts.iter().map(|text| pack(text)).collect())
}

/// The shards of a volume of these spans, each of which lists its documents' terms.
#[pyfunction]
pub fn build_volume(py: Python<'_>, spans: Vec<Vec<PyBackedBytes>>) -> PyResult<Vec<Vec<u8>>> {
    let mut all: Vec<Posting> = Vec::new();
    for (span, documents) in (0..).zip(&spans) {
        if documents.len() > SPAN as usize {
            return Err(InvalidInput::new_err(format!("a span holds at most {SPAN} messages")));
        }
        for (document, terms) in (first_document(span)?..).zip(documents) {
            all.extend(terms.as_chunks().0.iter().map(|&term| postings::posting(Term::from_le_bytes(term), document)));
        }
    }
    Ok(detach_if_large(py, size_of_val(&all[..]), || {
        all.sort_unstable();
        all.dedup();
        postings::write_volume(&all)
    }))
}

/// The shards of one volume made from several. Each shard comes with where its volume's first span now stands.
#[pyfunction]
pub fn merge_volumes(py: Python<'_>, shards: Vec<(u32, PyBackedBytes)>) -> PyResult<Vec<Vec<u8>>> {
    detach_if_large(py, shards.iter().map(|(_, shard)| shard.len()).sum(), || {
        let mut all = Vec::new();
        for (span, shard) in &shards {
            postings::read(shard, first_document(*span)?, &mut all)?;
        }
        all.sort(); // which merges the runs that are in order already
        Ok(postings::write_volume(&all))
    })
}

/// Each shard without these spans, or `None` for one that has nothing of them.
#[pyfunction]
pub fn without_spans(py: Python<'_>, shards: Vec<PyBackedBytes>, spans: Vec<u32>) -> PyResult<Vec<Option<Vec<u8>>>> {
    let start = |span: u32| span.saturating_mul(SPAN);
    let mut gone: Vec<_> = spans.into_iter().map(|span| start(span)..start(span).saturating_add(SPAN)).collect();
    gone.sort_unstable_by_key(|range| range.start);
    let rewrite = |shard: &PyBackedBytes| postings::without(shard, &gone);
    let bytes = shards.iter().map(|shard| shard.len()).sum();
    Ok(detach_if_large(py, bytes, || shards.iter().map(rewrite).collect::<Decoded<_>>())?)
}

/// `(span, mask)` for the documents that hold every term, in a volume that starts at the span `first`.
#[pyfunction]
pub fn match_terms(first: u64, terms: Vec<Term>, shards: Vec<PyBackedBytes>) -> PyResult<Vec<(u64, u32)>> {
    let documents = postings::intersect(terms.into_iter().zip(shards.iter().map(|shard| &shard[..])))?;
    let mask = |of_span: &[Document]| of_span.iter().fold(0, |mask, document| mask | 1 << (document % SPAN));
    let spans = documents.chunk_by(|a, b| a / SPAN == b / SPAN);
    Ok(spans.map(|of_span| (first + u64::from(of_span[0] / SPAN), mask(of_span))).collect())
}
