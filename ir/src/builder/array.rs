//! Arrays: tensors, tiles and views of them, and access to their elements.

use cranelift_entity::EntityRef;

use super::{Builder, MAX_NODES, MAX_RANK, MAX_TILE_ELEMENTS, Result, Value};
use crate::{Access, Binary, Buffer, BufferId, Combine, DType, ExprId, Op, Space, Stmt, Var, visit};

/// How many statements back a load is looked for.
pub(super) const MAX_RECALLED: usize = 32;

/// A tensor, a tile, or a view of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Array(pub(super) u32);

/// What a [`Place`] takes of one dimension.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Index {
    /// One position.
    At(Value),
    /// From a start up to an end; the defaults are the dimension's own.
    Range(Option<Value>, Option<Value>),
}

/// A whole array, a slice of one, or one element, which a copy takes as the start of a tile.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    /// The array.
    pub array: Array,
    /// One for each dimension, or none for the whole array.
    pub indices: Vec<Index>,
}

impl From<Array> for Place {
    fn from(array: Array) -> Place {
        Place { array, indices: Vec::new() }
    }
}

impl Place {
    /// The element at these indices.
    pub fn at(array: Array, indices: &[Value]) -> Place {
        Place { array, indices: indices.iter().copied().map(Index::At).collect() }
    }

    /// The indices, if this is one element.
    pub fn element(&self) -> Option<Vec<Value>> {
        let at = |index: &Index| if let Index::At(value) = *index { Some(value) } else { None };
        self.indices.iter().map(at).collect::<Option<Vec<_>>>().filter(|indices| !indices.is_empty())
    }
}

/// How an array's elements are found in its buffer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Backing {
    /// At the same indices.
    Direct,
    /// At the same place in row-major order.
    Reshaped,
    /// Each is the element of a fragment in that register of the thread's own.
    Registers,
    /// From an address that the kernel computes.
    Pointed,
    /// Directly, but threads combine into them.
    Reducer,
}

#[derive(Clone)]
pub(super) struct ArrayData {
    pub buffer: BufferId,
    pub dtype: DType,
    pub shape: Vec<ExprId>,
    pub backing: Backing,
}

impl Builder {
    pub(super) fn data(&self, array: Array) -> &ArrayData {
        &self.arrays[array.0 as usize]
    }

    pub(super) fn add_array(&mut self, data: ArrayData) -> Result<Array> {
        if self.arrays.len() >= MAX_NODES {
            return Err(self.error(format!("this function has more than {MAX_NODES} buffers")));
        }
        self.arrays.push(data);
        Ok(Array(self.arrays.len() as u32 - 1))
    }

    pub(super) fn add_buffer(&mut self, buffer: Buffer) -> Result<Array> {
        let (dtype, shape) = (buffer.dtype, buffer.shape.clone());
        let buffer = self.buffers.push(buffer);
        self.add_array(ArrayData { buffer, dtype, shape, backing: Backing::Direct })
    }

    /// An array's name, for a message.
    pub fn name(&self, array: Array) -> &str {
        match self.buffers[self.data(array).buffer].name.as_str() {
            "" => "an unnamed array",
            name => name,
        }
    }

    /// Names an array, if it has no name yet.
    pub fn name_array(&mut self, array: Array, name: &str) {
        let buffer = self.data(array).buffer;
        if self.buffers[buffer].name.is_empty() {
            self.buffers[buffer].name = name.to_owned();
            if let Some(global) = self.globals.get(&buffer) {
                self.plan.tensors[global.tensor as usize].name = name.to_owned();
            }
        }
    }

    /// Where an array lives.
    pub fn space(&self, array: Array) -> Space {
        let data = self.data(array);
        if data.backing == Backing::Registers { Space::Local } else { self.buffers[data.buffer].space }
    }

    /// The type of an array's elements.
    pub fn element_type(&self, array: Array) -> DType {
        self.data(array).dtype
    }

    pub(super) fn size_value(&self, size: ExprId) -> Value {
        self.exprs.as_int(size).map_or(Value::count(size), Value::from)
    }

    /// An array's extents; those that are constants are literals.
    pub fn shape(&self, array: Array) -> Vec<Value> {
        self.data(array).shape.iter().map(|&extent| self.size_value(extent)).collect()
    }

    /// The extents of a tile, which must be positive constants.
    pub(super) fn tile_shape(&mut self, shape: &[Value]) -> Result<Vec<ExprId>> {
        if shape.len() > MAX_RANK {
            return Err(self.error(format!("a tile has at most {MAX_RANK} dimensions")));
        }
        let (mut extents, mut total) = (Vec::new(), 1u128);
        for &extent in shape {
            let id = self.integer(extent, "a tile's extent")?;
            match self.exprs.as_int(id) {
                Some(extent @ 1..) => {
                    total = total.saturating_mul(extent as u128);
                    extents.push(self.index_const(extent));
                }
                Some(extent) => {
                    return Err(self.error(format!("a tile's extents must be positive, and one is {extent}")));
                }
                None => {
                    let text = self.text(Value::of(id));
                    return Err(self
                        .error(format!("a tile's extents must be known at compile time, and `{text}` is not"))
                        .help("use a `T.const` size or a fixed tile size"));
                }
            }
        }
        if total > MAX_TILE_ELEMENTS.into() {
            let shape = self.shape_text(&extents);
            return Err(
                self.error(format!("a tile has at most {MAX_TILE_ELEMENTS} elements, and {shape} has more"))
            );
        }
        Ok(if extents.is_empty() { vec![self.exprs.i32(1)] } else { extents })
    }

    /// A new tile, uninitialised, which lasts to the end of the kernel.
    pub fn allocate(&mut self, name: &str, space: Space, dtype: DType, shape: &[Value]) -> Result<Array> {
        if space == Space::Global {
            return self.empty(name, dtype, shape);
        }
        self.need_kernel("a tile")?;
        let shape = self.tile_shape(shape)?;
        let group = (self.in_scope() && space != Space::Local).then(|| self.scope_threads());
        self.add_buffer(Buffer { group, ..Buffer::new(name, self.span, space, dtype, shape) })
    }

    /// A tile that many threads or iterations combine into, as in `r[i] += x[i, j]`.
    pub fn reducer(&mut self, name: &str, dtype: DType, shape: &[Value]) -> Result<Array> {
        let array = self.allocate(name, Space::Shared, dtype, shape)?;
        self.arrays[array.0 as usize].backing = Backing::Reducer;
        Ok(array)
    }

    /// Checks that an array can be used here, with this many indices.
    pub(super) fn check_use(&self, array: Array, indices: usize) -> Result<()> {
        let (data, name) = (self.data(array), self.name(array));
        self.need_kernel(&format!("access to the elements of `{name}`"))?;
        let declared = self.buffers[data.buffer].span;
        if self.space(array) != Space::Global && data.buffer.index() < self.open[0].first_buffer {
            return Err(self
                .error(format!("`{name}` belongs to a kernel that has ended"))
                .label(declared, "allocated here")
                .help("pass data between kernels in a tensor from `T.alloc_global`"));
        }
        self.check_pointer(array)?;
        if data.backing != Backing::Registers {
            self.check_scope(array)?;
        } else if self.in_parallel() || self.holders(array) != self.scope_threads() {
            return Err(self
                .error(format!("the registers of `{name}` cannot be used here"))
                .help("use them in the scope that allocated it, and outside `T.Parallel`"));
        }
        let rank = data.shape.len();
        if indices != rank {
            let noun = if rank == 1 { "index" } else { "indices" };
            return Err(self
                .error(format!("`{name}` needs {rank} {noun}, and has {indices} here"))
                .label(declared, format!("its shape is {}", self.shape_text(&data.shape))));
        }
        Ok(())
    }

    pub(super) fn positions(&mut self, array: Array, indices: &[Value]) -> Result<Vec<ExprId>> {
        self.check_use(array, indices.len())?;
        let mut positions = Vec::new();
        for (&index, extent) in indices.iter().zip(self.data(array).shape.clone()) {
            let position = self.position(array, index, extent)?;
            if let (Some(at), Some(extent)) = (self.exprs.as_int(position), self.exprs.as_int(extent))
                && self.space(array) != Space::Global
                && !(0..extent).contains(&at)
                && !self.is_conditional()
            {
                let (name, shape) = (self.name(array), self.shape_text(&self.data(array).shape));
                return Err(self.error(format!(
                    "index {} is outside `{name}`, whose shape is {shape}",
                    self.text(index)
                )));
            }
            positions.push(position);
        }
        Ok(positions)
    }

    /// The condition that an element is inside a shape, or `None` if it always is.
    pub(super) fn inside(&mut self, indices: &[ExprId], shape: &[ExprId]) -> Option<ExprId> {
        let mut all = self.exprs.bool(true);
        for (&index, &extent) in indices.iter().zip(shape) {
            let zero = self.exprs.int(self.exprs.dtype(index), 0);
            for test in [self.index_op(Binary::Le, zero, index), self.index_op(Binary::Lt, index, extent)] {
                if self.range(test).0 == 0 {
                    all = self.exprs.binary(Binary::And, all, test);
                }
            }
        }
        (self.exprs.as_int(all) != Some(1)).then_some(all)
    }

    /// Reads an element. Outside a tensor it is zero.
    pub fn load(&mut self, array: Array, indices: &[Value]) -> Result<Value> {
        let positions = self.positions(array, indices)?;
        self.read(array, positions, None)
    }

    pub(super) fn read(&mut self, array: Array, indices: Vec<ExprId>, mask: Option<ExprId>) -> Result<Value> {
        if self.data(array).dtype != self.buffers[self.data(array).buffer].dtype {
            return self.read_recast(array, &indices, mask);
        }
        let padding = self.kernel.paddings.get(&array).copied();
        let inside = padding.and_then(|_| self.inside(&indices, &self.data(array).shape.clone()));
        let from = self.access(array, indices, mask);
        let value = self.load_access(from)?;
        inside
            .zip(padding)
            .map_or(Ok(value), |(inside, padding)| self.select(Value::of(inside), value, Value::of(padding)))
    }

    /// Makes a read outside a tensor give this number, for the rest of the kernel.
    pub fn pad_with(&mut self, tensor: Array, value: Value) -> Result<()> {
        self.need_kernel("a safe value")?;
        let value = self.expr_as(value, self.data(tensor).dtype)?;
        self.kernel.paddings.extend((self.space(tensor) == Space::Global).then_some((tensor, value)));
        Ok(())
    }

    pub(super) fn load_access(&mut self, from: Access) -> Result<Value> {
        if let Some(earlier) = self.earlier_load(&from) {
            return Ok(Value::of(self.exprs.var(earlier)));
        }
        let (result, id) = self.loaded(&from);
        self.emit(Op::Load { result, from })?;
        self.value(id)
    }

    /// A load of the same element that has just been made, so that `x[at[0] : at[0] + 64]` is seen to have 64 elements.
    fn earlier_load(&self, from: &Access) -> Option<Var> {
        let keeps = |stmt: &&Stmt| {
            let is_other_variable = |buffer| {
                self.tile_of(buffer) != self.tile_of(from.buffer)
                    && self.buffers[buffer].space == Space::Local
            };
            matches!(stmt.op, Op::Load { .. } | Op::Store { .. } | Op::If { .. })
                && !visit::any(std::slice::from_ref(stmt), &mut |inner| match &inner.op {
                    Op::Load { .. } | Op::If { .. } => false,
                    Op::Store { to, .. } => !is_other_variable(to.buffer),
                    _ => true,
                })
        };
        let recent = self.open.last()?.body.iter().rev().take(MAX_RECALLED).take_while(keeps);
        let mut same = recent.filter_map(|stmt| match &stmt.op {
            Op::Load { result, from: earlier } if earlier == from => Some(*result),
            _ => None,
        });
        same.find(|var| !self.kernel.lifted.contains_key(var) && self.is_open(self.var_scopes[var.index()]))
    }

    /// Writes an element, casting. Outside a tensor nothing is written.
    pub fn store(&mut self, array: Array, indices: &[Value], value: Value) -> Result<()> {
        let positions = self.positions(array, indices)?;
        self.write(array, positions, None, value)
    }

    pub(super) fn write(
        &mut self,
        array: Array,
        indices: Vec<ExprId>,
        mask: Option<ExprId>,
        value: Value,
    ) -> Result<()> {
        let dtype = self.data(array).dtype;
        let [value] = if value.is_count() && value.id().is_some_and(|id| !self.has_open_index(id)) {
            self.unwrapped([value])
        } else {
            [value]
        };
        let value = self.expr_as(value, dtype)?;
        if dtype != self.buffers[self.data(array).buffer].dtype {
            return self.write_recast(array, &indices, mask, Value::of(value));
        }
        let to = self.access(array, indices, mask);
        if (self.data(array).backing == Backing::Reducer || self.may_meet_by_data(&to))
            && self.contribute(&to, value)?
        {
            return Ok(());
        }
        if self.data(array).backing != Backing::Registers {
            self.note_store(&to, value)?;
        }
        self.emit(Op::Store { to, value })
    }

    /// Ends the contributions to a reducer, which is an ordinary tile until it is filled again.
    pub fn finalize_reducer(&mut self, array: Array) {
        self.kernel.finalized.insert(self.data(array).buffer);
    }

    /// Combines a value into an element of a tensor or a shared tile, indivisibly. With `fetch`, it gives
    /// what the element held before.
    pub fn atomic(
        &mut self,
        combine: Combine,
        array: Array,
        indices: &[Value],
        value: Value,
        fetch: bool,
    ) -> Result<Option<Value>> {
        let positions = self.positions(array, indices)?;
        self.combine_into(combine, array, (positions, None), value, fetch)
    }

    pub(super) fn combine_into(
        &mut self,
        combine: Combine,
        array: Array,
        (indices, mask): (Vec<ExprId>, Option<ExprId>),
        value: Value,
        fetch: bool,
    ) -> Result<Option<Value>> {
        let (dtype, name) = (self.data(array).dtype, self.name(array));
        if !matches!(self.space(array), Space::Global | Space::Shared) {
            return Err(self
                .error(format!("an atomic needs a tensor or a shared tile, and `{name}` is in registers")));
        }
        if dtype != self.buffers[self.data(array).buffer].dtype {
            return Err(
                self.error(format!("an atomic cannot go through a view that changes the type of `{name}`"))
            );
        }
        if dtype.bits() < 16 {
            return Err(self
                .error(format!("an atomic needs elements of 16 bits or more, and `{name}` holds {dtype}")));
        }
        if combine == Combine::Or && dtype.is_float() {
            return Err(self.error(format!("only integers have bits to set, and `{name}` holds {dtype}")));
        }
        let (value, to) = (self.expr_as(value, dtype)?, self.access(array, indices, mask));
        let result = fetch.then(|| self.define("", dtype));
        let per_thread = result.map(|(var, _)| (var, 1)).filter(|_| !self.in_parallel());
        self.kernel.per_thread.extend(per_thread);
        self.emit(Op::Atomic { combine, to, value, result: result.map(|(var, _)| var) })?;
        Ok(result.map(|(_, id)| Value::of(id)))
    }
}
