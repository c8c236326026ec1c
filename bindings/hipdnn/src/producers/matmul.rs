//! `[..., M, K]` times `[..., K, N]`.

use super::{MAX_GRID, MAX_LENGTH, limit};
use crate::frame::Frame;
use crate::graph::Node;
use crate::spaces::Space;
use crate::status::{Result, require};
use crate::tensor::{Axis, Tensor};

/// The library's lowest tile for a long matrix has 32 rows.
const MAX_ROWS: u64 = 32 * MAX_GRID;

/// An operand's axes, with the matrix's shorter stride last, and whether that transposes it.
fn arranged(tensor: &Tensor, batch: &[usize], rows: Axis, columns: Axis) -> (Vec<Axis>, bool) {
    let is_transposed = rows.0 > 1 && (columns.0 == 1 || rows.1 < columns.1);
    let matrix = if is_transposed { [columns, rows] } else { [rows, columns] };
    (batch.iter().map(|&axis| tensor.axis(axis)).chain(matrix).collect(), is_transposed)
}

pub fn matmul(node: &mut Node) -> Result<()> {
    node.fields.has_only(3)?;
    let [a, b] = node.factors([0, 1])?;
    let (left, right) = (node.tensor(a), node.tensor(b));
    let (rank, mismatch) = (left.dims.len(), || format!("dims {:?} and {:?}", left.dims, right.dims));
    require!(rank >= 2 && right.dims.len() == rank, "{} need one rank, of 2 or more", mismatch());
    let (row, column) = (rank - 2, rank - 1);
    let divides = |(x, y): (&u64, &u64)| x.max(y).is_multiple_of(*x.min(y));
    let is_batched = left.dims[..row].iter().zip(&right.dims).all(divides);
    require!(is_batched && left.dims[column] == right.dims[row], "{} do not multiply", mismatch());
    let mut dims: Vec<u64> = (0..row).map(|axis| left.dims[axis].max(right.dims[axis])).collect();
    dims.extend([left.dims[row], right.dims[column]]);

    // Where every product has the same right side, the left sides are rows of one matrix, if their strides allow.
    let all_rows: Vec<usize> = (0..=row).collect();
    let is_shared = right.dims[..row].iter().all(|&extent| extent == 1);
    let (batch, rows, height) = match left.merged(&all_rows) {
        Some(height) if is_shared && height.0 <= MAX_ROWS => (Vec::new(), all_rows, height),
        _ => ((0..row).filter(|&axis| dims[axis] > 1).collect(), vec![row], left.axis(row)),
    };
    limit("the number of rows", height.0, MAX_ROWS)?;
    limit("the number of columns", dims[column], MAX_LENGTH)?;
    limit("the batch", batch.iter().fold(1, |count, &axis| count.saturating_mul(dims[axis])), MAX_GRID)?;
    let (left_axes, transpose_a) = arranged(left, &batch, height, left.axis(column));
    let (right_axes, transpose_b) = arranged(right, &batch, right.axis(row), right.axis(column));
    let terms = if batch.is_empty() { left.dims[column] } else { 0 };
    let indices: Vec<_> = batch.iter().map(|&axis| vec![axis]).chain([rows, vec![column]]).collect();
    let c = node.result(2, &dims)?;
    node.produce(c, terms, move |writer| {
        writer.pass_tensor("a", a, &left_axes);
        writer.pass_tensor("b", b, &right_axes);
        writer.pass("transposed", (transpose_a, transpose_b));
        writer.pass_epilogue("c", Frame::new(&dims, &indices), |_, _, sum| sum);
        ("product", Space::Matmul)
    })
}
