//! Layer norm and RMS norm, over the last axes.

use super::{MAX_LENGTH, limit};
use crate::frame::Frame;
use crate::graph::{Id, Node};
use crate::spaces::Space;
use crate::status::{Result, require};
use crate::tensor::outermost_first;

/// The numbers of a norm's fields.
struct Fields {
    bias: usize,
    epsilon: usize,
    y: usize,
    /// Only a layer norm has one.
    mean: Option<usize>,
    inverse: usize,
    /// It is the last.
    phase: usize,
}

pub fn layer_norm(node: &mut Node) -> Result<()> {
    let (x, scale, count) = (node.input(0)?, node.input(1)?, node.fields.get::<i64>(5)?);
    let rank = node.tensor(x).dims.len();
    require!((1..=rank as i64).contains(&count), "it normalises {count} axes of {rank}");
    let fields = Fields { bias: 2, epsilon: 3, y: 4, mean: Some(6), inverse: 7, phase: 8 };
    norm(node, x, scale, count as usize, fields)
}

/// It normalises the last axes, as far as the scale has the extents of `x`.
pub fn rms_norm(node: &mut Node) -> Result<()> {
    let (x, scale) = (node.input(0)?, node.input(1)?);
    let (dims, own) = (&node.tensor(x).dims, &node.tensor(scale).dims);
    let count = dims.iter().rev().zip(own.iter().rev()).take_while(|(x, own)| x == own).count();
    require!(count > 0, "a scale of {own:?} does not end in the dims of `x`, {dims:?}");
    norm(node, x, scale, count, Fields { bias: 4, epsilon: 2, y: 3, mean: None, inverse: 5, phase: 6 })
}

fn norm(node: &mut Node, x: Id, scale: Id, count: usize, fields: Fields) -> Result<()> {
    node.fields.has_only(fields.phase + 1)?;
    require!(node.fields.get::<u8>(fields.phase)? <= 2, "its phase is unknown");
    let is_centred = fields.mean.is_some();
    let bias = if is_centred { Some(node.input(fields.bias)?) } else { node.optional_input(fields.bias)? };
    let epsilon = node.scalar(fields.epsilon, "epsilon")?;
    let dims = node.tensor(x).dims.clone();
    let kept = dims.len() - count;
    let (rows, columns): (u64, u64) = (dims[..kept].iter().product(), dims[kept..].iter().product());
    for id in bias.into_iter().chain([scale]) {
        node.expect_broadcast(id.into(), &dims[kept..])?;
        require!(node.tensor(id).count() == columns, "tensor {} does not span a row", node.tensor(id).uid);
    }
    limit("the number of rows or of columns", rows.max(columns), MAX_LENGTH)?;
    let y = node.result(fields.y, &dims)?;
    let mean = fields.mean.map_or(Ok(None), |field| node.statistic(field, &dims, count))?;
    let inverse = node.statistic(fields.inverse, &dims, count)?;
    let order = outermost_first(dims.len(), &node.tensor(x).strides);
    let indices: [Vec<_>; 2] = order.into_iter().partition::<Vec<_>, _>(|&axis| axis < kept).into();
    node.produce(y, 0, move |writer| {
        writer.pass("M", rows);
        writer.pass("N", columns);
        writer.pass("centred", is_centred);

        let mut element = Frame::new(&dims, &indices);
        let value = writer.value(&mut element, x);
        writer.pass_frame("element", element, Some(value));

        // It takes a row's index, mean and variance.
        let mut factor = Frame::new(&dims, &indices[..1]);
        let epsilon = writer.value(&mut factor, epsilon);
        let row_mean = factor.add(|scope| scope.arguments[1]);
        let row_inverse = factor.add(move |scope| (scope.arguments[2] + scope[epsilon]).rsqrt());
        for (statistic, value) in [(mean, row_mean), (inverse, row_inverse)] {
            statistic.into_iter().for_each(|statistic| writer.store(&mut factor, statistic, value));
        }
        writer.pass_frame("factor", factor, Some(row_inverse));

        writer.pass_epilogue("write", Frame::new(&dims, &indices), |writer, frame, normalised| {
            let scale = writer.value(frame, scale);
            let bias = bias.map(|bias| writer.value(frame, bias));
            frame.add(move |scope| {
                let scaled = scope[normalised] * scope[scale];
                bias.map_or(scaled, |bias| scaled + scope[bias])
            })
        });
        ("normalize", Space::Norm)
    })
}
