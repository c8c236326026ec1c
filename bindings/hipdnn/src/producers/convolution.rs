//! Convolution and its two gradients, over one or two axes.

use super::{MAX_GRID, MAX_LENGTH, limit};
use crate::frame::Frame;
use crate::graph::{Node, Origin};
use crate::spaces::Space;
use crate::status::{Result, require};
use crate::tensor::Axis;

/// The most that a padding, a stride or a dilation may be, so that no index passes 32 bits.
const MAX_SETTING: i64 = 1 << 20;

/// The data gradient works out each phase of the strides when it is compiled.
const MAX_PHASES: u64 = 4096;

#[derive(Clone, Copy)]
pub enum Direction {
    Forward,
    DataGradient,
    WeightGradient,
}

pub fn convolution(node: &mut Node, direction: Direction) -> Result<()> {
    let fields = node.fields;
    let settings = (3..7).map(|field| fields.per_axis(field, 2)).collect::<Result<Vec<_>>>()?;
    fields.has_only(8)?;
    let mode: u8 = fields.get(7)?;
    require!(mode == 1 || mode == 2, "convolution mode {mode} is not supported");
    let ([first, second], result) = (node.factors([0, 1])?, node.output(2, Origin::Result)?);
    let [x, w, y] = match direction {
        Direction::Forward => [first, second, result],
        Direction::DataGradient => [result, second, first],
        Direction::WeightGradient => [first, result, second],
    };
    let (images, filters) = (&node.tensor(x).dims, &node.tensor(w).dims);
    let rank = images.len();
    let is_whole = filters.len() == rank && settings.iter().all(|setting| setting.len() + 2 == rank);
    require!(
        rank > 2 && is_whole,
        "its tensors and settings differ in their axes, or have none to slide along"
    );
    let groups = images[1] / filters[1];
    let is_grouped = groups * filters[1] == images[1] && filters[0].is_multiple_of(groups);
    require!(is_grouped, "images of {images:?} and filters of {filters:?} make no equal groups");

    // A 1-D convolution is run as a 2-D one of height 1.
    let (mut before, mut after, mut stride, mut dilation) = ([0; 2], [0; 2], [1; 2], [1; 2]);
    let (mut size, mut taps, mut outputs) = ([1; 2], [1; 2], vec![images[0], filters[0]]);
    for axis in 2..rank {
        let (at, given) = (axis + 2 - rank, [0, 1, 2, 3].map(|setting| settings[setting][axis - 2]));
        let is_sound =
            given.iter().zip([0, 0, 1, 1]).all(|(value, least)| (least..=MAX_SETTING).contains(value));
        require!(is_sound, "a padding must be 0 to {MAX_SETTING}, and a stride or a dilation 1 to that");
        [before[at], after[at], stride[at], dilation[at]] = given.map(|value| value as u64);
        (size[at], taps[at]) = (images[axis], filters[axis]);
        let (padded, reach) = (before[at] + size[at] + after[at], dilation[at] * (taps[at] - 1) + 1);
        limit("a padded image's length", padded, MAX_LENGTH)?;
        require!(reach <= padded, "a filter that spans {reach} does not fit a padded image of {padded}");
        outputs.push((padded - reach) / stride[at] + 1);
    }
    node.expect_dims(y, &outputs)?;
    let pixels = node.tensor(y).count() / filters[0];
    limit("the number of pixels", pixels.max(node.tensor(x).count() / images[1]), MAX_LENGTH)?;
    limit("the number of channels", images[1].max(filters[0]), MAX_GRID)?;
    limit("the number of taps", taps[0] * taps[1], MAX_GRID)?;
    limit("the product of the strides", stride[0] * stride[1], MAX_PHASES)?;

    // The library has the channels last.
    let order = [Some(0), (rank == 4).then_some(2), Some(rank - 1), Some(1)];
    let axes =
        [first, second].map(|id| order.map(|axis| axis.map_or((1, 0), |axis| node.tensor(id).axis(axis))));
    let (axes, indices): ([[Axis; 4]; 2], _) = (axes, order.map(Vec::from_iter));
    let (callee, names, sizes, terms) = match direction {
        Direction::Forward => (("conv2d", Space::Convolution), ["x", "w"], Vec::new(), 0),
        Direction::DataGradient => (
            ("conv2d_data_gradient", Space::Convolution),
            ["dy", "w"],
            vec![("H", size[0]), ("W", size[1])],
            0,
        ),
        Direction::WeightGradient => {
            let sizes = vec![("R", taps[0]), ("S", taps[1])];
            (("conv2d_weight_gradient", Space::WeightGradient), ["x", "dy"], sizes, pixels)
        }
    };
    let (dims, dtype) = (node.tensor(result).dims.clone(), node.tensor(first).dtype);
    node.produce(result, terms, move |writer| {
        writer.pass_tensor(names[0], first, &axes[0]);
        writer.pass_tensor(names[1], second, &axes[1]);
        sizes.iter().for_each(|&(name, size)| writer.pass(name, size));
        writer.pass("stride", stride);
        writer.pass("padding", [0, 1].map(|at| [before[at], after[at]]));
        writer.pass("dilation", dilation);
        writer.pass("dtype", dtype);
        writer.pass("groups", groups);
        writer.pass("flip", mode == 1);
        writer.pass_epilogue("epilogue", Frame::new(&dims, &indices), |_, _, sum| sum);
        callee
    })
}
