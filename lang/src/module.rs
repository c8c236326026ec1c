//! Scripts and their imports. A module's statement runs only when a name that it binds is needed, so the
//! test code around a kernel does no harm.

use std::cell::OnceCell;
use std::collections::hash_map::Entry;

use ruff_python_ast::{self as ast, Stmt};
use ruff_text_size::{Ranged, TextRange};
use rustc_hash::FxHashMap;
use wavetile_ir::builder::{Builder, Result, Scope};
use wavetile_ir::{Diagnostic, Span};

use crate::evaluator::{Evaluator, Frame, Parent, ScopeId};
use crate::host::{Handle, Term};
use crate::statement::Flow;
use crate::value::Value;
use crate::{library, syntax};

/// The most scripts and captured functions that one function may reach.
pub const MAX_MODULES: usize = 1024;

/// A parsed script.
pub struct Script {
    text: String,
    syntax: ast::ModModule,
    file: u32,
    line_starts: Vec<u32>,
}

/// Homes for the scripts and modules of one compilation, which the evaluator borrows from.
pub struct Shelf<'a> {
    pub scripts: &'a [OnceCell<Script>],
    pub used: usize,
}

pub struct Module<'a> {
    script: &'a Script,
    /// The dotted name of its folder, with a final dot unless it is empty.
    package: &'a str,
    /// Each name with a statement that touches it, in order.
    touches: &'a [(&'a str, usize)],
    /// Whether it was written for TileLang, where some text means something else.
    pub imports_tilelang: bool,
    /// The host's function that is all of its text. The host then has its names.
    pub hosted: Option<Handle>,
    /// Whether it is the script of `T`'s own operations, whose work belongs to the line that calls them.
    pub is_composed: bool,
}

pub struct Modules<'a> {
    pub main: &'a Module<'a>,
    shelf: Shelf<'a>,
    by_name: FxHashMap<&'a str, Option<&'a Module<'a>>>,
    /// The texts of the host's functions, by path and text. Closures share one.
    by_text: FxHashMap<[String; 2], &'a Script>,
    /// The names that each statement bound, by file and position, or `None` while it runs.
    ran: FxHashMap<(u32, usize), Option<ScopeId>>,
    /// The defaults of modules' functions that have been needed, by the address of their text.
    pub defaults: FxHashMap<usize, Value<'a>>,
    /// What each path and name has been found to be, since a search of the tables is slow.
    members: FxHashMap<(&'a str, &'a str), Value<'a>>,
}

fn span_in(file: u32, line_starts: &[u32], range: TextRange) -> Span {
    let start = range.start().to_u32();
    let line = line_starts.partition_point(|&line_start| line_start <= start);
    Span { file, line: line as u32, column: start - line_starts[line - 1], length: range.len().to_u32() }
}

impl<'a> Shelf<'a> {
    fn add(
        &mut self,
        builder: &mut Builder,
        arena: &'a bumpalo::Bump,
        file: [&str; 2],
        package: &'a str,
    ) -> Result<&'a Module<'a>> {
        let [path, text] = file;
        let Some(slot) = self.scripts.get(self.used) else {
            return Err(
                builder.error(format!("this uses more than {MAX_MODULES} scripts and captured functions"))
            );
        };
        let text = text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n").replace('\r', "\n");
        let file = builder.source(path, &text);
        let breaks = text.bytes().zip(1..).filter(|&(byte, _)| byte == b'\n').map(|(_, next)| next);
        let line_starts: Vec<u32> = std::iter::once(0).chain(breaks).collect();
        let syntax = syntax::parse(&text)
            .map_err(|(range, message)| Diagnostic::new(span_in(file, &line_starts, range), message))?;
        self.used += 1;
        let script = slot.get_or_init(|| Script { text, syntax, file, line_starts });
        let touches = crate::touches::touches(&script.syntax.body);
        let imports_tilelang = syntax::imports_tilelang(&script.syntax.body);
        Ok(arena.alloc(Module {
            script,
            package,
            touches: arena.alloc_slice_copy(&touches),
            imports_tilelang,
            hosted: None,
            is_composed: path == library::COMPOSED[0],
        }))
    }
}

impl<'a> Modules<'a> {
    pub fn new(
        mut shelf: Shelf<'a>,
        builder: &mut Builder,
        arena: &'a bumpalo::Bump,
        request: &'a crate::Request,
    ) -> Result<Modules<'a>> {
        let main = shelf.add(builder, arena, [request.path, request.text], request.package)?;
        Ok(Modules {
            main,
            shelf,
            by_name: FxHashMap::default(),
            by_text: FxHashMap::default(),
            ran: FxHashMap::default(),
            defaults: FxHashMap::default(),
            members: FxHashMap::default(),
        })
    }

    /// Forgets the members that have been found, so that the host is asked for them again.
    pub fn forget_members(&mut self) {
        self.members.clear();
    }
}

impl<'a> Module<'a> {
    pub fn span(&self, range: TextRange) -> Span {
        span_in(self.script.file, &self.script.line_starts, range)
    }

    pub fn source(&self, node: &impl Ranged) -> &'a str {
        &self.script.text[node.range()]
    }

    pub fn statements(&self) -> &'a [Stmt] {
        &self.script.syntax.body
    }

    pub fn names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.touches.iter().map(|&(name, _)| name).filter(|&name| name != "*")
    }

    /// The positions of the statements that touch a name before a position, the latest first.
    fn touching(&self, name: &str, before: usize) -> impl Iterator<Item = usize> + use<'a> {
        let [first, end] =
            [0, before].map(|position| self.touches.partition_point(|&touch| touch < (name, position)));
        self.touches[first..end].iter().rev().map(|&(_, position)| position)
    }
}

impl<'a> Evaluator<'a> {
    /// What a name is in a module, once its statements before a position have run.
    pub fn global(
        &mut self,
        module: &'a Module<'a>,
        name: &'a str,
        before: usize,
    ) -> Result<Option<Value<'a>>> {
        for position in module.touching(name, before) {
            if let Some(scope) = self.run_global(module, position)?
                && let Some(binding) = self.scopes[scope.0].names.get(name)
            {
                return self.imported(binding.value).map(Some);
            }
        }
        for position in module.touching("*", before) {
            let mut sources = Vec::new();
            syntax::walk(&module.statements()[position..=position], &mut |statement| {
                sources.extend(
                    statement.as_import_from_stmt().filter(|import| import.names[0].name.as_str() == "*"),
                );
            });
            for import in sources {
                let path = self.import_path(module, import);
                let found = match self.script(path)? {
                    Some(script) => self.nested(|this| this.global(script, name, usize::MAX))?,
                    None => {
                        library::member(self, path, name).filter(|_| library::python_name(name).is_none())
                    }
                };
                if found.is_some() {
                    return Ok(found);
                }
            }
        }
        Ok((name == "__name__").then_some(Value::Str("script")))
    }

    fn run_global(&mut self, module: &'a Module<'a>, position: usize) -> Result<Option<ScopeId>> {
        let key = (module.script.file, position);
        if let Some(&known) = self.modules.ran.get(&key) {
            return Ok(known);
        }
        self.modules.ran.insert(key, None);
        let scope = self.new_scope(Parent::Module(module, position));
        self.kept_scopes = self.scopes.len();
        let frame = Frame {
            module,
            scope,
            staged: false,
            is_inline: false,
            nesting: self.builder.nesting(),
            innermost_loop: None,
        };
        // It runs once, whichever block first needs it.
        let journals = std::mem::take(&mut self.journals);
        let dry_run = std::mem::take(&mut self.dry_run);
        let result = self.in_frame(frame, |this| this.execute(&module.statements()[position]));
        (self.journals, self.dry_run) = (journals, dry_run);
        match result {
            Ok(_) => self.modules.ran.insert(key, Some(scope)),
            Err(_) => self.modules.ran.remove(&key),
        };
        // A module's names outlive whichever kernel first needed them.
        self.scopes[scope.0].names.values_mut().for_each(|binding| binding.block = Scope::HOST);
        result.map(|_| Some(scope))
    }

    pub fn composed_module(&mut self) -> Result<&'a Module<'a>> {
        if let Some(&Some(known)) = self.modules.by_name.get(library::COMPOSED[0]) {
            return Ok(known);
        }
        let module = self.modules.shelf.add(&mut self.builder, self.arena, library::COMPOSED, "")?;
        self.modules.by_name.insert(library::COMPOSED[0], Some(module));
        Ok(module)
    }

    /// The module of one of the host's functions.
    pub fn hosted_module(
        &mut self,
        file: [&str; 2],
        package: &str,
        imports_tilelang: bool,
        function: Handle,
    ) -> Result<&'a Module<'a>> {
        let script = match self.modules.by_text.entry(file.map(str::to_owned)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                *new.insert(self.modules.shelf.add(&mut self.builder, self.arena, file, "")?.script)
            }
        };
        let package = self.arena.alloc_str(package);
        Ok(self.arena.alloc(Module {
            script,
            package,
            touches: &[],
            imports_tilelang,
            hosted: Some(function),
            is_composed: false,
        }))
    }

    /// Evaluates a default of a module's function, once, with the names as they were at its `def`.
    pub fn module_default(&mut self, module: &'a Module<'a>, default: &'a ast::Expr) -> Result<Value<'a>> {
        let key = std::ptr::from_ref(default).addr();
        if let Some(&known) = self.modules.defaults.get(&key) {
            return Ok(known);
        }
        let position = module.statements().partition_point(|statement| statement.end() <= default.start());
        let scope = self.new_scope(Parent::Module(module, position));
        let (frame, journals) = (Frame { module, scope, ..self.frame }, std::mem::take(&mut self.journals));
        let value = self.in_frame(frame, |this| this.eval(default));
        self.journals = journals;
        // A dry run's sizes are only symbols.
        value.inspect(|&value| self.modules.defaults.extend((self.dry_run == 0).then_some((key, value))))
    }

    /// Whether the statement being run is one of a module's own.
    pub fn at_module_level(&self) -> bool {
        matches!(self.scopes[self.frame.scope.0].parent, Parent::Module(_, position) if position != usize::MAX)
    }

    /// A module's `try`, which is nearly always around imports. No handler runs. Whether a foreign package is installed
    /// cannot be known, so a name that depends on that stands for the package, which is refused where it is used.
    pub fn attempt(&mut self, attempt: &'a ast::StmtTry) -> Result<Flow<'a>> {
        let (Parent::Module(module, position), true) =
            (self.scopes[self.frame.scope.0].parent, self.at_module_level())
        else {
            return self.run_try(attempt);
        };
        for block in [&attempt.body, &attempt.orelse, &attempt.finalbody] {
            self.execute_all(block)?;
        }
        let imports = syntax::imports(&attempt.body);
        let recovers: Vec<_> = syntax::handlers(attempt)
            .filter(|block| !block.last().is_some_and(Stmt::is_raise_stmt))
            .collect();
        for &(_, path) in imports.iter().filter(|_| !recovers.is_empty()) {
            if library::is_library(path) || self.script(path)?.is_some() {
                continue;
            }
            let handled: Vec<_> = recovers.iter().flat_map(|block| crate::touches::bound(block)).collect();
            for &(name, _) in module.touches.iter().filter(|touch| touch.1 == position) {
                let has_another = handled.contains(&name) || module.touching(name, position).next().is_some();
                if has_another && imports.iter().all(|&(imported, _)| imported != name) {
                    self.bind(name, Value::Path(path));
                }
            }
        }
        Ok(Flow::Next)
    }

    /// The dotted name that a `from ... import` reads from.
    pub fn import_path(&self, module: &Module<'a>, import: &ast::StmtImportFrom) -> &'a str {
        let mut parts: Vec<&str> = module.package.split_terminator('.').collect();
        parts.truncate(if import.level == 0 {
            0
        } else {
            parts.len().saturating_sub(import.level as usize - 1)
        });
        parts.extend(import.module.as_deref());
        self.arena.alloc_str(&parts.join("."))
    }

    /// The script with a dotted name, if the loader has one.
    fn script(&mut self, name: &'a str) -> Result<Option<&'a Module<'a>>> {
        if name.is_empty() || library::is_library(name) {
            return Ok(None);
        }
        if let Some(&known) = self.modules.by_name.get(name) {
            return Ok(known);
        }
        let (path, folder) = (name.replace('.', "/"), name.rfind('.').map_or(0, |dot| dot + 1));
        let mut candidates = vec![(format!("{path}.py"), &name[..folder])];
        candidates.push((format!("{path}/__init__.py"), self.arena.alloc_str(&format!("{name}."))));
        // A script may name its neighbour from the root of its repository, as in `examples.norm.layers`.
        let own = self.request.path.rsplit('/').nth(1).filter(|own| !own.starts_with('.'));
        if name[..folder]
            .split_terminator('.')
            .next_back()
            .is_some_and(|last| own.is_none_or(|own| own == last))
        {
            candidates.push((format!("{}.py", &name[folder..]), ""));
        }
        let found =
            candidates.into_iter().find_map(|(path, package)| Some(((self.request.loader)(&path)?, package)));
        let module = match found {
            Some((file, package)) => Some(self.modules.shelf.add(
                &mut self.builder,
                self.arena,
                [&file.path, &file.text],
                package,
            )?),
            None => None,
        };
        self.modules.by_name.insert(name, module);
        Ok(module)
    }

    /// What an imported name stands for. An import binds only a path, which is followed here, on use.
    pub fn imported(&mut self, value: Value<'a>) -> Result<Value<'a>> {
        let Value::Path(path) = value else { return Ok(value) };
        match path.rsplit_once('.') {
            Some((parent, name)) => self.nested(|this| this.path_member(parent, name)),
            None if self.is_pythons(path) && !library::is_library(path) => self.import_by_host(path, None),
            None => Ok(self.script(path)?.map_or(value, Value::Script)),
        }
    }

    /// Whether the host is asked for what the evaluator does not have at a dotted path.
    pub fn is_pythons(&self, path: &str) -> bool {
        self.has_python()
            && !path.starts_with("tilelang.language")
            && path.split('.').next() != Some("wavetile")
    }

    /// The host's module at a path, or a member of it.
    pub fn import_by_host(&mut self, path: &str, name: Option<&str>) -> Result<Value<'a>> {
        let operands =
            vec![Term::Str(path.to_owned()), name.map_or(Term::None, |name| Term::Str(name.to_owned()))];
        let joined = name.map_or(path.to_owned(), |name| format!("{path}.{name}"));
        match &self.inquire("import", operands)?.value {
            Term::Path(found) if *found == joined => Ok(Value::Path(self.arena.alloc_str(found))),
            found => self.receive(found),
        }
    }

    /// `name` in the library or script at `path`.
    pub fn path_member(&mut self, path: &'a str, name: &'a str) -> Result<Value<'a>> {
        if let Some(&known) = self.modules.members.get(&(path, name)) {
            return Ok(known);
        }
        let value = self.find_member(path, name)?;
        self.modules.members.insert((path, name), value);
        Ok(value)
    }

    fn find_member(&mut self, path: &'a str, name: &'a str) -> Result<Value<'a>> {
        let joined = if path.is_empty() { name } else { self.arena.alloc_str(&format!("{path}.{name}")) };
        if self.is_instruction(joined) {
            return Ok(Value::Path(joined));
        }
        match library::member(self, path, name) {
            // These stand in for objects that the host has.
            Some(Value::Str(_) | Value::Builtin(_))
                if self.has_python() && matches!(path, "torch" | "numpy" | "types") =>
            {
                return self.import_by_host(path, Some(name));
            }
            Some(value) => return Ok(value),
            None if self.has_python()
                && path.ends_with(".language")
                && library::PYTHON_NAMES.contains(&name) =>
            {
                return self.import_by_host("wavetile.language", Some(name));
            }
            None if self.is_pythons(joined) => return self.import_by_host(path, Some(name)),
            None => {}
        }
        let script = self.script(path)?;
        if let Some(script) = script
            && let Some(value) = self.global(script, name, usize::MAX)?
        {
            return Ok(value);
        }
        match (self.script(joined)?, script) {
            (Some(inner), _) => Ok(Value::Script(inner)),
            (None, Some(script)) => Err(self.missing_in_script(script, name)),
            (None, None) => library::refuse_unknown(self, path, name).map(|()| Value::Path(joined)),
        }
    }

    /// `name` in a script, or a script in its package.
    pub fn script_member(&mut self, script: &'a Module<'a>, name: &'a str) -> Result<Value<'a>> {
        if let Some(value) = self.global(script, name, usize::MAX)? {
            return Ok(value);
        }
        let inner = if script.package.is_empty() {
            None
        } else {
            self.script(self.arena.alloc_str(&format!("{}{name}", script.package)))?
        };
        inner.map(Value::Script).ok_or_else(|| self.missing_in_script(script, name))
    }

    fn missing_in_script(&self, script: &Module<'a>, name: &str) -> Diagnostic {
        let path = &self.builder.sources().files[script.script.file as usize].path;
        crate::evaluator::suggest(
            self.error(format!("{path} does not define `{name}`")),
            name,
            script.names(),
        )
    }
}
