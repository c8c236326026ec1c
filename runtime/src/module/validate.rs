//! Checks a module, so that running it can index its tables freely, even if it came from a damaged file.
//!
//! - Every index names something that is there, and of the right sort. Sizes use only integer scalars.
//! - Names of functions and of a function's parameters, and target ids, are each distinct.
//! - Each argument tensor is one parameter, and a view's base is an earlier tensor that is no view.
//! - A tensor is allocated once, before it is used.
//! - Weights have constant shapes, are never written by a step, and derive only from earlier weights.
//! - Each launch suits every variant of its kernel, on every target.
//!
//! What the machine code does cannot be checked.

use std::collections::HashSet;

use wavetile_ir::host::{Launch, Operand, Parameter, Plan, Step, Storage, Tensor};
use wavetile_ir::launch::{Argument, Code, Entry};
use wavetile_ir::{DType, Size};

use crate::Result;
use crate::error::{ensure, error};

/// The deepest nesting of operations in a [`Size`].
pub(super) const MAX_SIZE_DEPTH: usize = 200;
/// The longest chain of weights derived from derived weights.
const MAX_DERIVATION_DEPTH: usize = 64;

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
    plans.iter().try_for_each(|plan| {
        Checker { plan, codes }
            .plan()
            .map_err(|error| error.during(format_args!("function `{}` is malformed", plan.name)))
    })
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
    // These bound the nesting even of a kernel that no function launches.
    entry_sizes(entry).try_for_each(|size| check_size(size, &|_| Ok(()), 0))
}

fn entry_sizes(entry: &Entry) -> impl Iterator<Item = &Size> {
    let maps = entry.arguments.iter().filter_map(|argument| match argument {
        Argument::TensorMap(map) => Some(map.extents.iter().chain(&map.strides)),
        _ => None,
    });
    entry.grid.iter().chain(entry.requires.iter().map(|requirement| &requirement.holds)).chain(maps.flatten())
}

fn tensor_sizes(tensor: &Tensor) -> impl Iterator<Item = &Size> {
    let offset = match &tensor.storage {
        Storage::View { offset, .. } => Some(offset),
        _ => None,
    };
    tensor.shape.iter().chain(tensor.strides.iter().flatten()).chain(offset)
}

fn check_size(size: &Size, variable: &impl Fn(u32) -> Result<()>, depth: usize) -> Result<()> {
    match size {
        Size::Const(_) => Ok(()),
        Size::Var(index) => variable(*index),
        Size::Op(_, a, b) => {
            ensure!(depth < MAX_SIZE_DEPTH, Module, "a size is nested more than {MAX_SIZE_DEPTH} deep");
            check_size(a, variable, depth + 1)?;
            check_size(b, variable, depth + 1)
        }
    }
}

fn is_constant(tensor: &Tensor) -> bool {
    tensor_sizes(tensor).all(|size| size.eval(&|_| None).is_some_and(|value| value >= 0))
}

fn item<'a, T>(items: &'a [T], index: u32, what: &str) -> Result<&'a T> {
    items.get(index as usize).ok_or_else(|| error!(Module, "it uses {what} {index}, of {}", items.len()))
}

struct Checker<'a> {
    plan: &'a Plan,
    codes: &'a [Code],
}

impl Checker<'_> {
    fn plan(&self) -> Result<()> {
        let plan = self.plan;
        for scalar in &plan.scalars {
            ensure!(
                !scalar.is_size || scalar.dtype.is_int(),
                Module,
                "size `{}` is {}",
                scalar.name,
                scalar.dtype
            );
        }
        (0..).zip(&plan.tensors).try_for_each(|(index, tensor)| self.declaration(index, tensor))?;
        ensure!(plan.has_sound_failures(), Module, "its failure record is not one");
        self.parameters()?;
        plan.requires.iter().try_for_each(|requirement| self.size(&requirement.holds))?;
        self.derivations()?;
        distinct("stored tensor", plan.stores().map(|(_, name)| name))?;
        self.steps()
    }

    fn tensor(&self, index: u32) -> Result<&Tensor> {
        item(&self.plan.tensors, index, "tensor")
    }

    fn integer(&self, index: u32) -> Result<()> {
        let scalar = item(&self.plan.scalars, index, "scalar")?;
        ensure!(
            scalar.dtype.is_int() || scalar.dtype == DType::Bool,
            Module,
            "`{}` is no integer",
            scalar.name
        );
        Ok(())
    }

    fn size(&self, size: &Size) -> Result<()> {
        check_size(size, &|index| self.integer(index), 0)
    }

    fn declaration(&self, index: u32, tensor: &Tensor) -> Result<()> {
        let name = &tensor.name;
        tensor_sizes(tensor).try_for_each(|size| self.size(size))?;
        let ranks_agree = tensor.strides.as_ref().is_none_or(|strides| strides.len() == tensor.shape.len());
        ensure!(ranks_agree, Module, "`{name}` has not one stride for each extent");
        match &tensor.storage {
            Storage::Argument | Storage::Allocated | Storage::Failures { .. } => {}
            Storage::View { base, .. } => {
                let is_base = *base < index && self.plan.owner(*base) == *base;
                ensure!(is_base, Module, "`{name}` is not a view of an earlier tensor that owns its memory");
            }
            Storage::Weight | Storage::Derived { .. } => {
                ensure!(is_constant(tensor), Module, "weight `{name}` has no constant shape");
                let is_as_stored =
                    tensor.storage != Storage::Weight || (tensor.strides.is_none() && !tensor.written);
                ensure!(is_as_stored, Module, "weight `{name}` is strided or written");
            }
        }
        Ok(())
    }

    fn parameters(&self) -> Result<()> {
        let plan = self.plan;
        let (mut names, mut tensors, mut scalars, mut checkpoints) = (Vec::new(), 0, HashSet::new(), 0);
        for parameter in &plan.parameters {
            names.push(match parameter {
                Parameter::Tensor(index) => {
                    let tensor = self.tensor(*index)?;
                    ensure!(tensor.storage == Storage::Argument, Module, "`{}` is no argument", tensor.name);
                    tensors += 1;
                    &tensor.name
                }
                Parameter::Scalar(index) => {
                    scalars.insert(*index);
                    &item(&plan.scalars, *index, "scalar")?.name
                }
                Parameter::Weights(name) => {
                    checkpoints += 1;
                    name
                }
            });
        }
        distinct("parameter", names.into_iter().map(String::as_str))?;
        let arguments = plan.tensors.iter().filter(|tensor| tensor.storage == Storage::Argument).count();
        let has_scalars =
            (0..).zip(&plan.scalars).all(|(index, scalar)| scalar.is_size || scalars.contains(&index));
        ensure!(
            arguments == tensors && has_scalars,
            Module,
            "it has an argument that is not among its parameters"
        );
        let needed = (0..plan.tensors.len() as u32).any(|index| plan.is_weight(index));
        ensure!(
            (usize::from(needed)..=1).contains(&checkpoints),
            Module,
            "it takes {checkpoints} checkpoints"
        );
        Ok(())
    }

    fn derivations(&self) -> Result<()> {
        let plan = self.plan;
        let mut depths = vec![0; plan.tensors.len()];
        for (index, tensor) in (0..).zip(&plan.tensors) {
            let Storage::Derived { launches, .. } = &tensor.storage else { continue };
            let name = &tensor.name;
            for launch in launches {
                self.launch(launch)?;
                for operand in &launch.arguments {
                    let is_fixed = matches!(operand, Operand::Tensor(source)
                        if is_constant(&plan.tensors[*source as usize])
                            && plan.is_weight(plan.owner(*source))
                            && plan.owner(*source) <= index);
                    ensure!(is_fixed, Module, "weight `{name}` is derived from more than earlier weights");
                }
                for source in plan.owners(launch).filter(|source| *source != index) {
                    depths[index as usize] = depths[index as usize].max(depths[source as usize] + 1);
                }
            }
            let is_shallow = depths[index as usize] <= MAX_DERIVATION_DEPTH;
            ensure!(
                is_shallow,
                Module,
                "weight `{name}` is derived in more than {MAX_DERIVATION_DEPTH} stages"
            );
        }
        Ok(())
    }

    fn steps(&self) -> Result<()> {
        let plan = self.plan;
        let mut exists: Vec<bool> =
            plan.tensors.iter().map(|tensor| tensor.storage != Storage::Allocated).collect();
        let check_exists = |exists: &[bool], owner: u32| {
            let name = &plan.tensors[owner as usize].name;
            ensure!(exists[owner as usize], Module, "`{name}` is used before it is allocated");
            Ok(())
        };
        for step in &plan.steps {
            match step {
                Step::Allocate(index) => {
                    let name = &self.tensor(*index)?.name;
                    ensure!(!exists[*index as usize], Module, "`{name}` is allocated when it has memory");
                    exists[*index as usize] = true;
                }
                Step::Launch(launch) => {
                    self.launch(launch)?;
                    plan.owners(launch).try_for_each(|owner| check_exists(&exists, owner))?;
                }
                Step::Report { tensor, .. } => {
                    let Tensor { name, storage, dtype, .. } = self.tensor(*tensor)?;
                    let is_log = *storage == Storage::Allocated && *dtype == wavetile_ir::DType::U64;
                    ensure!(is_log, Module, "`{name}` is not a log");
                    check_exists(&exists, *tensor)?;
                }
                Step::Store { tensor, .. } => {
                    self.tensor(*tensor)?;
                    check_exists(&exists, plan.owner(*tensor))?;
                }
                Step::Prefetch(index) | Step::Release(index) => _ = self.tensor(*index)?,
            }
        }
        plan.results.iter().try_for_each(|index| {
            self.tensor(*index)?;
            check_exists(&exists, plan.owner(*index))
        })
    }

    fn launch(&self, launch: &Launch) -> Result<()> {
        for operand in &launch.arguments {
            match operand {
                Operand::Tensor(index) => _ = self.tensor(*index)?,
                Operand::Scalar(index) => _ = item(&self.plan.scalars, *index, "scalar")?,
            }
        }
        for code in self.codes {
            let variants = item(&code.kernels, launch.kernel, "kernel")?;
            ensure!(
                !variants.is_empty(),
                Module,
                "kernel {} has no variant for {}",
                launch.kernel,
                code.target
            );
            variants.iter().try_for_each(|entry| self.suits(launch, entry))?;
        }
        Ok(())
    }

    fn suits(&self, launch: &Launch, entry: &Entry) -> Result<()> {
        let operand = |index: u32| item(&launch.arguments, index, "launch argument");
        let misfit =
            |index: u32| error!(Module, "`{}` is given the wrong sort of argument {index}", entry.symbol);
        for argument in &entry.arguments {
            let (index, is_tensor) = match argument {
                Argument::Pointer { index, .. } => (*index, true),
                Argument::TensorMap(map) => (map.index, true),
                Argument::Scalar { index } => (*index, false),
            };
            if matches!(operand(index)?, Operand::Tensor(_)) != is_tensor {
                return Err(misfit(index));
            }
        }
        let variable = |index| match operand(index)? {
            Operand::Scalar(scalar) => self.integer(*scalar),
            Operand::Tensor(_) => Err(misfit(index)),
        };
        entry_sizes(entry).try_for_each(|size| check_size(size, &variable, 0))
    }
}
