//! Tile IR to a module, through the compile cache and the back ends.

use std::fmt;
use std::sync::Arc;

use wavetile_ir::{Unit, json};
use wavetile_lower::Observer;
use wavetile_runtime::internal::{self, error};
use wavetile_target_tags::Target;

use crate::cache::{Cache, Key};
use crate::compiler::{self, on_large_stack, refused};
use crate::{ErrorKind, Module, Result};

/// The tile IR for each target.
pub(crate) type Units = Arc<[(Target, Unit)]>;

/// A module, with the tile IR that it was made from and what the compiler has to say about it.
///
/// It has the tools of the command line, for a script and for a function that is built in Rust alike. They speak of
/// the compiler's first target, or of the one that [`for_target`](Self::for_target) names.
///
/// ```
/// use wavetile::{Compiler, Script};
///
/// let compiler = Compiler::new().target("amd/mi300x")?.target("nvidia/h100")?;
/// let script = Script::load("examples/linear.py")?;
/// let compilation = compiler.define("N", 1536).define("K", 384).compile_all(&script, &["linear"])?;
/// println!("{}{}", compilation.ir()?, compilation.explain()?);
/// assert!(compilation.assembly()?.contains("v_mfma"));
/// assert!(compilation.for_target("nvidia/h100")?.assembly()?.contains("mma"));
/// # Ok::<(), wavetile::Error>(())
/// ```
#[derive(Clone)]
pub struct Compilation {
    module: Module,
    notes: Vec<String>,
    instructions: Vec<String>,
    /// Whether a kernel fits only because its own tiles were changed or spilled.
    pub(crate) is_squeezed: bool,
    units: Units,
    /// Which of the units the tools speak of.
    chosen: usize,
}

/// A text that a back end writes on its way to code.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Listing {
    Llvm,
    Assembly,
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

    /// The same compilation, whose tools speak of another of its targets.
    pub fn for_target(&self, target: impl AsRef<str>) -> Result<Compilation> {
        let name = target.as_ref();
        // A tag that the user added is known only by its name.
        let named = self.units.iter().find(|(target, _)| target.to_string() == name);
        let target = named.map_or_else(|| compiler::target(name), |(target, _)| Ok(target.clone()))?;
        self.with_id(&target.id()).ok_or_else(|| {
            let own: Vec<_> = self.units.iter().map(|(target, _)| target.to_string()).collect();
            error(ErrorKind::Target, format!("this was compiled for {}, and not for {name}", own.join(", ")))
        })
    }

    /// The same, for the first target that has this id, which is the one that the code was made for.
    pub(crate) fn with_id(&self, id: &str) -> Option<Compilation> {
        let chosen = self.units.iter().position(|(target, _)| target.id() == id)?;
        Some(Compilation { chosen, ..self.clone() })
    }

    /// The tile IR, as text to read. Its form may change in any release.
    pub fn ir(&self) -> Result<String> {
        on_large_stack(|| Ok(self.unit().1.to_string()))
    }

    /// The optimised LLVM IR. The text is not kept, so this runs the back end again.
    pub fn llvm(&self) -> Result<String> {
        self.listing(Listing::Llvm)
    }

    /// AMD's assembly, or PTX. The text is not kept, so this runs the back end again.
    pub fn assembly(&self) -> Result<String> {
        self.listing(Listing::Assembly)
    }

    fn listing(&self, listing: Listing) -> Result<String> {
        on_large_stack(|| Ok(lower_with_listing(self.unit().clone(), listing)?.1))
    }

    /// What the tools speak of.
    pub(crate) fn unit(&self) -> &(Target, Unit) {
        &self.units[self.chosen]
    }

    pub(crate) fn units(&self) -> &[(Target, Unit)] {
        &self.units
    }

    pub(crate) fn with_module(self, module: Module) -> Compilation {
        Compilation { module, ..self }
    }

    /// A line of JSON, and then the bundle.
    fn to_entry(&self) -> Option<Vec<u8>> {
        let Compilation { module, notes, instructions, is_squeezed, .. } = self;
        Some(
            [serde_json::to_vec(&(notes, instructions, is_squeezed)).ok()?, module.to_bytes().ok()?]
                .join(&b'\n'),
        )
    }

    fn from_entry(entry: &[u8], units: &Units) -> Option<Compilation> {
        let (line, bundle) = entry.split_at(entry.iter().position(|byte| *byte == b'\n')? + 1);
        let (notes, instructions, is_squeezed) = serde_json::from_slice(line).ok()?;
        let module = Module::from_bytes(bundle).ok()?;
        Some(Compilation { module, notes, instructions, is_squeezed, units: units.clone(), chosen: 0 })
    }
}

impl fmt::Debug for Compilation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compilation")
            .field("module", &self.module)
            .field("notes", &self.notes)
            .field("instructions", &self.instructions)
            .finish_non_exhaustive()
    }
}

/// Takes each target's tile IR through its back end, into one module, unless the cache has that.
///
/// The key is all that a back end is given. The IR holds the scripts' text and all that was defined or imported.
pub(crate) fn lower(units: impl Into<Units>) -> Result<Compilation> {
    let units = units.into();
    let Some((cache, key)) = Cache::open().ok().zip(Key::new()) else {
        return lower_afresh(units, &mut Observer::default());
    };
    let key = key.and(std::env::var_os("WAVETILE_LINKER").unwrap_or_default().as_encoded_bytes());
    let key =
        units.iter().fold(key, |key, (target, unit)| key.and(format!("{target:?}")).and(json::write(unit)));
    if let Some(compilation) = cache.get(&key).and_then(|entry| Compilation::from_entry(&entry, &units)) {
        return Ok(compilation);
    }
    let compilation = lower_afresh(units, &mut Observer::default())?;
    // A cache that is full or cannot be written costs only time.
    _ = compilation.to_entry().map(|entry| cache.put(&key, &entry));
    Ok(compilation)
}

/// Takes one target's tile IR through its back end, past the cache, which keeps no listing.
pub(crate) fn lower_with_listing(unit: (Target, Unit), listing: Listing) -> Result<(Compilation, String)> {
    let wanted = |kind| (listing == kind).then(String::new);
    let mut observer =
        Observer { llvm: wanted(Listing::Llvm), assembly: wanted(Listing::Assembly), ..Observer::default() };
    let compilation = lower_afresh([unit].into(), &mut observer)?;
    Ok((compilation, observer.llvm.or(observer.assembly).expect("one was asked for")))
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

fn lower_afresh(units: Units, observer: &mut Observer) -> Result<Compilation> {
    let (first, unit) =
        units.first().ok_or_else(|| error(ErrorKind::Target, "the compiler has no target to compile for"))?;
    let plans = without_folders(unit).plans;
    let (mut codes, mut notes, mut instructions) = (Vec::new(), Vec::new(), Vec::new());
    let mut is_squeezed = false;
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
        let compiled = wavetile_lower::compile(
            compiler::backend(target.architecture.vendor)?,
            &portable,
            target,
            observer,
        );
        let compiled = compiled.map_err(|fault| refused(&fault, &unit.sources))?;
        codes.push(compiled.code);
        is_squeezed |= compiled.is_squeezed;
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
    Ok(Compilation {
        module: internal::module(plans, codes)?,
        notes,
        instructions,
        is_squeezed,
        units,
        chosen: 0,
    })
}
