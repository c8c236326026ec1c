//! Joins independent accesses to neighbouring, aligned elements into vectors.

use num_integer::gcd;
use rustc_hash::FxHashMap;
use wavetile_ir::{Access, Axis, BufferId, DType, Expr, ExprId, Op, Space, Type};

use crate::Context;
use crate::simplify::Sum;

/// The widest access to memory on any target.
const VECTOR_BYTES: u32 = 16;

/// What accesses have in common if they differ only by a constant.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Neighbours {
    buffer: BufferId,
    base: Option<ExprId>,
    mask: Option<ExprId>,
    offset: Sum,
}

impl Context<'_> {
    /// A flat access, as what it has in common with others and its own constant.
    pub(super) fn neighbours(&mut self, access: &Access) -> (Neighbours, i128) {
        let (&last, base) = access.indices.split_last().expect("a flat access has an offset");
        let mut offset = self.simplifier().sum(last);
        let constant = std::mem::take(&mut offset.constant);
        (
            Neighbours { buffer: access.buffer, base: base.first().copied(), mask: access.mask, offset },
            constant,
        )
    }

    /// The most elements that one aligned vector of such accesses can have.
    pub(super) fn widest(&mut self, Neighbours { buffer, base, offset, .. }: &Neighbours) -> i128 {
        let dtype = self.element_type(*buffer);
        let bytes = match self.space(*buffer) {
            _ if dtype == DType::Bool || self.kernel.buffers[*buffer].misaligned => 1,
            Space::Global | Space::Shared => VECTOR_BYTES,
            _ => self.config.backend.register_vector_bytes(),
        };
        let aligned = gcd(
            base.map_or(0, |base| self.facts(base).multiple),
            self.simplifier().sum_facts(offset).multiple,
        );
        gcd((bytes * 8 / dtype.bits()).max(1).into(), aligned)
    }

    /// Groups flat accesses into vectors. Each has, for each of its elements, the accesses that name it.
    pub(super) fn vectors(&mut self, accesses: &[&Access]) -> Vec<Vec<Vec<usize>>> {
        let mut keys = FxHashMap::default();
        let mut groups: Vec<(i128, Vec<(i128, usize)>)> = Vec::new();
        for (number, access) in accesses.iter().enumerate() {
            let (neighbours, constant) = self.neighbours(access);
            let group = *keys.entry(neighbours).or_insert_with_key(|neighbours| {
                groups.push((self.widest(neighbours), Vec::new()));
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
                let value = self.chosen_together(&items).unwrap_or_else(|| self.vector(&items));
                self.emit(Op::Store { to, value });
            }
        }
    }

    /// Small elements that are all chosen by one condition, as a choice between vectors.
    fn chosen_together(&mut self, items: &[ExprId]) -> Option<ExprId> {
        let Expr::Select(condition, ..) = self[items[0]] else { return None };
        let arms = |&item: &ExprId| match self[item] {
            Expr::Select(same, a, b) if same == condition && (8..32).contains(&self.dtype(item).bits()) => {
                Some((a, b))
            }
            _ => None,
        };
        let (a, b): (Vec<_>, Vec<_>) = items.iter().map(arms).collect::<Option<_>>()?;
        let (a, b) = (self.vector(&a), self.vector(&b));
        Some(self.select(condition, a, b))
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
