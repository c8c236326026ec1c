//! The nodes whose every result needs one element of each input: pointwise ones, and inference batch norm.

use wavetile::DType;

use crate::graph::{Node, Operand, Origin};
use crate::status::{Result, failure, require};

pub enum Element {
    /// An entry of `FORMULAS` in `operations.py`, with its operands and then its settings.
    Formula { name: &'static str, operands: Vec<Operand>, settings: Vec<Option<f32>> },
    /// The index along the axis that has this many after it.
    Index { trailing: usize },
}

/// `PointwiseMode` from 1 on, each with its number of inputs.
#[rustfmt::skip]
const MODES: [(&str, usize); 47] = [
    ("ABS", 1), ("ADD", 2), ("ADD_SQUARE", 2), ("BINARY_SELECT", 3), ("CEIL", 1), ("CMP_EQ", 2), ("CMP_GE", 2),
    ("CMP_GT", 2), ("CMP_LE", 2), ("CMP_LT", 2), ("CMP_NEQ", 2), ("DIV", 2), ("ELU_BWD", 2), ("ELU_FWD", 1),
    ("ERF", 1), ("EXP", 1), ("FLOOR", 1), ("GELU_APPROX_TANH_BWD", 2), ("GELU_APPROX_TANH_FWD", 1),
    ("GELU_BWD", 2), ("GELU_FWD", 1), ("GEN_INDEX", 1), ("IDENTITY", 1), ("LOG", 1), ("LOGICAL_AND", 2),
    ("LOGICAL_NOT", 1), ("LOGICAL_OR", 2), ("MAX_OP", 2), ("MIN_OP", 2), ("MUL", 2), ("NEG", 1),
    ("RECIPROCAL", 1), ("RELU_BWD", 2), ("RELU_FWD", 1), ("RSQRT", 1), ("SIGMOID_BWD", 2), ("SIGMOID_FWD", 1),
    ("SIN", 1), ("SOFTPLUS_BWD", 2), ("SOFTPLUS_FWD", 1), ("SQRT", 1), ("SUB", 2), ("SWISH_BWD", 2),
    ("SWISH_FWD", 1), ("TAN", 1), ("TANH_BWD", 2), ("TANH_FWD", 1),
];

pub fn pointwise(node: &mut Node) -> Result<()> {
    let (fields, mode) = (node.fields, node.fields.get::<u8>(0)?);
    fields.has_only(12)?;
    let unknown = || failure!(NotApplicable, "pointwise mode {mode} is not supported");
    let &(name, inputs) = MODES.get(usize::from(mode).wrapping_sub(1)).ok_or_else(unknown)?;
    require!(
        [fields.has(6), fields.has(7)] == [inputs > 1, inputs > 2],
        "{name} takes {inputs} of its inputs"
    );
    let operands = (5..5 + inputs).map(|field| node.input(field).map(Operand::from));
    let operands = operands.collect::<Result<Vec<_>>>()?;
    let settings: &[usize] = match name.split('_').next() {
        Some("RELU") => &[1, 2, 3],
        Some("SWISH") => &[9],
        Some("ELU") => &[10],
        Some("SOFTPLUS") => &[11],
        _ => &[],
    };
    let settings = settings.iter().map(|&field| fields.optional(field)).collect::<Result<_>>()?;
    let is_logical =
        node.compute_type == DType::Bool && (name.starts_with("CMP") || name.starts_with("LOGICAL"));
    if name != "GEN_INDEX" && !is_logical {
        node.computes_floats()?;
    }
    let out = node.output(8, |_| Origin::Input)?;
    let dims = &node.tensor(out).dims;
    operands.iter().try_for_each(|&operand| node.expect_broadcast(operand, dims))?;
    let element = if name == "GEN_INDEX" {
        let axis = fields.optional::<i64>(4)?.and_then(|axis| usize::try_from(axis).ok());
        let trailing = axis.and_then(|axis| dims.len().checked_sub(axis + 1));
        Element::Index { trailing: trailing.ok_or_else(|| failure!(NotApplicable, "it names no axis"))? }
    } else {
        Element::Formula { name, operands, settings }
    };
    node.graph.origins[out] = Origin::Element(element);
    Ok(())
}

/// The third input is the variance, and there is an epsilon, or else it is the inverse of the deviation.
pub fn batch_norm(node: &mut Node, has_variance: bool) -> Result<()> {
    node.fields.has_only(6 + usize::from(has_variance))?;
    let x = node.input(0)?;
    let dims = node.tensor(x).dims.clone();
    require!(dims.len() >= 2, "`x` has dims {dims:?}, and so no channels");
    let mut operands = vec![x.into()];
    for field in 1..5 {
        let id = node.input(field)?;
        let own = node.tensor(id);
        let axis = usize::from(own.dims.len() > 1);
        let suits = own.dims.get(axis) == Some(&dims[1]) && own.count() == dims[1];
        require!(suits && own.dims.len() <= dims.len(), "tensor {} is not one number a channel", own.uid);
        operands.push(Operand { id, trailing: dims.len() - own.dims.len().max(2) });
    }
    if has_variance {
        operands.push(node.scalar(6, "epsilon")?.into());
    }
    let y = node.output(5, |_| {
        Origin::Element(Element::Formula { name: "BATCH_NORM", operands, settings: Vec::new() })
    })?;
    node.expect_dims(y, &dims)
}
