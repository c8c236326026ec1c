//! Tile IR to a module, through the compile cache and the back ends.

use wavetile_ir::launch::Entry;
use wavetile_ir::{Unit, json};
use wavetile_lower::{Backend, Observer};
use wavetile_runtime::internal::{self, error};
use wavetile_target_tags::{Target, Vendor};

use crate::cache::{Cache, Key};
use crate::compiler::refused;
use crate::{ErrorKind, Module, Result};

/// A module, with what the compiler has to say about it.
#[derive(Clone, Debug)]
pub struct Compilation {
    module: Module,
    notes: Vec<String>,
    instructions: Vec<String>,
}

impl Compilation {
    /// The compiled functions.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The compiled functions, without the rest.
    pub fn into_module(self) -> Module {
        self.module
    }

    /// What the user should know of the compiler's choices, such as a pipeline with fewer stages than were asked
    /// for. Each is ready to print, with its source line.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.notes.iter().map(String::as_str)
    }

    /// The names of the matrix instructions in the code.
    pub fn matrix_instructions(&self) -> impl Iterator<Item = &str> {
        self.instructions.iter().map(String::as_str)
    }

    /// Whether an AMD kernel keeps values in memory for want of registers. PTX does not show it.
    pub(crate) fn spills(&self) -> bool {
        internal::codes(&self.module).iter().any(|code| {
            let scratch =
                |entries: &Vec<Entry>| wavetile_rocm::Rocm.scratch_bytes(&code.bytes, &entries[0].symbol);
            code.kernels.iter().any(|entries| scratch(entries) > Some(0))
        })
    }

    pub(crate) fn with_module(self, module: Module) -> Compilation {
        Compilation { module, ..self }
    }

    /// A line of JSON, and then the bundle.
    fn to_entry(&self) -> Option<Vec<u8>> {
        let Compilation { module, notes, instructions } = self;
        Some([serde_json::to_vec(&(notes, instructions)).ok()?, module.to_bytes().ok()?].join(&b'\n'))
    }

    fn from_entry(entry: &[u8]) -> Option<Compilation> {
        let (line, bundle) = entry.split_at(entry.iter().position(|byte| *byte == b'\n')? + 1);
        let (notes, instructions) = serde_json::from_slice(line).ok()?;
        Some(Compilation { module: Module::from_bytes(bundle).ok()?, notes, instructions })
    }
}

/// Takes each target's tile IR through its back end, into one module, unless the cache has that.
///
/// The key is all that a back end is given. The IR holds the scripts' text and all that was defined or imported.
pub(crate) fn lower(units: &[(Target, Unit)], observer: &mut Observer) -> Result<Compilation> {
    let is_watched = !matches!(observer, Observer { after_pass: None, llvm: None, assembly: None });
    let Some((cache, key)) = Cache::open().ok().filter(|_| !is_watched).zip(Key::new()) else {
        return lower_afresh(units, observer);
    };
    let key = key.and(std::env::var_os("WAVETILE_LINKER").unwrap_or_default().as_encoded_bytes());
    let key =
        units.iter().fold(key, |key, (target, unit)| key.and(format!("{target:?}")).and(json::write(unit)));
    if let Some(compilation) = cache.get(&key).and_then(|entry| Compilation::from_entry(&entry)) {
        return Ok(compilation);
    }
    let compilation = lower_afresh(units, observer)?;
    // A cache that is full or cannot be written costs only time.
    _ = compilation.to_entry().map(|entry| cache.put(&key, &entry));
    Ok(compilation)
}

/// What compiled code calls a source file.
pub(crate) fn short_name(path: &str) -> &str {
    let is_kept = path.starts_with('<') || crate::library::script(path).is_some();
    path.rsplit_once('/').filter(|_| !is_kept).map_or(path, |(_, name)| name)
}

/// A unit whose line tables and assertions name no folder, so that its code is the same wherever it was compiled.
fn without_folders(unit: &Unit) -> Unit {
    let mut unit = unit.clone();
    // Messages lie in several parts of a plan, and its JSON reaches them all.
    let mut plans = serde_json::to_string(&unit.plans).expect("a plan is plain data");
    let place =
        |path: &str| serde_json::Value::from(format!("--> {path}:")).to_string().trim_matches('"').to_owned();
    for file in &mut unit.sources.files {
        let name = short_name(&file.path).to_owned();
        plans = plans.replace(&place(&file.path), &place(&name));
        file.path = name;
    }
    Unit { plans: serde_json::from_str(&plans).expect("only text in strings has changed"), ..unit }
}

fn lower_afresh(units: &[(Target, Unit)], observer: &mut Observer) -> Result<Compilation> {
    let (first, unit) =
        units.first().ok_or_else(|| error(ErrorKind::Target, "the compiler has no target to compile for"))?;
    let plans = without_folders(unit).plans;
    let (mut codes, mut notes, mut instructions) = (Vec::new(), Vec::new(), Vec::new());
    for (n, (target, unit)) in units.iter().enumerate() {
        if let Some((earlier, same)) = units[..n].iter().find(|(earlier, _)| earlier.id() == target.id()) {
            if same == unit {
                continue;
            }
            let message = format!(
                "the script differs between {earlier} and {target}, which a device cannot tell apart"
            );
            return Err(error(ErrorKind::Compile, message));
        }
        let portable = without_folders(unit);
        if portable.plans != plans {
            let message = format!("the functions' arguments or launches differ between {first} and {target}");
            return Err(error(ErrorKind::Compile, message + ", so each needs a module of its own"));
        }
        let compiled = match target.architecture.vendor {
            Vendor::Amd => wavetile_rocm::Rocm.compile(&portable, target, observer),
            Vendor::Nvidia => wavetile_cuda::Cuda.compile(&portable, target, observer),
        };
        let compiled = compiled.map_err(|fault| refused(&fault, &unit.sources))?;
        codes.push(compiled.code);
        notes.extend(
            unit.warnings
                .iter()
                .filter(|warning| units[..n].iter().all(|(_, earlier)| !earlier.warnings.contains(warning)))
                .cloned(),
        );
        notes.extend(compiled.notes.iter().map(|note| note.render_note(&unit.sources)));
        instructions.extend(compiled.instructions);
    }
    instructions.sort();
    instructions.dedup();
    Ok(Compilation { module: internal::module(plans, codes)?, notes, instructions })
}
