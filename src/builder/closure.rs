//! Rust closures that a script calls, such as the epilogue of a GEMM.

use std::panic::Location;

use wavetile_ir::builder::{self as inner, Builder as Inner, Datum};

use super::{Argument, Array, Builder, Call, Fault, Value};

mod sealed {
    pub trait Received<'b>: Sized {
        fn receive(f: &'b super::Builder, given: &[super::Datum]) -> Option<Self>;
    }

    pub trait Item<'b>: Sized {
        fn item(f: &'b super::Builder, datum: &super::Datum) -> Option<Self>;
    }
}

/// What a [closure](Call::closure) takes: a tuple of [`Value`]s and [`Array`]s, or a `Vec` of however many there are.
pub trait Received<'b>: sealed::Received<'b> {}

impl<'b, T: sealed::Item<'b>> Received<'b> for Vec<T> {}

impl<'b, T: sealed::Item<'b>> sealed::Received<'b> for Vec<T> {
    fn receive(f: &'b Builder, given: &[Datum]) -> Option<Vec<T>> {
        given.iter().map(|datum| T::item(f, datum)).collect()
    }
}

macro_rules! received {
    ($($type:ident $field:tt)*) => {
        impl<'b, $($type: sealed::Item<'b>),*> Received<'b> for ($($type,)*) {}

        impl<'b, $($type: sealed::Item<'b>),*> sealed::Received<'b> for ($($type,)*) {
            #[allow(unused_variables)]
            fn receive(f: &'b Builder, given: &[Datum]) -> Option<Self> {
                let fields: &[usize] = &[$($field),*];
                (given.len() == fields.len()).then_some(())?;
                Some(($($type::item(f, &given[$field])?,)*))
            }
        }
    };
}

super::list::for_tuples!(received);

impl<'b> sealed::Item<'b> for Value<'b> {
    fn item(f: &'b Builder, datum: &Datum) -> Option<Value<'b>> {
        if let Datum::Operand(inner::Operand::Number(number)) = datum { Some(f.wrap(*number)) } else { None }
    }
}

impl<'b> sealed::Item<'b> for Array<'b> {
    fn item(f: &'b Builder, datum: &Datum) -> Option<Array<'b>> {
        match datum {
            Datum::Operand(inner::Operand::Number(_)) => None,
            Datum::Operand(operand) => Some(f.handle(Some(operand.clone()))),
            _ => None,
        }
    }
}

pub(super) type Callback<'c> = dyn Fn(&mut Inner, &[Datum]) -> inner::Result<Datum> + 'c;

impl Builder {
    /// Runs a closure for a script, which has the IR's builder and lends it back.
    fn call_back(
        &self,
        lent: &mut Inner,
        name: &str,
        place: &'static Location<'static>,
        body: impl FnOnce() -> Option<Datum>,
    ) -> inner::Result<Datum> {
        let site = lent.span();
        std::mem::swap(lent, &mut self.state.borrow_mut().inner);
        let had_jumped = std::mem::take(&mut self.state.borrow_mut().has_jumped);
        // The script's loops and conditions do not carry this function's variables.
        let result = self.sealed("this closure, which a script calls", body);
        let state = &mut *self.state.borrow_mut();
        state.go_to(place);
        std::mem::swap(lent, &mut state.inner);
        let has_jumped = std::mem::replace(&mut state.has_jumped, had_jumped);
        let fault = match (state.fault.take(), result) {
            (None, Some(Datum::Tuple(items))) if items.is_empty() && !has_jumped => return Ok(Datum::None),
            (None, Some(result)) if !has_jumped => return Ok(result),
            (None, Some(_)) => lent.error("a closure cannot leave the loop of the script that calls it"),
            (None, None) => lent.error(format!("`{name}` does not take the arguments that it is given")),
            (Some(Fault::Refused(fault)), _) => fault,
            // The caller gets this error, in place of the script's.
            (returned @ Some(Fault::Returned(_)), _) => {
                state.fault = returned;
                lent.error(format!("`{name}` has failed"))
            }
        };
        Err(fault.label(site, format!("in this call of `{name}`")))
    }
}

impl<'b, 'c> Call<'b, 'c> {
    /// Adds an argument by name that a script calls as a function, such as an epilogue. `body` runs each time that the
    /// script reaches such a call, and what it writes is built there. It cannot change a [variable](super::Variable)
    /// from outside. To return nothing is to return `None`.
    ///
    /// ```
    /// use wavetile::builder::Value;
    /// use wavetile::{Compiler, DType, Script};
    ///
    /// Compiler::new().target("amd/mi300x")?.build("rectified", |f| {
    ///     let (a, b) = (f.tensor("a", DType::F16, [100, 64]), f.tensor("b", DType::F16, [64, 72]));
    ///     let c = f.output("c", DType::F16, [100, 72]);
    ///     let rectify = |(sum, i, j): (Value, Value, Value)| c.store([i, j], sum.max(0.0));
    ///     f.function(&Script::library(), "gemm").arg(a).arg(b).closure("epilogue", rectify).call();
    /// })?;
    /// # Ok::<(), wavetile::Error>(())
    /// ```
    #[track_caller]
    pub fn closure<P: Received<'b>, R: Argument>(mut self, name: &str, body: impl Fn(P) -> R + 'c) -> Self
    where
        'b: 'c,
    {
        let (f, place, title) = (self.builder, Location::caller(), name.to_owned());
        let callback: Box<Callback<'c>> = Box::new(move |lent, given| {
            f.call_back(lent, &title, place, || P::receive(f, given).map(|given| body(given).datum(f)))
        });
        self.arguments.push((Some(name.to_owned()), Datum::Closure(self.closures.len())));
        self.closures.push(callback);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Compiler, DType, HostTensor, Script, args};

    const SCRIPT: &str = "
import wavetile.language as T

def each(n, body):
    with T.Kernel(1, threads=64):
        for i in T.serial(n):
            assert body(i) is None

def by_name(body):
    body(index=0)

def staged(y, load, then):
    with T.Kernel(1, threads=64):
        tile = T.alloc_shared((4,), T.float32)
        load(1, tile)
        for i in T.Parallel(4):
            y[i] = then(tile[i])
";

    /// The result of a function that takes `inputs`.
    fn run(inputs: &[HostTensor], body: impl Fn(&Builder) + Send + Sync + 'static) -> Vec<f32> {
        let compilation = Compiler::new().target("gfx942").unwrap().build("f", body).unwrap();
        let device = crate::emulator("gfx942").unwrap();
        let [a, b] = [0, 1].map(|at| device.upload(&inputs[at]).unwrap());
        let function = device.load(compilation.module()).unwrap().function("f").unwrap();
        function.call(args![&a, &b]).unwrap().single().unwrap().download().unwrap().to_vec().unwrap()
    }

    fn refusal(body: impl Fn(&Builder, &Script) + Send + Sync + 'static) -> String {
        let compiler = Compiler::new().target("gfx942").unwrap();
        compiler.build("f", move |f| body(f, &Script::new("s.py", SCRIPT))).unwrap_err().to_string()
    }

    #[test]
    fn a_closure_is_the_epilogue_of_the_librarys_gemm() {
        let ones = |shape: [u64; 2]| HostTensor::from_slice(&shape, &vec![1f32; 32 * 3]).unwrap();
        let found = run(&[ones([3, 32]), ones([32, 3])], |f| {
            let (a, b) = (f.tensor("a", DType::F32, [3, 32]), f.tensor("b", DType::F32, [32, 3]));
            let c = f.output("c", DType::F32, [3, 3]);
            let transposed = |(sum, i, j): (Value, Value, Value)| c.store([j, i], sum + 10 * i + j);
            f.function(&Script::library(), "gemm").arg(a).arg(b).closure("epilogue", transposed).call();
        });
        assert_eq!(found, [32.0, 42.0, 52.0, 33.0, 43.0, 53.0, 34.0, 44.0, 54.0]);
    }

    #[test]
    fn a_closure_takes_tiles_returns_numbers_and_calls_scripts() {
        let ramp = HostTensor::from_slice(&[8], &[0f32, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]).unwrap();
        let found = run(&[ramp.clone(), ramp], |f| {
            let (a, b) = (f.tensor("a", DType::F32, [8]), f.tensor("b", DType::F32, [8]));
            let twice = Script::new("twice.py", "def twice(x, step):\n    return step(step(x))\n");
            f.function(&Script::new("s.py", SCRIPT), "staged")
                .arg(f.output("y", DType::F32, [4]))
                .closure("load", |(k, tile): (Value, Array)| a.tile(k, 4).copy_to(tile))
                .closure("then", |x: Vec<Value>| {
                    f.function(&twice, "twice")
                        .arg(x[0])
                        .closure("step", |(x,): (Value,)| x * b[3])
                        .call()
                        .value()
                })
                .call();
        });
        assert_eq!(found, [36.0, 45.0, 54.0, 63.0]);
    }

    #[test]
    fn a_misused_closure_is_refused() {
        let message = refusal(|f, s| _ = f.function(s, "each").arg(4).closure("body", |()| ()).call());
        assert!(
            message.contains("`body` does not take the arguments") && message.contains("s.py"),
            "{message}"
        );

        let message = refusal(|f, s| _ = f.function(s, "by_name").closure("body", |()| ()).call());
        assert!(message.contains("`index` has a name"), "{message}");

        let message = refusal(|f, s| {
            let sum = f.variable(0);
            f.function(s, "each").arg(4).closure("body", |(i,): (Value,)| sum.set(sum.get() + i)).call();
        });
        assert!(message.contains("from outside this closure"), "{message}");

        let message = refusal(|f, s| {
            _ = f.function(s, "each").arg(4).closure("body", |_: (Value,)| f.break_loop()).call()
        });
        assert!(message.contains("cannot leave the loop"), "{message}");

        let message = refusal(|f, s| {
            let fail = |_: (Value,)| _ = f.serial(2, |_| Err(crate::Error::other("the user's own")));
            f.function(s, "each").arg(4).closure("body", fail).call();
        });
        assert_eq!(message, "the user's own");
    }
}
