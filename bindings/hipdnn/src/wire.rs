//! Reads FlatBuffers by field number, checking every offset as it is followed.
//!
//! `flatc` generates no Rust for hipDNN's schemas, which have a union of structs, and without generated code the
//! `flatbuffers` crate reads only unchecked.

use crate::status::{Failure, Result, failure, require};

/// A value of fixed size that a table holds inline.
pub trait Scalar: Sized {
    fn read(bytes: &[u8], at: usize) -> Result<Self>;
}

macro_rules! scalars {
    ($($type:ty),*) => {$(
        impl Scalar for $type {
            fn read(bytes: &[u8], at: usize) -> Result<$type> {
                let found = bytes.get(at..).and_then(<[u8]>::first_chunk);
                let found = found.filter(|_| at.is_multiple_of(size_of::<$type>().min(4)));
                found.map(|found| <$type>::from_le_bytes(*found)).ok_or_else(|| damage("a number", at))
            }
        }
    )*};
}

scalars!(u8, u16, i32, u32, i64, f32, f64);

impl Scalar for bool {
    fn read(bytes: &[u8], at: usize) -> Result<bool> {
        u8::read(bytes, at).map(|byte| byte != 0)
    }
}

impl Scalar for [u32; 3] {
    fn read(bytes: &[u8], at: usize) -> Result<[u32; 3]> {
        Ok([u32::read(bytes, at)?, u32::read(bytes, at + 4)?, u32::read(bytes, at + 8)?])
    }
}

fn damage(what: &str, at: usize) -> Failure {
    failure!(BadParam, "the buffer is damaged: {what} at byte {at} is cut short or misplaced")
}

/// Where the offset at this byte points.
fn follow(bytes: &[u8], at: usize) -> Result<usize> {
    let offset = u32::read(bytes, at)? as usize;
    Some(at + offset).filter(|&to| offset > 0 && to < bytes.len()).ok_or_else(|| damage("an offset", at))
}

#[derive(Clone, Copy)]
pub struct Table<'a> {
    bytes: &'a [u8],
    start: usize,
    size: usize,
    /// Each field's place in the table, or 0 if it is absent.
    slots: &'a [[u8; 2]],
}

impl<'a> Table<'a> {
    pub fn root(bytes: &'a [u8]) -> Result<Table<'a>> {
        Table::at(bytes, follow(bytes, 0)?)
    }

    fn at(bytes: &'a [u8], start: usize) -> Result<Table<'a>> {
        let damaged = || damage("a table", start);
        let vtable = start.checked_add_signed(-(i32::read(bytes, start)? as isize)).ok_or_else(damaged)?;
        let (length, size) = (u16::read(bytes, vtable)?, u16::read(bytes, vtable + 2)?.into());
        match bytes.get(vtable + 4..vtable + usize::from(length)).map(<[u8]>::as_chunks) {
            Some((slots, [])) if start + size <= bytes.len() => Ok(Table { bytes, start, size, slots }),
            _ => Err(damaged()),
        }
    }

    pub fn has(&self, id: usize) -> bool {
        self.slots.get(id).is_some_and(|slot| *slot != [0, 0])
    }

    /// Declines a table with more than this many fields. A later revision's may change what the others mean.
    pub fn has_only(&self, count: usize) -> Result<()> {
        match (count..self.slots.len()).find(|&id| self.has(id)) {
            Some(id) => Err(failure!(NotApplicable, "its field {id} is from a later revision of hipDNN")),
            None => Ok(()),
        }
    }

    fn field<T>(&self, id: usize, read: impl FnOnce(usize) -> Result<T>) -> Result<Option<T>> {
        match self.slots.get(id).map_or(0, |slot| u16::from_le_bytes(*slot).into()) {
            0 => Ok(None),
            place if (4..self.size).contains(&place) => read(self.start + place).map(Some),
            _ => Err(damage("a table", self.start)),
        }
    }

    pub fn optional<T: Scalar>(&self, id: usize) -> Result<Option<T>> {
        self.field(id, |at| T::read(self.bytes, at))
    }

    /// A field that is zero if it is absent.
    pub fn get<T: Scalar + Default>(&self, id: usize) -> Result<T> {
        self.optional(id).map(Option::unwrap_or_default)
    }

    /// The one field of a struct in a union.
    pub fn boxed<T: Scalar>(&self, id: usize) -> Result<T> {
        let value = self.field(id, |at| T::read(self.bytes, follow(self.bytes, at)?))?;
        value.ok_or_else(|| damage("a union", self.start))
    }

    /// A table in a union.
    pub fn table(&self, id: usize) -> Result<Table<'a>> {
        let table = self.field(id, |at| Table::at(self.bytes, follow(self.bytes, at)?))?;
        table.ok_or_else(|| damage("a union", self.start))
    }

    /// Where a vector's items start, and their number. One that is absent is empty.
    fn vector(&self, id: usize, width: usize) -> Result<(usize, usize)> {
        let read = |at| {
            let at = follow(self.bytes, at)?;
            let count = u32::read(self.bytes, at)? as usize;
            let fits = at + 4 + count * width <= self.bytes.len();
            fits.then_some((at + 4, count)).ok_or_else(|| damage("a vector", at))
        };
        self.field(id, read).map(Option::unwrap_or_default)
    }

    pub fn text(&self, id: usize) -> Result<&'a [u8]> {
        let (at, length) = self.vector(id, 1)?;
        let is_closed = !self.has(id) || self.bytes.get(at + length) == Some(&0);
        is_closed.then(|| &self.bytes[at..at + length]).ok_or_else(|| damage("a string", at))
    }

    /// A vector with a number for each axis, of which there may be `most`.
    pub fn per_axis(&self, id: usize, most: usize) -> Result<Vec<i64>> {
        let (at, count) = self.vector(id, 8)?;
        require!(count <= most, "it has {count} axes, and the most is {most}");
        (0..count).map(|index| i64::read(self.bytes, at + 8 * index)).collect()
    }

    pub fn tables(self, id: usize) -> Result<impl ExactSizeIterator<Item = Result<Table<'a>>>> {
        let (at, count) = self.vector(id, 4)?;
        Ok((0..count).map(move |index| Table::at(self.bytes, follow(self.bytes, at + 4 * index)?)))
    }
}
