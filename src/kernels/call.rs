//! A call of one of the library's functions, and the two things that can make one: a device's library, and a builder.

use std::sync::{Arc, RwLock};

use wavetile_runtime::internal::error;

use self::sealed::Setting;
use crate::builder::{Array, Builder};
use crate::launcher::Launcher;
use crate::{Args, Compiler, Constant, DType, Device, ErrorKind, Result, Script, Stream, Tensor};

/// A function that is applied to each element of a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// x itself, which is `None` in a script.
    Identity,
    /// max(x, 0). A result of integers takes no other.
    Relu,
    /// x · sigmoid(x).
    Silu,
    /// GELU, by the error function.
    Gelu,
    /// GELU, approximated with the hyperbolic tangent.
    GeluTanh,
}

/// A convolution's stride, dilation or padding: a `usize`, or `[height, width]`. Padding may also be
/// `[[top, bottom], [left, right]]`.
pub trait PerAxis: sealed::Choice {}

impl PerAxis for usize {}
impl PerAxis for [usize; 2] {}
impl PerAxis for [[usize; 2]; 2] {}

/// What calls the library: a [`&Library`](Library) or a [`&Builder`](Builder).
pub trait Caller: Copy + sealed::Caller {
    /// What is passed for a tensor: a [`&Tensor`](Tensor), or an [`Array`].
    type Input: Copy;
    /// What comes back for one: a [`Tensor`], or an [`Array`].
    type Output;
    /// What a call gives: a [`Result`], or for a builder, which keeps its own errors, `T` itself.
    type Result<T>;

    /// Makes a call that has `count` results, if that is known, and gives what `finish` makes of them.
    #[doc(hidden)]
    #[track_caller]
    fn call<T>(
        request: Request<Self>,
        count: Option<usize>,
        finish: impl FnOnce(Vec<Self::Output>) -> T,
    ) -> Self::Result<T>;
}

mod sealed {
    pub trait Caller {}

    pub trait Choice {
        fn setting(self) -> Setting;
    }

    /// An option's value. Unlike a `Constant`, it allocates nothing, since every launch makes and compares some.
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub enum Setting {
        None,
        Bool(bool),
        Int(usize),
        /// Its bits, so that a NaN equals itself.
        Float(u64),
        Text(&'static str),
        Pair([usize; 2]),
        Pairs([[usize; 2]; 2]),
    }
}

macro_rules! choices {
    ($($type:ty, |$value:ident| $setting:expr;)*) => {$(
        impl sealed::Choice for $type {
            fn setting(self) -> Setting {
                let $value = self;
                $setting
            }
        }
    )*};
}

choices! {
    bool, |truth| Setting::Bool(truth);
    usize, |count| Setting::Int(count);
    f64, |number| Setting::Float(number.to_bits());
    DType, |dtype| Setting::Text(dtype.name());
    [usize; 2], |pair| Setting::Pair(pair);
    [[usize; 2]; 2], |pairs| Setting::Pairs(pairs);
    Activation, |activation| match activation {
        Activation::Identity => Setting::None,
        Activation::Relu => Setting::Text("relu"),
        Activation::Silu => Setting::Text("silu"),
        Activation::Gelu => Setting::Text("gelu"),
        Activation::GeluTanh => Setting::Text("gelu_tanh"),
    };
}

/// Evaluates an expression with a setting's value, whatever its type, or with `$none` in the place of `None`.
macro_rules! with_value {
    ($setting:expr, $none:expr, |$value:ident| $body:expr) => {
        match $setting {
            Setting::None => {
                let $value = $none;
                $body
            }
            Setting::Float(bits) => {
                let $value = f64::from_bits(bits);
                $body
            }
            Setting::Bool($value) => $body,
            Setting::Int($value) => $body,
            Setting::Text($value) => $body,
            Setting::Pair($value) => $body,
            Setting::Pairs($value) => $body,
        }
    };
}

/// A function's name, and the options that are set.
#[derive(Clone, Debug, PartialEq)]
struct Choices {
    function: &'static str,
    options: Vec<(&'static str, Setting)>,
}

/// A call whose arguments are being given.
pub struct Request<C: Caller> {
    caller: C,
    choices: Choices,
    tensors: Vec<(&'static str, C::Input)>,
    outputs: Vec<C::Input>,
}

fn set<T>(named: &mut Vec<(&'static str, T)>, name: &'static str, value: T) {
    named.retain(|(own, _)| *own != name);
    named.push((name, value));
}

impl<C: Caller> Request<C> {
    pub(super) fn new(caller: C, function: &'static str) -> Self {
        Request {
            caller,
            choices: Choices { function, options: Vec::new() },
            tensors: Vec::new(),
            outputs: Vec::new(),
        }
    }

    pub(super) fn tensor(mut self, name: &'static str, tensor: C::Input) -> Self {
        set(&mut self.tensors, name, tensor);
        self
    }

    pub(super) fn option(mut self, name: &'static str, value: impl sealed::Choice) -> Self {
        set(&mut self.choices.options, name, value.setting());
        self
    }

    pub(super) fn output(mut self, tensor: C::Input) -> Self {
        self.outputs.push(tensor);
        self
    }

    #[track_caller]
    pub(super) fn call<const N: usize, T>(self, finish: fn([C::Output; N]) -> T) -> C::Result<T> {
        C::call(self, Some(N), |all| finish(all.try_into().ok().expect("the caller has counted them")))
    }

    #[track_caller]
    pub(super) fn call_for_all(self) -> C::Result<Vec<C::Output>> {
        C::call(self, None, |all| all)
    }
}

/// The library on a device.
///
/// A function is compiled when it is first called with some options, types and compiled-in sizes, and is then kept. Clones
/// share what is kept, and any thread may call.
#[derive(Clone, Debug)]
pub struct Library {
    shared: Arc<Shared>,
    stream: Option<Stream>,
}

#[derive(Debug)]
struct Shared {
    compiler: Compiler,
    device: Device,
    launchers: RwLock<Vec<(Choices, Launcher)>>,
}

impl Library {
    /// One with nothing compiled yet.
    pub fn new(device: &Device) -> Library {
        Library::with_compiler(device, &Compiler::new())
    }

    /// The same, with a compiler's [variants](Compiler::variant). Its targets are not used.
    pub fn with_compiler(device: &Device, compiler: &Compiler) -> Library {
        let shared =
            Shared { compiler: compiler.clone(), device: device.clone(), launchers: RwLock::default() };
        Library { shared: Arc::new(shared), stream: None }
    }

    /// A clone that launches on another stream.
    pub fn on(&self, stream: &Stream) -> Library {
        Library { shared: self.shared.clone(), stream: Some(stream.clone()) }
    }

    fn launcher(&self, choices: Choices) -> Launcher {
        const UNPOISONED: &str = "nothing panics under the lock";
        let Shared { compiler, device, launchers } = &*self.shared;
        if let Some((_, kept)) = launchers.read().expect(UNPOISONED).iter().find(|(own, _)| *own == choices) {
            return kept.clone();
        }
        let compiler = choices.options.iter().fold(compiler.clone(), |compiler, &(name, setting)| {
            with_value!(setting, Constant::parse("None"), |value| compiler.define(name, value))
        });
        let launcher = Launcher::new(&compiler, device, &Script::library(), choices.function);
        launchers.write().expect(UNPOISONED).push((choices, launcher.clone()));
        launcher
    }
}

impl sealed::Caller for &Library {}

impl<'a> Caller for &'a Library {
    type Input = &'a Tensor;
    type Output = Tensor;
    type Result<T> = Result<T>;

    fn call<T>(
        request: Request<Self>,
        count: Option<usize>,
        finish: impl FnOnce(Vec<Tensor>) -> T,
    ) -> Result<T> {
        let Request { caller: library, choices, tensors, outputs } = request;
        let launcher = library.launcher(choices);
        let function = launcher.fitting(&tensors)?;
        // Arguments in order take the runtime's shortest path.
        let given = |name: &str| tensors.iter().find(|(own, _)| *own == name).map(|&(_, tensor)| tensor);
        let in_order =
            function.signature().parameters().iter().filter_map(|parameter| given(parameter.name()));
        let args = outputs.into_iter().fold(in_order.fold(Args::new(), Args::arg), Args::output);
        let results = match &library.stream {
            Some(stream) => function.call_on(stream, args),
            None => function.call(args),
        }?;
        if count.is_some_and(|count| count != results.len()) {
            return Err(error(ErrorKind::Argument, format!("this call has {} results", results.len())));
        }
        Ok(finish(results.into_vec()))
    }
}

impl sealed::Caller for &Builder {}

impl<'b> Caller for &'b Builder {
    type Input = Array<'b>;
    type Output = Array<'b>;
    type Result<T> = T;

    fn call<T>(request: Request<Self>, count: Option<usize>, finish: impl FnOnce(Vec<Array<'b>>) -> T) -> T {
        let mut call = request.caller.function(&Script::library(), request.choices.function);
        for (name, tensor) in request.tensors {
            call = call.named(name, tensor);
        }
        for (name, setting) in request.choices.options {
            call = with_value!(setting, None::<bool>, |value| call.named(name, value));
        }
        let returned = call.call();
        let mut results = returned.arrays();
        // After an error there are none, so each gets a stand-in.
        while results.len() < count.unwrap_or(0) {
            results.push(returned.get(results.len()).array());
        }
        finish(results)
    }
}
