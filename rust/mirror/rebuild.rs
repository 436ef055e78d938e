//! Trees to fresh Python containers around the same leaves, so that the next capture matches by pointer.

use std::slice::Iter;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use super::dialect::{Dialect, Shape};
use super::objects::PausedCollector;
use super::spares::Spares;
use super::tree::{Node, Sequence, Token};
use crate::error::Damage;

type Built<'py> = PyResult<Bound<'py, PyAny>>;

pub struct Rebuild<'a, 'py> {
    py: Python<'py>,
    dialect: &'a Dialect,
    spares: &'a mut Spares,
    collector: PausedCollector,
}

impl<'a, 'py> Rebuild<'a, 'py> {
    pub fn new(py: Python<'py>, dialect: &'a Dialect, spares: &'a mut Spares) -> Self {
        spares.begin_read();
        Rebuild { py, dialect, spares, collector: PausedCollector::new(py) }
    }

    pub fn node(&mut self, node: &Arc<Node>) -> Built<'py> {
        let node = node.stored();
        let may_be_spare = match node.tokens[0] {
            Token::Message { shape, .. } => self.dialect.message_class(shape).is_some(),
            Token::Dict(_) => node.is_message,
            _ => false,
        };
        if !may_be_spare {
            return self.value(&mut node.tokens.iter());
        }
        if let Some(spare) = self.spares.reusable(self.py, self.dialect, node) {
            return Ok(spare);
        }
        let message = self.value(&mut node.tokens.iter())?;
        self.spares.keep(node, &message);
        Ok(message)
    }

    #[inline(always)]
    fn value(&mut self, tokens: &mut Iter<Token>) -> Built<'py> {
        match tokens.next().expect("a node holds whole values") {
            Token::Leaf(leaf) if !leaf.is_opaque => Ok(leaf.object.bind(self.py).clone()),
            token => self.container(token, tokens),
        }
    }

    fn container(&mut self, token: &Token, tokens: &mut Iter<Token>) -> Built<'py> {
        let py = self.py;
        match token {
            Token::Leaf(opaque) => match &self.dialect.load {
                Some(load) => self.collector.resumed(|| load.bind(py).call1((&opaque.object,))),
                None => Ok(opaque.object.bind(py).clone()),
            },
            Token::List(length) => {
                let list = PyList::empty(py);
                (0..*length).try_for_each(|_| list.append(self.value(tokens)?))?;
                Ok(list.into_any())
            }
            Token::Dict(length) => {
                let dict = PyDict::new(py);
                (0..*length).try_for_each(|_| put(&dict, &self.value(tokens)?, &self.value(tokens)?))?;
                Ok(dict.into_any())
            }
            &Token::Message { shape, fields } => {
                let described = Shape::stored(&self.dialect.messages, shape, fields)?;
                let fields = self.fields(described, tokens)?;
                match self.dialect.message_class(shape) {
                    Some(class) => class.make(&fields),
                    None => self.made_by(self.dialect.make_message.as_ref(), shape, fields),
                }
            }
            &Token::Wrapper { shape, fields } => {
                let fields = self.fields(Shape::stored(&self.dialect.wrappers, shape, fields)?, tokens)?;
                self.made_by(self.dialect.make_wrapper.as_ref(), shape, fields)
            }
            Token::Model(_) => unreachable!("a model has a stand-in"),
            Token::Item(node) => self.node(node),
            Token::Sequence(sequence) => self.sequence(sequence),
        }
    }

    fn sequence(&mut self, sequence: &Sequence) -> Built<'py> {
        let mut values = Vec::with_capacity(sequence.length);
        for piece in &sequence.pieces {
            if piece.values == 1 {
                values.push(self.node(piece)?);
                continue;
            }
            let tokens = &mut piece.stored().tokens.iter();
            for _ in 0..piece.values {
                values.push(self.value(tokens)?);
            }
        }
        if !sequence.is_dict {
            return Ok(PyList::new(self.py, values)?.into_any());
        }
        let dict = PyDict::new(self.py);
        values.chunks_exact(2).try_for_each(|entry| put(&dict, &entry[0], &entry[1]))?;
        Ok(dict.into_any())
    }

    fn fields(&mut self, shape: &Shape, tokens: &mut Iter<Token>) -> PyResult<Bound<'py, PyDict>> {
        // Copying a dict that has the keys already saves growing one.
        let fields = shape.blank.bind(self.py).copy()?;
        for name in &shape.fields {
            let value = self.value(tokens)?;
            if !value.is_none() {
                fields.set_item(name, value)?;
            }
        }
        Ok(fields)
    }

    fn made_by(&mut self, make: Option<&Py<PyAny>>, shape: u8, fields: Bound<'py, PyDict>) -> Built<'py> {
        match make {
            Some(make) => self.collector.resumed(|| make.bind(self.py).call1((shape, fields))),
            None => Ok(fields.into_any()),
        }
    }
}

#[inline]
fn put(dict: &Bound<'_, PyDict>, key: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> PyResult<()> {
    Ok(dict.set_item(key, value).map_err(|_| Damage("a dict has a key that cannot be one"))?)
}
