//! Kernels that call the rows of a vendor's namespaces.

use wavetile_ir::Space;
use wavetile_ir::intrinsic::{Operand, Row};
use wavetile_lower::Backend;

use crate::harness::Function;

/// A statement that calls a row, and stores its first result.
fn call(namespace: &str, row: &Row) -> String {
    let argument = |(name, operand): (&str, &Operand)| match operand {
        Operand::Registers(numbers) => {
            format!("[T.cast(x[t, 1], \"{}\")] * {}", numbers.dtype, numbers.count)
        }
        Operand::Immediate(..) if name == "workgroups" => "2".to_owned(),
        Operand::Immediate(..) if name == "registers" => "232".to_owned(),
        Operand::Immediate(_, range) => 64.min(*range.end()).to_string(),
        Operand::Address(Space::Global, _) => "x[0, 0]".to_owned(),
        _ => "s[0]".to_owned(),
    };
    let path = format!("T.{namespace}.{}", row.name)
        .split('.')
        .map(|part| match part {
            "async" | "global" | "and" | "or" => format!("{part}_"),
            _ => part.to_owned(),
        })
        .collect::<Vec<_>>();
    let call =
        format!("{}({})", path.join("."), row.parameters().map(argument).collect::<Vec<_>>().join(", "));
    match row.results.iter().map(|numbers| numbers.count).sum() {
        0u32 => call,
        1 => format!("x[t, 0] = {call}"),
        _ => format!("x[t, 0] = {call}[0]"),
    }
}

pub fn kernel(statements: &[String]) -> Function {
    let head = "import wavetile.language as T\n@T.jit\ndef f(x: T.Tensor((128, 64), T.int8)):\n    with T.Kernel(2):";
    let lines = [
        "t, s = T.get_thread_binding(), T.alloc_shared((128,), T.uint64)".to_owned(),
        "T.clear(s)".to_owned(),
    ];
    let text =
        lines.iter().chain(statements).fold(head.to_owned(), |text, line| format!("{text}\n        {line}"));
    Function::new("f.py", &text, "f", &[])
}

/// A kernel that calls every row that an architecture has, of those that are wanted.
pub fn all(backend: impl Backend, architecture: &str, is_wanted: impl Fn(&str) -> bool) -> Function {
    let has = |row: &&Row| row.is_on(architecture) && is_wanted(&row.name);
    let namespaces = backend.namespaces();
    let calls =
        namespaces.iter().flat_map(|space| space.rows.iter().filter(has).map(|row| call(&space.name, row)));
    kernel(&calls.collect::<Vec<_>>())
}
