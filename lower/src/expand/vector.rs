//! Joins independent accesses to neighbouring, aligned elements into vectors.

use rustc_hash::FxHashMap;
use wavetile_ir::{Access, Axis, BufferId, DType, ExprId, Op, Space, Type};

use crate::Context;
use crate::simplify::{Sum, gcd};

/// The widest access to memory on any target.
const VECTOR_BYTES: u32 = 16;

impl Context<'_> {
    /// Groups flat accesses into vectors. Each has, for each of its elements, the accesses that name it.
    fn vectors(&mut self, accesses: &[&Access]) -> Vec<Vec<Vec<usize>>> {
        let mut keys = FxHashMap::default();
        let mut groups: Vec<(i128, Vec<(i128, usize)>)> = Vec::new();
        for (number, access) in accesses.iter().enumerate() {
            let (&last, base) = access.indices.split_last().expect("a flat access has an offset");
            let mut offset = self.simplifier().sum(last);
            let constant = std::mem::take(&mut offset.constant);
            let key: (_, _, _, Sum) = (access.buffer, base.first().copied(), access.mask, offset);
            let group = *keys.entry(key).or_insert_with_key(|(buffer, base, _, offset)| {
                let dtype = self.element_type(*buffer);
                let most = match self.space(*buffer) {
                    _ if dtype == DType::Bool => 1,
                    Space::Global => VECTOR_BYTES * 8 / dtype.bits(),
                    Space::Shared => VECTOR_BYTES / dtype.bits().div_ceil(8),
                    _ if dtype.bits() < 8 => 1,
                    _ => (self.backend.register_vector_bytes() * 8 / dtype.bits()).max(1),
                };
                let aligned = gcd(
                    base.map_or(0, |base| self.facts(base).multiple),
                    self.simplifier().sum_facts(offset).multiple,
                );
                groups.push((gcd(most.into(), aligned), Vec::new()));
                groups.len() - 1
            });
            groups[group].1.push((constant, number));
        }
        let mut vectors = Vec::new();
        for (most, mut members) in groups {
            members.sort();
            let elements: Vec<_> = members.chunk_by(|a, b| a.0 == b.0).collect();
            let mut rest = &elements[..];
            while let Some(first) = rest.first().map(|same| same[0].0) {
                let mut length = gcd(most, first) as usize;
                while rest.get(length - 1).is_none_or(|last| last[0].0 != first + length as i128 - 1) {
                    length /= 2;
                }
                vectors.push(
                    rest[..length]
                        .iter()
                        .map(|same| same.iter().map(|&(_, number)| number).collect())
                        .collect(),
                );
                rest = &rest[length..];
            }
        }
        vectors
    }

    fn is_dropped(&self, access: &Access) -> bool {
        access.mask.is_some_and(|mask| self.as_int(mask) == Some(0))
    }

    /// Emits the loads of flat accesses, and returns a value for each.
    pub fn load_all(&mut self, accesses: &[Access]) -> Vec<ExprId> {
        let mut values = vec![None; accesses.len()];
        for vector in self.vectors(&accesses.iter().collect::<Vec<_>>()) {
            let first = &accesses[vector[0][0]];
            let ty = Type { dtype: self.element_type(first.buffer), length: vector.len() as u32 };
            let whole =
                if self.is_dropped(first) { self.zero(ty) } else { self.load(first.clone(), ty.length) };
            let uniform = first.indices.iter().chain(&first.mask).all(|&part| self.facts(part).uniform);
            if uniform
                && matches!(self.space(first.buffer), Space::Global | Space::Shared)
                && !self.is_dropped(first)
            {
                self.simplifier().declare(whole, crate::simplify::Facts::any(ty.dtype, true));
            }
            for (index, same) in (0..).zip(vector) {
                let value = self.extract(whole, index);
                same.into_iter().for_each(|number| values[number] = Some(value));
            }
        }
        values.into_iter().flatten().collect()
    }

    /// Emits the stores of values to flat accesses.
    pub fn store_all(&mut self, stores: &[(Access, ExprId)]) {
        for vector in self.vectors(&stores.iter().map(|(access, _)| access).collect::<Vec<_>>()) {
            let to = stores[vector[0][0]].0.clone();
            if !self.is_dropped(&to) {
                let items: Vec<_> = vector.iter().map(|same| stores[same[same.len() - 1]].1).collect();
                let value = self.vector(&items);
                self.emit(Op::Store { to, value });
            }
        }
    }

    /// Emits the loads of all of this thread's part of a fragment, or of the array that it has become.
    pub fn read_registers(&mut self, buffer: BufferId) -> Vec<ExprId> {
        let layout = self.kernel.buffers[buffer].layout.as_ref();
        let count = layout.map_or_else(|| self.kernel.shape(buffer)[0], |layout| layout.span(Axis::Register));
        let accesses: Vec<_> = (0..count).map(|register| self.register(buffer, register)).collect();
        self.load_all(&accesses)
    }

    /// Emits the stores of all of this thread's part of a fragment.
    pub fn write_registers(&mut self, buffer: BufferId, values: &[ExprId]) {
        let stores: Vec<_> =
            (0..).zip(values).map(|(register, &value)| (self.register(buffer, register), value)).collect();
        self.store_all(&stores);
    }

    /// The bits of scalars, as values of a type that holds one or more of them.
    pub fn pack(&mut self, values: &[ExprId], ty: Type) -> Vec<ExprId> {
        let count = ty.length * ty.dtype.bits() / self.dtype(values[0]).bits();
        let packed = |items| {
            let vector = self.vector(items);
            self.reinterpret(vector, ty)
        };
        values.chunks(count as usize).map(packed).collect()
    }
}
