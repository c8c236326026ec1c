//! The nodes whose every result needs one element of each input: pointwise ones, and inference batch norm.

use std::sync::Arc;

use wavetile::DType;
use wavetile::builder::Value;

use crate::formulas::{MODES, Mode, Settings};
use crate::graph::{Node, Operand, Origin};
use crate::status::{Result, failure, require};
use crate::wire::Table;

/// Computes an element from one of each operand.
type Formula = Arc<dyn for<'b> Fn(&[Value<'b>]) -> Value<'b> + Send + Sync>;

pub enum Element {
    /// The result is always one of the first `moved` operands, if there are any such.
    Formula { formula: Formula, operands: Vec<Operand>, moved: usize },
    /// The index along the axis that has this many after it.
    Index { trailing: usize },
}

fn settings(fields: &Table, mode: &str) -> Result<Settings> {
    let plain = Settings { low: 0.0, high: None, slope: 0.0, factor: 1.0 };
    let factor = |field| Ok(Settings { factor: fields.optional(field)?.unwrap_or(1.0), ..plain });
    match mode.split('_').next() {
        Some("RELU") => {
            Ok(Settings { low: fields.get(1)?, high: fields.optional(2)?, slope: fields.get(3)?, ..plain })
        }
        Some("SWISH") => factor(9),
        Some("ELU") => factor(10),
        Some("SOFTPLUS") => factor(11),
        _ => Ok(plain),
    }
}

pub fn pointwise(node: &mut Node) -> Result<()> {
    let (fields, mode) = (node.fields, node.fields.get::<u8>(0)?);
    fields.has_only(12)?;
    let unknown = || failure!(NotApplicable, "pointwise mode {mode} is not supported");
    let &(name, mode) = MODES.get(usize::from(mode).wrapping_sub(1)).ok_or_else(unknown)?;
    let inputs = match mode {
        Mode::Unary(_) | Mode::Index => 1,
        Mode::Binary(_) => 2,
        Mode::Select => 3,
    };
    require!(
        [fields.has(6), fields.has(7)] == [inputs > 1, inputs > 2],
        "{name} takes {inputs} of its inputs"
    );
    let operands = (5..5 + inputs).map(|field| node.input(field).map(Operand::from));
    let operands = operands.collect::<Result<Vec<_>>>()?;
    let settings = settings(&fields, name)?;
    let is_logical =
        node.compute_type == DType::Bool && (name.starts_with("CMP") || name.starts_with("LOGICAL"));
    if name != "GEN_INDEX" && !is_logical {
        node.computes_floats()?;
    }
    let out = node.output(8, |_| Origin::Input)?;
    let dims = &node.tensor(out).dims;
    operands.iter().try_for_each(|&operand| node.expect_broadcast(operand, dims))?;
    let moved = match name {
        "IDENTITY" => 1,
        "BINARY_SELECT" | "MAX_OP" | "MIN_OP" => 2,
        _ => 0,
    };
    let computed = |formula: Formula| Element::Formula { formula, operands, moved };
    let element = match mode {
        Mode::Unary(formula) => computed(Arc::new(move |x| formula(x[0], settings))),
        Mode::Binary(formula) => computed(Arc::new(move |x| formula(x[0], x[1], settings))),
        Mode::Select => computed(Arc::new(|x| x[2].differs(0).select(x[0], x[1]))),
        Mode::Index => {
            let axis = fields.optional::<i64>(4)?.and_then(|axis| usize::try_from(axis).ok());
            let trailing = axis.and_then(|axis| dims.len().checked_sub(axis + 1));
            Element::Index { trailing: trailing.ok_or_else(|| failure!(NotApplicable, "it names no axis"))? }
        }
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
    let formula: Formula = Arc::new(|inputs| {
        let [x, mean, spread, scale, bias] = std::array::from_fn(|at| inputs[at]);
        let inverse = inputs.get(5).map_or(spread, |epsilon| (spread + epsilon).rsqrt());
        (x - mean) * (scale * inverse) + bias
    });
    let y = node.output(5, |_| Origin::Element(Element::Formula { formula, operands, moved: 0 }))?;
    node.expect_dims(y, &dims)
}
