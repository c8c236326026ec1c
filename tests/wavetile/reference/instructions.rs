//! The lists from which `wavetile::backend` makes a function for each instruction, and a call of every such function.

use wavetile::builder::{Array, Builder, Value};
use wavetile::{Compiler, DType};
use wavetile_ir::Space;
use wavetile_ir::intrinsic::{Operand, Row};
use wavetile_lower::Backend;
use wavetile_target_tags::{ARCHITECTURES, Vendor};

use super::{MARK, family, kind};
use crate::harness::assert_kept;

/// A back end's rows, each with the whole name of its family.
fn rows(backend: &dyn Backend) -> Vec<(String, Row)> {
    let spaces = backend.namespaces().into_iter();
    let named = |space: &str, row: Row| (format!("{space}.{}", family(&row.name)), row);
    spaces.flat_map(|space| space.rows.into_iter().map(move |row| named(&space.name, row))).collect()
}

/// The N of an instruction that comes in many widths.
fn width(row: &Row) -> Option<u32> {
    row.name.split_once("m64n")?.1.split_once('k')?.0.parse().ok()
}

/// A function's line in the list, which all its rows must agree on.
fn declaration(name: &str, row: &Row) -> String {
    let parameter = |(name, operand): (&str, &Operand)| match operand {
        Operand::Registers(registers) if registers.count == 1 => format!("{name}: number"),
        Operand::Registers(_) => format!("{name}: numbers"),
        Operand::Address(..) => format!("{name}: element"),
        Operand::Immediate(..) | Operand::Fixed(..) => format!("{name}: immediate"),
    };
    let parameters = Vec::from_iter(row.parameters().map(parameter)).join(", ");
    let function = name.split_once('.').unwrap().1.replace("nNk", "nk").replace('.', "_").to_lowercase();
    let count: u32 = row.results.iter().map(|result| result.count).sum();
    match width(row) {
        Some(_) => format!("{function}[n] = \"{name}\" ({parameters}) -> n;"),
        None => format!("{function} = \"{name}\" ({parameters}) -> {count};"),
    }
}

fn list(backend: &dyn Backend) -> String {
    let (rows, mut done) = (rows(backend), Vec::new());
    let mut text = format!("// {MARK}\ninstructions! {{\n");
    for (name, first) in &rows {
        if done.contains(&name) {
            continue;
        }
        done.push(name);
        let forms = Vec::from_iter(rows.iter().filter(|(own, _)| own == name).map(|(_, row)| row));
        assert!(forms.iter().all(|form| declaration(name, form) == declaration(name, first)), "{name}");
        let describe = |form: &&Row| {
            let on =
                if form.architectures.is_empty() { "all".to_owned() } else { form.architectures.join(" ") };
            format!("`{}`: {}, on {on}.", form.signature(), kind(form))
        };
        let mut doc = Vec::from_iter(forms.iter().filter(|form| width(form) == width(first)).map(describe));
        if let Some(widest) = forms.iter().filter_map(|form| width(form)).max() {
            doc.push(format!("`n` is the width in place of 8, up to {widest}, and `d` has `n / 2` numbers."));
        }
        text += &format!("    /// {}\n    {}\n", doc.join(" "), declaration(name, first));
    }
    text + "}\n"
}

#[test]
fn the_lists_of_functions_are_current() {
    assert_kept("src/backend/op/rocm.rs", &list(&wavetile_rocm::Rocm));
    assert_kept("src/backend/op/cuda.rs", &list(&wavetile_cuda::Cuda));
}

/// Makes an argument of each kind for a row's parameters, by their names.
struct Arguments<'b> {
    f: &'b Builder,
    row: &'b Row,
    tensor: Array<'b>,
    tile: Array<'b>,
}

impl<'b> Arguments<'b> {
    fn operand(&self, name: &str) -> &Operand {
        self.row.parameters().find(|(own, _)| *own == name).unwrap().1
    }

    fn numbers(&self, name: &str) -> Vec<Value<'b>> {
        let Operand::Registers(registers) = self.operand(name) else { panic!("`{name}` is no number") };
        vec![self.f.thread().cast(registers.dtype); registers.count as usize]
    }

    fn number(&self, name: &str) -> Value<'b> {
        self.numbers(name)[0]
    }

    fn immediate(&self, name: &str) -> u32 {
        let Operand::Immediate(_, range) = self.operand(name) else { panic!("`{name}` is no immediate") };
        (*range.end()).try_into().unwrap()
    }

    fn element(&self, name: &str) -> Array<'b> {
        if matches!(self.operand(name), Operand::Address(Space::Global, _)) { self.tensor } else { self.tile }
            .at(0)
    }
}

/// Calls a function, and gives its results.
type Caller = for<'b> fn(&Arguments<'b>) -> Vec<Value<'b>>;

/// Reads a list of functions as their names, each with a caller. The module of the functions is `op`.
macro_rules! instructions {
    (@results 0, $call:expr) => {{
        let () = $call;
        Vec::new()
    }};
    (@results 1, $call:expr) => { vec![$call] };
    (@results $count:tt, $call:expr) => { Vec::from_iter($call) };
    ($(
        $(#[$doc:meta])*
        $function:ident $([$width:ident])? = $name:literal ($($parameter:ident: $kind:ident),*) -> $count:tt;
    )*) => {
        &[$(($name, |given| {
            $(let $width = width(given.row).unwrap();)?
            instructions!(@results $count, op::$function(given.f, $($width,)? $(given.$kind(stringify!($parameter))),*))
        })),*]
    };
}

fn call_all(backend: &dyn Backend, vendor: Vendor, callers: &[(&str, Caller)]) {
    const DONE: &str = "there is no need to generate code";
    for (name, row) in &rows(backend) {
        let (_, caller) = callers.iter().find(|(own, _)| own == name).unwrap();
        let architecture =
            ARCHITECTURES.iter().find(|own| own.vendor == vendor && row.is_on(own.name)).unwrap();
        let outcome = Compiler::new().target(architecture.name).unwrap().build("one", |f| {
            let tensor = f.tensor("x", DType::I32, 64);
            f.kernel(1, 128, |_| {
                let tile = f.shared("tile", DType::I32, 64).with_layout("[64@addr]");
                let found =
                    Vec::from_iter(caller(&Arguments { f, row, tensor, tile }).iter().map(|it| it.dtype()));
                let expected =
                    row.results.iter().flat_map(|result| vec![result.dtype; result.count as usize]);
                f.fail(if found.into_iter().eq(expected) { DONE } else { "the results are not the row's" });
            });
        });
        assert_eq!(outcome.unwrap_err().message(), DONE, "{}", row.name);
    }
}

#[test]
fn each_of_amd_s_has_a_function() {
    use wavetile::backend::rocm::op;
    call_all(&wavetile_rocm::Rocm, Vendor::Amd, include!("../../../src/backend/op/rocm.rs"));
}

#[test]
fn each_of_nvidia_s_has_a_function() {
    use wavetile::backend::cuda::op;
    call_all(&wavetile_cuda::Cuda, Vendor::Nvidia, include!("../../../src/backend/op/cuda.rs"));
}
