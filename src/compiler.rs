//! Joins the stages: a script or a built function, to tile IR, to a module.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use wavetile_ir::intrinsic::Namespace;
use wavetile_ir::{Diagnostic, KnownTensor, Sources, Unit, verify};
use wavetile_lower::Backend;
use wavetile_runtime::internal::{self, error};
use wavetile_target_tags::{Target, TargetError, Vendor};

use crate::builder::{Builder, Outcome, Setting, Variant, result_of};
use crate::compilation::{Compilation, lower};
use crate::{AsSource, Checkpoint, Constant, Error, ErrorKind, Intrinsic, Module, Result, Source, Tag};

/// Room for the deepest nesting that the limits allow, in any build. Only the pages that are used take memory.
pub(crate) const STACK_BYTES: usize = 256 << 20;

/// What to compile for, and with which compile-time values. One compiler can make many modules.
///
/// ```
/// use wavetile::{Compiler, Script};
///
/// let script = Script::load("examples/linear.py")?;
/// let compiler = Compiler::new().target("amd/mi300x")?.target("nvidia/h100")?;
/// let module = compiler.define("N", 1536).define("K", 384).compile(&script, "linear")?;
/// assert_eq!(module.targets().collect::<Vec<_>>(), ["gfx942", "sm_90a"]);
/// # Ok::<(), wavetile::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Compiler {
    pub(crate) targets: Vec<Target>,
    pub(crate) defines: BTreeMap<String, Constant>,
    pub(crate) checkpoint: Option<Checkpoint>,
    tags: Vec<Target>,
    intrinsics: Vec<(Vendor, Namespace)>,
    variants: Vec<Variant>,
}

impl Compiler {
    /// A compiler with no target yet.
    pub fn new() -> Compiler {
        Compiler::default()
    }

    /// Adds a target: a [`Gpu`](crate::backend::Gpu), a tag such as `amd/mi300x`, or an architecture such as
    /// `gfx942:xnack-` or `sm_90a`. A module gets code for each.
    pub fn target(mut self, name: impl AsRef<str>) -> Result<Compiler> {
        let name = name.as_ref();
        let added = self.tags.iter().rfind(|target| target.tag.is_some_and(|tag| tag.name == name));
        let target = added.cloned().map_or_else(|| target(name), Ok)?;
        backend(target.architecture.vendor)?;
        self.targets.push(target);
        Ok(self)
    }

    /// Adds a name that later calls of [`target`](Self::target) take.
    pub fn tag(mut self, tag: Tag) -> Result<Compiler> {
        self.tags.push(tag.target()?);
        Ok(self)
    }

    /// Adds an instruction, in place of any earlier one of its name.
    pub fn intrinsic(mut self, intrinsic: Intrinsic) -> Result<Compiler> {
        self.intrinsics.extend(intrinsic.namespaces()?);
        Ok(self)
    }

    /// Adds a variant of a tile primitive, ahead of all earlier ones.
    pub fn variant(mut self, variant: Variant) -> Compiler {
        self.variants.push(variant);
        self
    }

    /// Sets a compile-time argument or a `T.const` size, in place of any earlier value.
    pub fn define(mut self, name: &str, value: impl Into<Constant>) -> Compiler {
        self.defines.insert(name.to_owned(), value.into());
        self
    }

    /// Gives the names, shapes and types of the weights, and their configuration, for a `T.Params` argument. No
    /// weight's values are read or compiled in.
    ///
    /// ```
    /// use wavetile::{Checkpoint, Compiler, HostTensor, Params, Script, args};
    ///
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("model.safetensors");
    /// # let w = HostTensor::from_slice(&[3], &[2f32, -1.0, 10.0])?;
    /// # let view = safetensors::tensor::TensorView::new(safetensors::Dtype::F32, vec![3], w.bytes());
    /// # safetensors::serialize_to_file([("w", view.unwrap())], None, &path).unwrap();
    /// // It scales the columns of `x` by the checkpoint's `w`, which is (2, -1, 10).
    /// let script = Script::load("bindings/c/examples/layer.py")?;
    /// let checkpoint = Checkpoint::open(path)?;
    /// let compiler = Compiler::new().target("amd/mi300x")?.params(&checkpoint);
    ///
    /// let device = wavetile::emulator("amd/mi300x")?;
    /// let layer = device.load(&compiler.compile(&script, "layer")?)?.function("layer")?;
    /// let weights = Params::new(&device, &checkpoint)?;
    /// let x = device.upload(&HostTensor::from_slice(&[1, 3], &[1f32, 2.0, 3.0])?)?;
    /// let y = layer.call(args![&x, &weights, shift = 0.5])?.single()?;
    /// assert_eq!(y.download()?.to_vec::<f32>()?, [2.5, -1.5, 30.5]);
    /// # Ok::<(), wavetile::Error>(())
    /// ```
    pub fn params(self, checkpoint: &Checkpoint) -> Compiler {
        Compiler { checkpoint: Some(checkpoint.clone()), ..self }
    }

    /// Compiles one function.
    pub fn compile(&self, source: &impl AsSource, function: &str) -> Result<Module> {
        self.compile_all(source, &[function]).map(Compilation::into_module)
    }

    /// Compiles these functions into one module, and keeps what the compiler has to say of them. To name none means all
    /// those in Rust, or else a script's only program, or else its only kernel.
    pub fn compile_all(&self, source: &impl AsSource, functions: &[&str]) -> Result<Compilation> {
        self.compile_for(source.as_source(), functions, &[])
    }

    /// The same, with the sizes that these tensors settle.
    pub(crate) fn compile_for(
        &self,
        source: &Source,
        functions: &[&str],
        tensors: &[KnownTensor],
    ) -> Result<Compilation> {
        on_large_stack(|| {
            let unit = |target: &Target| {
                Ok((target.clone(), self.translate(source, functions, target, tensors.to_vec())?))
            };
            lower(self.targets.iter().map(unit).collect::<Result<Vec<_>>>()?)
        })
    }

    /// Compiles the function that `body` writes with the [builder](crate::builder), once for each target. Unlike that of a
    /// [`Source`], this closure may borrow.
    pub fn build<R: Outcome>(&self, name: &str, body: impl Fn(&Builder) -> R) -> Result<Compilation> {
        let unit = |target: &Target| {
            let setting = self.setting(target, Vec::new())?;
            Ok((target.clone(), Builder::write(Unit::default(), name, setting, &|f| result_of(body(f)))?.0))
        };
        let units = self.targets.iter().map(unit).collect::<Result<Vec<_>>>()?;
        on_large_stack(|| {
            let units = units.into_iter().map(|(target, unit)| Ok((target, verified(unit)?)));
            lower(units.collect::<Result<Vec<_>>>()?)
        })
    }

    pub(crate) fn setting(&self, target: &Target, tensors: Vec<KnownTensor>) -> Result<Setting> {
        Ok(Setting {
            target: target.clone(),
            checkpoint: self.checkpoint.as_ref().map(internal::headers).transpose()?.map(Rc::new),
            namespaces: match &self.intrinsics[..] {
                [] => NAMESPACES.clone(),
                added => NAMESPACES.iter().chain(added).cloned().collect(),
            },
            variants: self.variants.clone(),
            definitions: self.defines.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect(),
            tensors,
        })
    }

    /// The tile IR of some functions, with the sizes that these tensors settle.
    pub(crate) fn translate(
        &self,
        source: &Source,
        functions: &[&str],
        target: &Target,
        tensors: Vec<KnownTensor>,
    ) -> Result<Unit> {
        verified(source.translate(functions, &self.setting(target, tensors)?)?)
    }
}

pub(crate) fn backend(vendor: Vendor) -> Result<&'static dyn Backend> {
    match vendor {
        Vendor::Amd => Ok(&wavetile_rocm::Rocm),
        #[cfg(feature = "cuda")]
        Vendor::Nvidia => Ok(&wavetile_cuda::Cuda),
        #[cfg(not(feature = "cuda"))]
        Vendor::Nvidia => Err(error(ErrorKind::Target, "NVIDIA's GPUs need wavetile's `cuda` feature")),
    }
}

/// Every vendor's instructions.
pub(crate) static NAMESPACES: LazyLock<Arc<[(Vendor, Namespace)]>> = LazyLock::new(|| {
    let of = |vendor| backend(vendor).into_iter().flat_map(Backend::namespaces).map(move |own| (vendor, own));
    [Vendor::Amd, Vendor::Nvidia].into_iter().flat_map(of).collect()
});

pub(crate) fn target(name: &str) -> Result<Target> {
    name.parse().map_err(|cause: TargetError| error(ErrorKind::Target, cause.to_string()))
}

/// What to compile for, to run on a device: its id, and its compute units where they decide how many dies it has.
pub fn device_target(device: &wavetile_runtime::Device) -> String {
    let (id, units) = (device.target(), device.compute_units());
    let differs =
        |target: Target| target.architecture.units_per_die.is_some() && target.compute_units() != units;
    if target(id).is_ok_and(differs) { format!("{id}:cu={units}") } else { id.to_owned() }
}

/// A diagnostic as an error, whose reader adds its own `error: `.
pub(crate) fn refused(fault: &Diagnostic, sources: &Sources) -> Error {
    internal::diagnosed(ErrorKind::Compile, fault, sources)
}

pub(crate) fn verified(unit: Unit) -> Result<Unit> {
    verify::unit(&unit).map_err(|fault| refused(&fault, &unit.sources))?;
    Ok(unit)
}

/// Does work that recurses over a user's code, whatever the size of the caller's own stack.
pub(crate) fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .name("wavetile".into())
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, work);
        let thread = thread
            .map_err(|cause| error(ErrorKind::OutOfMemory, format!("cannot start a thread: {cause}")))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
