//! Tensors at addresses that a kernel computes. Each is a buffer that starts at address zero and covers all memory,
//! so no later stage needs to know of addresses.

use super::array::{ArrayData, Backing};
use super::{Array, Builder, Result, Value};
use crate::{Access, Binary, Buffer, BufferId, DType, ExprId, Space};

/// More elements than any device's addresses reach.
const ALL_MEMORY: i64 = 1 << 58;

/// Where such a tensor's elements are, counted in elements.
pub(super) struct Pointer {
    pub first: ExprId,
    pub strides: Vec<ExprId>,
}

impl Builder {
    /// The tensor at an address, which is aligned to an element. Without strides it is contiguous.
    pub fn at_address(
        &mut self,
        address: Value,
        dtype: DType,
        shape: &[Value],
        strides: Option<&[Value]>,
    ) -> Result<Array> {
        self.need_kernel("a tensor at an address")?;
        if !matches!(self.dtype(address), DType::I64 | DType::U64) {
            return Err(self.error(format!("an address is a `T.ptr`, and this is {}", self.dtype(address))));
        }
        let address = self.expr_as(address, DType::I64)?;
        let first = match dtype.bits() {
            4 => self.exprs.binary_int(Binary::Mul, address, 2),
            bits => self.exprs.binary_int(Binary::Shr, address, (bits / 8).ilog2()),
        };
        let shape = self.host_extents(shape, "an extent")?;
        let strides = match strides {
            Some(strides) => self.strides_for(shape.len(), strides)?,
            None => {
                let wide: Vec<ExprId> = shape.iter().map(|&extent| self.widen(extent)).collect();
                (0..shape.len()).map(|dim| self.product(&wide[dim + 1..])).collect()
            }
        };
        let whole = vec![self.exprs.int(DType::I64, ALL_MEMORY)];
        let buffer = self
            .buffers
            .push(Buffer { address: Some(0), ..Buffer::new("", self.span, Space::Global, dtype, whole) });
        self.pointers.insert(buffer, Pointer { first, strides });
        self.add_array(ArrayData { buffer, dtype, shape, backing: Backing::Pointed })
    }

    /// Refuses a tensor whose address or shape is no longer there to be used.
    pub(super) fn check_pointer(&self, array: Array) -> Result<()> {
        let Some(Pointer { first, strides }) = self.pointers.get(&self.data(array).buffer) else {
            return Ok(());
        };
        let is_closed = |node: &crate::Expr| matches!(node, crate::Expr::Var(var) if !self.is_open(self.var_scopes[var.as_u32() as usize]));
        let is_gone = |id: &ExprId| self.exprs.any(*id, is_closed);
        if strides.iter().chain(&self.data(array).shape).chain([first]).any(is_gone) {
            return Err(self.error(format!(
                "`{}` is used after the end of the block that found its address",
                self.name(array)
            )));
        }
        Ok(())
    }

    /// An element of such a tensor, masked outside its shape.
    pub(super) fn pointed(
        &mut self,
        buffer: BufferId,
        shape: &[ExprId],
        indices: &[ExprId],
        mask: Option<ExprId>,
    ) -> Access {
        let (mut index, inside) = (self.pointers[&buffer].first, self.inside(indices, shape));
        for (&position, stride) in indices.iter().zip(self.pointers[&buffer].strides.clone()) {
            let (position, stride) = (self.widen(position), self.widen(stride));
            let step = self.exprs.binary(Binary::Mul, position, stride);
            index = self.exprs.binary(Binary::Add, index, step);
        }
        let mask = mask.into_iter().chain(inside).reduce(|a, b| self.exprs.binary(Binary::And, a, b));
        Access { buffer, indices: vec![index], mask }
    }
}
