//! Checks a module, so that running it can index its tables freely, even if it came from a damaged file.
//!
//! The IR's verifier checks each plan. This adds the code's side: names and target ids are distinct, entry points are
//! well formed, and each launch suits every variant of its kernel. What the machine code does cannot be checked.

use std::collections::HashSet;

use wavetile_ir::host::{Launch, Operand, Plan};
use wavetile_ir::launch::{Argument, Code, Entry, TensorMap};
use wavetile_ir::{Size, verify};

use crate::Result;
use crate::error::{ensure, error};

/// The deepest nesting of a [`Size`]. An entry point's may combine several of a plan's, so its terms are not counted.
pub(super) const MAX_SIZE_DEPTH: usize = verify::MAX_SIZE_NODES as usize / 2;

pub(super) fn module(plans: &[Plan], codes: &[Code]) -> Result<()> {
    ensure!(!codes.is_empty(), Module, "the module has code for no target");
    distinct("function", plans.iter().map(|plan| plan.name.as_str()))?;
    distinct("target", codes.iter().map(|code| code.target.as_str()))?;
    for code in codes {
        // The id names a file in the bundle.
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_:+-".contains(&byte);
        let is_id = (1..=100).contains(&code.target.len()) && code.target.bytes().all(is_plain);
        ensure!(is_id, Module, "{:?} is not a target id", code.target);
        for entry in code.kernels.iter().flatten() {
            self::entry(entry)
                .map_err(|error| error.during(format_args!("kernel `{}` is malformed", entry.symbol)))?;
        }
    }
    for (plan, code) in plans.iter().flat_map(|plan| codes.iter().map(move |code| (plan, code))) {
        verify::plan(plan, code.kernels.len()).map_err(|fault| error!(Module, "{}", fault.message))?;
        for (launch, _) in plan.all_launches() {
            let variants = &code.kernels[launch.kernel as usize];
            ensure!(
                !variants.is_empty(),
                Module,
                "kernel {} has no variant for {}",
                launch.kernel,
                code.target
            );
            variants.iter().try_for_each(|entry| suits(plan, launch, entry))?;
        }
    }
    Ok(())
}

fn distinct<'a>(what: &str, mut names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::new();
    names
        .find(|name| !seen.insert(*name))
        .map_or(Ok(()), |name| Err(error!(Module, "{what} `{name}` appears twice")))
}

fn entry(entry: &Entry) -> Result<()> {
    ensure!(!entry.symbol.contains('\0'), Module, "its symbol holds a zero byte");
    ensure!(entry.threads > 0, Module, "it has no threads");
    for argument in &entry.arguments {
        match argument {
            Argument::Pointer { align, .. } => {
                ensure!(align.is_power_of_two(), Module, "{align} is no alignment")
            }
            Argument::Scalar { .. } => {}
            Argument::Scratch { bytes, .. } => {
                let is_sound = (1..=1 << 32).contains(bytes) && bytes.is_multiple_of(128);
                ensure!(is_sound, Module, "a workgroup cannot have {bytes} bytes of scratch memory")
            }
            Argument::Origin { axis } => ensure!((1..=2).contains(axis), Module, "axis {axis} has no origin"),
            Argument::TensorMap(map) => {
                let rank = map.extents.len();
                let ranks_agree =
                    (1..=5).contains(&rank) && map.tile.len() == rank && map.strides.len() == rank - 1;
                ensure!(
                    ranks_agree,
                    Module,
                    "a tensor map's extents, strides and tile are not of one rank from 1 to 5"
                );
                let is_known = map.dtype.bits() >= 8 && [0, 32, 64, 128].contains(&map.swizzle_bytes);
                ensure!(
                    is_known,
                    Module,
                    "a tensor map cannot hold {} with a swizzle of {}",
                    map.dtype,
                    map.swizzle_bytes
                );
            }
        }
    }
    let is_shallow = entry_sizes(entry).all(|size| is_within(size, MAX_SIZE_DEPTH));
    ensure!(is_shallow, Module, "a size is nested more than {MAX_SIZE_DEPTH} deep");
    Ok(())
}

fn entry_sizes(entry: &Entry) -> impl Iterator<Item = &Size> {
    let maps = entry.arguments.iter().filter_map(|argument| match argument {
        Argument::TensorMap(map) => Some(map.extents.iter().chain(&map.strides)),
        _ => None,
    });
    entry.grid.iter().chain(entry.requires.iter().map(|requirement| &requirement.holds)).chain(maps.flatten())
}

fn is_within(size: &Size, depth: usize) -> bool {
    let Size::Op(_, a, b) = size else { return true };
    depth > 0 && is_within(a, depth - 1) && is_within(b, depth - 1)
}

fn suits(plan: &Plan, launch: &Launch, entry: &Entry) -> Result<()> {
    let operand = |index: u32| launch.arguments.get(index as usize).copied();
    let misfit = |argument: &Argument| {
        let (index, is_right) = match *argument {
            Argument::Pointer { index, .. } | Argument::TensorMap(TensorMap { index, .. }) => {
                (index, matches!(operand(index), Some(Operand::Tensor(_))))
            }
            Argument::Scalar { index } => (index, matches!(operand(index), Some(Operand::Scalar(_)))),
            Argument::Scratch { .. } | Argument::Origin { .. } => return None,
        };
        (!is_right).then_some(index)
    };
    let is_integer = |index| matches!(operand(index), Some(Operand::Scalar(at)) if !plan.scalars[at as usize].dtype.is_float());
    let misread = |node: &Size| {
        if let Size::Var(index) = *node
            && !is_integer(index)
        {
            Some(index)
        } else {
            None
        }
    };
    let wrong = entry.arguments.iter().find_map(misfit);
    wrong.or_else(|| entry_sizes(entry).flat_map(Size::nodes).find_map(misread)).map_or(Ok(()), |index| {
        Err(error!(
            Module,
            "in function `{}`, `{}` is given the wrong sort of argument {index}", plan.name, entry.symbol
        ))
    })
}
