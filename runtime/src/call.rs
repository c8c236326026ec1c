//! Code that a device has loaded, and calls of its functions.

mod args;
mod check;
mod execute;
mod launch;
mod replay;
mod shortcut;

use std::collections::HashMap;
use std::ffi::CString;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

pub use args::{Arg, Args};
use smallvec::SmallVec;
use wavetile_ir::host::{Plan, Step};
use wavetile_ir::launch::Entry;

use self::replay::Replays;
use self::shortcut::Shortcut;
pub use self::shortcut::repeat::Repeat;
use crate::driver::{Arguments, Dispatch, Handle};
use crate::error::ensure;
use crate::memory::Block;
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
    /// Which of the module's codes.
    code: usize,
    raw: Option<Handle>,
    /// The driver's function for each variant of each kernel.
    kernels: Vec<Vec<Handle>>,
    /// For each function and each of its tensors, the step after which its memory is not needed.
    last_steps: Vec<Vec<usize>>,
    /// For each function that can have one.
    shortcuts: Vec<Option<Shortcut>>,
    uses: SharedUses,
}

/// Which code a launch runs, and on how many workgroups.
#[derive(Clone, Copy, PartialEq)]
struct Choice {
    kernel: usize,
    variant: usize,
    grid: [u32; 3],
}

/// One function of a [`LoadedModule`], which it keeps loaded.
#[derive(Clone)]
pub struct Function {
    loaded: Arc<Loaded>,
    index: usize,
    replays: Option<Arc<Replays>>,
}

/// The tensors that a call returns, in order. It derefs to a slice of them.
#[derive(Clone, Debug)]
pub struct Outputs(SmallVec<[Tensor; 1]>);

impl LoadedModule {
    pub(crate) fn new(device: &Device, module: &Module) -> Result<LoadedModule> {
        let mut loaded = Loaded {
            device: device.clone(),
            module: module.clone(),
            code: module.code_for(device.target())?,
            raw: None,
            kernels: Vec::new(),
            last_steps: module.plans().iter().map(last_steps).collect(),
            shortcuts: Vec::new(),
            uses: SharedUses::new(Uses::default()),
        };
        let code = &module.codes()[loaded.code];
        let shortcut = |plan| Shortcut::of(plan, code).filter(|_| !check::may_lose_atomics(plan, device));
        loaded.shortcuts = module.plans().iter().map(shortcut).collect();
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
                return Ok(());
            }
            let raw = *loaded.raw.insert(driver.load_module(&code.bytes)?);
            let function = |entry: &Entry| {
                let symbol = CString::new(entry.symbol.as_str()).expect("symbols are validated");
                let function = driver.function(raw, &symbol, shared_bytes[&entry.symbol]);
                function.map_err(|error| error.during(format_args!("kernel `{}`", entry.symbol)))
            };
            let kernels = code.kernels.iter().map(|variants| variants.iter().map(function).collect());
            loaded.kernels = kernels.collect::<Result<_>>()?;
            Ok(())
        };
        let outcome = device.context().run(load);
        outcome.map_err(|error| {
            error.during(format_args!("cannot load code for {} on {device}", code.target))
        })?;
        Ok(LoadedModule(Arc::new(loaded)))
    }

    /// The function of this name.
    pub fn function(&self, name: &str) -> Result<Function> {
        Ok(Function { loaded: self.0.clone(), index: self.0.module.position(name)?, replays: None })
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

fn last_steps(plan: &Plan) -> Vec<usize> {
    let mut last = vec![0; plan.tensors.len()];
    for (position, step) in plan.steps.iter().enumerate() {
        match step {
            Step::Allocate(index) => last[*index as usize] = position,
            Step::Launch(launch) => plan.owners(launch).for_each(|owner| last[owner as usize] = position),
            Step::Report { tensor, .. } => last[*tensor as usize] = position,
            Step::Store { tensor, .. } => last[plan.owner(*tensor) as usize] = position,
            Step::Prefetch(_) | Step::Release(_) => {}
        }
    }
    plan.results.iter().for_each(|result| last[plan.owner(*result) as usize] = usize::MAX);
    last
}

impl Loaded {
    fn variants(&self, kernel: usize) -> &[Entry] {
        &self.module.codes()[self.code].kernels[kernel]
    }

    /// Enqueues a kernel that uses this memory, and writes it where that is said.
    #[inline]
    fn launch(
        &self,
        choice: Choice,
        arguments: Arguments,
        touched: &[(&Block, bool)],
        queue: &Arc<Queue>,
    ) -> Result<()> {
        let dispatch = self.dispatch(choice, arguments);
        let ticket =
            queue.submit(touched, |driver| driver.launch(&dispatch, queue.raw)).map_err(|error| {
                error.during(format_args!("kernel `{}`", self.variants(choice.kernel)[choice.variant].symbol))
            })?;
        self.uses.note(queue, ticket, false);
        Ok(())
    }

    #[inline]
    fn dispatch<'a>(&'a self, choice: Choice, arguments: Arguments<'a>) -> Dispatch<'a> {
        let entry = &self.variants(choice.kernel)[choice.variant];
        Dispatch {
            function: self.kernels[choice.kernel][choice.variant],
            grid: choice.grid,
            threads: entry.threads,
            dynamic_shared_bytes: entry.dynamic_shared_bytes,
            arguments,
            starts_early: entry.starts_early,
        }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let Some(raw) = self.raw else { return };
        if self.uses.take().retire() {
            self.device.context().dispose(|driver| driver.unload_module(raw));
        } else {
            // The work that hangs may yet read the code, and write a failure record.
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

    /// The larger values are borrowed where they were made: moving them would be a fifth of a call's time.
    fn enqueue(&self, stream: &Stream, args: &Args) -> Result<Outputs> {
        let (context, queue) = (self.loaded.device.context(), stream.queue());
        context.check()?;
        let is_own = Arc::ptr_eq(context, &queue.context);
        ensure!(is_own, Argument, "`{}` is called on another device's stream", self.signature().name());
        if context.assertions.has_failed() {
            report_earlier_failure(queue)?;
        }
        let shortcut = self.loaded.shortcuts[self.index].as_ref();
        let mut results = Outputs(SmallVec::new());
        match shortcut.and_then(|shortcut| shortcut.call(self, args, queue, &mut results)) {
            Some(Ok(())) => return Ok(results),
            Some(Err(error)) => return Err(in_call(self.plan(), error)),
            None => drop(results),
        }
        let mut sorted = check::Sorted::new(self);
        sorted.take(args)?;
        let bound = sorted.bind();
        let bound = bound.as_ref().map_err(Clone::clone)?;
        sorted.check_writes()?;
        check::atomics(self.plan(), &self.loaded.device, &sorted.tensors)?;
        execute::run(self, &sorted, bound, queue)
    }

    /// The same function, whose calls hand the driver all their launches as one graph. That saves most of the
    /// host's time in a program of many short kernels.
    ///
    /// Calls are checked as ever, and may have any sizes, scalars and tensors: one that matches a recent call
    /// replays its graph. Any other updates one on CUDA, and on HIP gets one if it comes again. Kernels are launched one by one where the driver has no
    /// graphs, while a weight is not resident, and in a program that stores tensors or prints.
    #[must_use]
    pub fn with_graphs(&self) -> Function {
        let waits =
            self.plan().steps.iter().any(|step| matches!(step, Step::Report { .. } | Step::Store { .. }));
        Function { replays: (!waits).then(|| Arc::new(Replays::new(&self.loaded))), ..self.clone() }
    }

    fn plan(&self) -> &Plan {
        &self.loaded.module.plans()[self.index]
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
