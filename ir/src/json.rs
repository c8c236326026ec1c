//! Tile IR as a JSON file: `{"format": "wavetile-ir", "version": 1, "unit": ...}`.

use serde::{Deserialize, Serialize};

use crate::host::Plan;
use crate::{Combine, DType, Diagnostic, Kernel, Op, Span, Unit, verify, visit};

const FORMAT: &str = "wavetile-ir";

/// The newest version that is read. A file is written in the oldest that holds it.
pub const VERSION: u32 = 3;

/// How deep brackets may nest: four for each block, and room for what the innermost holds.
const MAX_DEPTH: usize = 4 * verify::MAX_NESTING + 32;

#[derive(Serialize, Deserialize)]
struct File<U> {
    format: String,
    version: u32,
    unit: U,
}

/// The oldest version that holds a kernel.
fn format_version(kernel: &Kernel) -> u32 {
    let synchronizes = visit::any(&kernel.body, &mut |stmt| match stmt.op {
        Op::Atomic { combine, .. } => !matches!(combine, Combine::Sum | Combine::Max | Combine::Min),
        ref op => matches!(op, Op::Role { .. } | Op::Sync(_) | Op::Async { .. }),
    });
    let types = kernel.buffers.values().map(|data| data.dtype);
    let has_scales =
        types.chain(kernel.exprs.ids().map(|id| kernel.exprs.dtype(id))).any(|it| it == DType::F8E8M0);
    if synchronizes || has_scales { 3 } else { 1 }
}

/// The text of a unit's file.
pub fn write(unit: &Unit) -> String {
    let version = unit
        .plans
        .iter()
        .map(Plan::format_version)
        .chain(unit.kernels.iter().map(format_version))
        .fold(1, u32::max);
    let file = File { format: FORMAT.to_owned(), version, unit };
    serde_json::to_string(&file).expect("the IR has no map with odd keys") + "\n"
}

/// Reads and verifies a unit's file. A fault that the verifier finds comes back without its place, since the
/// sources of a faulty file cannot be trusted to match.
pub fn read(text: &str) -> Result<Unit, Diagnostic> {
    let refuse = |message: String| Diagnostic::new(Span::default(), message);
    if depth(text) > MAX_DEPTH {
        return Err(refuse(format!("the JSON nests more than {MAX_DEPTH} deep")));
    }
    let File { format, version, unit: serde::de::IgnoredAny } = parse(text).map_err(refuse)?;
    if format != FORMAT {
        return Err(refuse(format!("its format is `{format}`, not `{FORMAT}`")));
    }
    if !(1..=VERSION).contains(&version) {
        return Err(refuse(format!(
            "it is IR version {version}, and this wavetile reads up to version {VERSION}"
        )));
    }
    let File { unit, .. } = parse(text).map_err(refuse)?;
    verify::unit(&unit).map_err(|fault| refuse(fault.message))?;
    Ok(unit)
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, String> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    deserializer.disable_recursion_limit();
    let value = T::deserialize(&mut deserializer).and_then(|value| deserializer.end().map(|()| value));
    value.map_err(|error| format!("it is not wavetile IR: {error}"))
}

/// How deep the brackets outside strings nest.
fn depth(text: &str) -> usize {
    let (mut deepest, mut open, mut in_string) = (0, 0usize, false);
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match (in_string, byte) {
            (true, b'\\') => drop(bytes.next()),
            (_, b'"') => in_string = !in_string,
            (false, b'[' | b'{') => open += 1,
            (false, b']' | b'}') => open = open.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(open);
    }
    deepest
}
