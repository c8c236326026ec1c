//! Code that a device has loaded, and calls of its functions.
//!
//! Loading a module [prepares](prepare) each function. Every call then takes one path: it is [checked](check), its
//! steps are [executed](execute), and each [launch] is packed. The launches go to the driver at once, or into a
//! [recording], which becomes a [graph](graphs) or is kept for calls that differ only in their addresses.

mod args;
mod check;
mod execute;
mod graphs;
mod launch;
mod named;
mod prepare;
mod recording;

use std::collections::HashMap;
use std::ffi::CString;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

pub use args::{Arg, Args};
use smallvec::SmallVec;
use wavetile_ir::host::Plan;
use wavetile_ir::launch::Entry;

use self::check::Checked;
use self::graphs::GraphCache;
pub use self::named::NamedArgs;
use self::prepare::Prepared;
pub use self::recording::RecordedCall;
use crate::driver::Handle;
use crate::error::ensure;
use crate::stream::{Queue, SharedUses, Uses};
use crate::{Device, Error, Module, Result, Signature, Stream, Tensor};

/// A [`Module`] on a [`Device`]. Clones share it.
///
/// Dropping the last of it and its functions waits for their work.
#[derive(Clone)]
pub struct LoadedModule(Arc<Loaded>);

struct Loaded {
    device: Device,
    /// HIP reads the code object for as long as it is loaded.
    module: Module,
    raw: Option<Handle>,
    /// One for each of the module's plans.
    functions: Vec<Prepared>,
    uses: SharedUses,
}

/// One function of a [`LoadedModule`], which it keeps loaded.
#[derive(Clone)]
pub struct Function {
    loaded: Arc<Loaded>,
    index: usize,
    graphs: Option<Arc<GraphCache>>,
}

/// The tensors that a call returns, in order. It derefs to a slice of them.
#[derive(Clone, Debug)]
pub struct Outputs(SmallVec<[Tensor; 1]>);

impl LoadedModule {
    pub(crate) fn new(device: &Device, module: &Module) -> Result<LoadedModule> {
        let mut loaded = Loaded {
            device: device.clone(),
            module: module.clone(),
            raw: None,
            functions: Vec::new(),
            uses: SharedUses::new(Uses::default()),
        };
        let code = &module.codes()[module.code_for(device.target())?];
        for (_, messages) in module.plans().iter().filter_map(Plan::failures) {
            device.context().assertions.expect(messages);
        }
        // Kernels that share a symbol share its limit of shared memory.
        let mut shared_bytes = HashMap::new();
        for entry in code.kernels.iter().flatten() {
            let most = shared_bytes.entry(&entry.symbol).or_insert(0);
            *most = entry.dynamic_shared_bytes.max(*most);
        }
        let load = |driver: &dyn crate::driver::Driver| {
            if code.kernels.is_empty() {
                return Ok(Vec::new());
            }
            let raw = *loaded.raw.insert(driver.load_module(&code.bytes)?);
            let variant = |entry: &Entry| {
                let symbol = CString::new(entry.symbol.as_str()).expect("symbols are validated");
                let function = driver.function(raw, &symbol, shared_bytes[&entry.symbol]);
                Ok((
                    entry.clone(),
                    function.map_err(|error| error.during(format_args!("kernel `{}`", entry.symbol)))?,
                ))
            };
            code.kernels.iter().map(|variants| variants.iter().map(variant).collect()).collect()
        };
        let kernels = device.context().run(load).map_err(|error| {
            error.during(format_args!("cannot load code for {} on {device}", code.target))
        })?;
        let prepare = |plan| Prepared::new(plan, &kernels, &device.context().info);
        loaded.functions = module.plans().iter().map(prepare).collect();
        Ok(LoadedModule(Arc::new(loaded)))
    }

    /// The function of this name.
    pub fn function(&self, name: &str) -> Result<Function> {
        Ok(Function { loaded: self.0.clone(), index: self.0.module.position(name)?, graphs: None })
    }
}

#[cold]
fn in_call(plan: &Plan, error: Error) -> Error {
    error.during(format_args!("in the call of `{}`", plan.name))
}

/// The rest of the failing kernel is waited for, so that it is not reported a second time.
#[cold]
fn report_earlier_failure(queue: &Arc<Queue>) -> Result<()> {
    _ = queue.drain();
    queue.context.assertions.check().map_err(|failure| failure.during("in an earlier call"))
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let Some(raw) = self.raw else { return };
        if self.uses.take().retire() {
            self.device.context().dispose(|driver| driver.unload_module(raw));
        } else {
            // A hung kernel may still read the code and write a failure record, so leak both.
            std::mem::forget((self.module.clone(), self.device.context().clone()));
        }
    }
}

impl Function {
    /// What it takes and returns.
    pub fn signature(&self) -> &Signature {
        &self.loaded.module.signatures()[self.index]
    }

    /// Checks the arguments and enqueues the work on [the device's own stream](Device::stream).
    ///
    /// It waits only for weights that are still being read. The results can be passed on at once, and
    /// [`Tensor::download`] waits for them. A kernel's fault shows at some later wait. So does a failed `assert`,
    /// unless this thread's next call finds it first; that call then does nothing else. A kernel with a `print` is
    /// waited for, and what it printed goes to standard output.
    pub fn call(&self, args: Args<'_>) -> Result<Outputs> {
        self.enqueue(self.loaded.device.stream(), &args)
    }

    /// Like [`call`](Self::call), on another stream of the same device.
    pub fn call_on(&self, stream: &Stream, args: Args<'_>) -> Result<Outputs> {
        self.enqueue(stream, &args)
    }

    /// Large values are filled in place and then borrowed, since moving them would take a fifth of a call's time.
    fn enqueue(&self, stream: &Stream, args: &Args) -> Result<Outputs> {
        let (context, queue) = (self.loaded.device.context(), stream.queue());
        context.check()?;
        let is_own = Arc::ptr_eq(context, &queue.context);
        ensure!(is_own, Argument, "`{}` is called on another device's stream", self.signature().name());
        if context.assertions.has_failed() {
            report_earlier_failure(queue)?;
        }
        let mut checked = Checked::new(self);
        checked.take(args)?;
        let mut results = Outputs(SmallVec::new());
        execute::run(&checked, args, queue, &mut results)?;
        Ok(results)
    }

    /// The same function, whose calls hand the driver all their launches as one graph. That saves most of the
    /// host's time in a program of many short kernels.
    ///
    /// Calls are checked as ever, and may have any sizes, scalars and tensors: one that matches a recent call
    /// replays its graph. Any other updates a graph on CUDA, and on HIP gets one if it comes again. Kernels are
    /// launched one by one where the driver has no graphs, while a weight is not resident, and in a program that
    /// stores tensors or prints.
    #[must_use]
    pub fn with_graphs(&self) -> Function {
        let has_graphs = self.loaded.device.context().run(|driver| Ok(driver.graphs().is_some())) == Ok(true);
        let graphs = (has_graphs && !self.prepared().waits)
            .then(|| Arc::new(GraphCache::new(&self.loaded, self.index)));
        Function { graphs, ..self.clone() }
    }

    #[inline]
    fn plan(&self) -> &Plan {
        &self.loaded.module.plans()[self.index]
    }

    #[inline]
    fn prepared(&self) -> &Prepared {
        &self.loaded.functions[self.index]
    }
}

impl Outputs {
    /// The one tensor of a function that returns exactly one.
    pub fn single(mut self) -> Result<Tensor> {
        ensure!(self.len() == 1, Argument, "the function returns {} tensors, not one", self.len());
        Ok(self.0.remove(0))
    }

    /// All the tensors.
    pub fn into_vec(self) -> Vec<Tensor> {
        self.0.into_vec()
    }
}

impl Deref for Outputs {
    type Target = [Tensor];

    fn deref(&self) -> &[Tensor] {
        &self.0
    }
}

impl fmt::Debug for LoadedModule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LoadedModule").field(&self.0.module).field(&self.0.device).finish()
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Function").field(self.signature()).finish()
    }
}
