//! A function that is compiled when it is first launched, once for each set of the sizes that are compiled in.

use std::sync::{Arc, OnceLock};

use wavetile_ir::KnownTensor;

use crate::compiler::{device_target, target};
use crate::{
    Args, Compiler, Constant, Device, Extent, Function, Module, Outputs, Parameter, Result, Source, Stream,
    Tensor,
};

/// What the type of a `#[kernel]` holds. Its clones share what has been compiled.
#[derive(Clone, Debug)]
pub struct Launcher {
    shared: Arc<Shared>,
    stream: Option<Stream>,
}

#[derive(Debug)]
struct Shared {
    compiler: Compiler,
    device: Device,
    source: Source,
    name: String,
    compiled: OnceLock<Box<Compiled>>,
}

/// A list that only grows, so that a launch takes no lock.
#[derive(Debug)]
struct Compiled {
    /// None stands for every key.
    key: Option<Vec<u64>>,
    function: Function,
    next: OnceLock<Box<Compiled>>,
}

impl Launcher {
    /// A function of a source, for a device. The compiler's own targets are not used.
    pub fn new(compiler: &Compiler, device: &Device, source: &Source, name: &str) -> Launcher {
        let (compiler, device, source, name) =
            (compiler.clone(), device.clone(), source.clone(), name.to_owned());
        Launcher {
            shared: Arc::new(Shared { compiler, device, source, name, compiled: OnceLock::new() }),
            stream: None,
        }
    }

    /// The same with one more definition, and nothing compiled yet.
    pub fn define(&self, name: &str, value: impl Into<Constant>) -> Launcher {
        let Shared { compiler, device, source, name: function, .. } = &*self.shared;
        Launcher {
            stream: self.stream.clone(),
            ..Launcher::new(&compiler.clone().define(name, value), device, source, function)
        }
    }

    /// Has a new launcher use the function of its name in a module, whatever the key.
    pub fn precompiled(self, module: &Module) -> Result<Launcher> {
        let function = self.shared.device.load(module)?.function(&self.shared.name)?;
        self.shared
            .compiled
            .get_or_init(|| Box::new(Compiled { key: None, function, next: OnceLock::new() }));
        Ok(self)
    }

    /// The same on another stream.
    pub fn on(&self, stream: &Stream) -> Launcher {
        Launcher { shared: self.shared.clone(), stream: Some(stream.clone()) }
    }

    /// Calls the function. `key` has all that the code depends on of the tensors, which `tensors` gives by name.
    #[inline]
    pub fn launch<'t>(
        &self,
        key: &[u64],
        tensors: impl FnOnce() -> Vec<(&'t str, &'t Tensor)>,
        args: Args<'_>,
    ) -> Result<Outputs> {
        let mut all = std::iter::successors(self.shared.compiled.get(), |compiled| compiled.next.get());
        let function = match all.find(|compiled| compiled.key.as_ref().is_none_or(|own| own.iter().eq(key))) {
            Some(compiled) => &compiled.function,
            None => self.shared.compile(key, &tensors())?,
        };
        match &self.stream {
            Some(stream) => function.call_on(stream, args),
            None => function.call(args),
        }
    }

    /// The code for a function whose parameters are these tensors. With no key to go by, it is the first that has their
    /// types and has compiled in no other extents than theirs.
    pub(crate) fn fitting(&self, tensors: &[(&str, &Tensor)]) -> Result<&Function> {
        let fits = |parameter: &Parameter| {
            let Some((_, tensor)) = tensors.iter().find(|(name, _)| *name == parameter.name()) else {
                return false;
            };
            let differs =
                |(extent, own): (&Extent, &u64)| matches!(extent, Extent::Fixed(fixed) if fixed != own);
            parameter.dtype() == Some(tensor.dtype())
                && !parameter.shape().iter().zip(tensor.shape()).any(differs)
        };
        let suits = |function: &&Function| {
            let parameters = function.signature().parameters();
            parameters.len() == tensors.len() && parameters.iter().all(fits)
        };
        let all = std::iter::successors(self.shared.compiled.get(), |compiled| compiled.next.get());
        if let Some(function) = all.map(|compiled| &compiled.function).find(suits) {
            return Ok(function);
        }
        let words = |(name, tensor): &(&str, &Tensor)| {
            let described = [tensor.dtype() as u64, tensor.shape().len() as u64].into_iter();
            Vec::from_iter(
                name.bytes().map(u64::from).chain([0]).chain(described).chain(tensor.shape().iter().copied()),
            )
        };
        self.shared.compile(&Vec::from_iter(tensors.iter().flat_map(words)), tensors)
    }
}

impl Shared {
    #[cold]
    fn compile(&self, key: &[u64], tensors: &[(&str, &Tensor)]) -> Result<&Function> {
        let known = |&(name, tensor): &(&str, &Tensor)| KnownTensor {
            name: name.to_owned(),
            dtype: tensor.dtype(),
            shape: tensor.shape().to_vec(),
            strides: (!tensor.is_contiguous()).then(|| tensor.strides().to_vec()),
        };
        let mut compiler = self.compiler.clone();
        compiler.targets = vec![target(&device_target(&self.device))?];
        let compilation =
            compiler.compile_for(&self.source, &[&self.name], &Vec::from_iter(tensors.iter().map(known)))?;
        let (function, mut end) =
            (self.device.load(compilation.module())?.function(&self.name)?, &self.compiled);
        // Another thread may have added to the list meanwhile.
        loop {
            let new = || {
                Box::new(Compiled {
                    key: Some(key.to_vec()),
                    function: function.clone(),
                    next: OnceLock::new(),
                })
            };
            let compiled = end.get_or_init(new);
            if compiled.key.as_deref() == Some(key) {
                return Ok(&compiled.function);
            }
            end = &compiled.next;
        }
    }
}
