//! Products that wavetile does not list, of architectures that it has.

use std::sync::{Mutex, PoisonError};

use wavetile_runtime::internal::error;
use wavetile_target_tags::{self as tags, Target};

use crate::{ErrorKind, Result};

/// A name for a GPU, which [`Compiler::tag`](crate::Compiler::tag) adds.
#[derive(Clone, Debug)]
pub struct Tag {
    name: String,
    like: String,
    compute_units: Option<u32>,
}

impl Tag {
    /// A GPU with a name of the form `maker/product`, that is like a known tag or architecture.
    pub fn new(name: &str, like: impl AsRef<str>) -> Tag {
        Tag { name: name.to_owned(), like: like.as_ref().to_owned(), compute_units: None }
    }

    /// Sets how many compute units it has, which persistent kernels and scripts plan for.
    #[must_use]
    pub fn compute_units(self, count: u32) -> Tag {
        Tag { compute_units: Some(count), ..self }
    }

    pub(crate) fn target(&self) -> Result<Target> {
        /// Targets point at their tags for ever, so each distinct one is kept once.
        static KEPT: Mutex<Vec<&'static tags::Tag>> = Mutex::new(Vec::new());
        let (name, like) = (self.name.as_str(), crate::compiler::target(&self.like)?);
        let is_word = |part: &str| {
            !part.is_empty() && part.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c))
        };
        if !name.split_once('/').is_some_and(|(maker, product)| is_word(maker) && is_word(product)) {
            return Err(error(ErrorKind::Target, format!("a tag is named `maker/product`, not {name:?}")));
        }
        let compute_units = self.compute_units.unwrap_or(like.compute_units());
        if !(1..=u16::MAX.into()).contains(&compute_units) {
            return Err(error(
                ErrorKind::Target,
                format!("`{name}` cannot have {compute_units} compute units"),
            ));
        }
        let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
        let is_same = |tag: &&tags::Tag| {
            (tag.name, tag.architecture, tag.compute_units) == (name, like.architecture, compute_units)
        };
        let tag = kept.iter().copied().find(is_same).unwrap_or_else(|| {
            let model = tags::TAGS
                .iter()
                .find(|tag| tag.architecture == like.architecture)
                .expect("every architecture has a product");
            kept.push(Box::leak(Box::new(tags::Tag {
                name: name.to_owned().leak(),
                compute_units,
                ..*model
            })));
            kept[kept.len() - 1]
        });
        Ok(Target { tag: Some(tag), units: None, ..like })
    }
}
