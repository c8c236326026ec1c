//! Which names each of a module's statements may bind or change: by itself, through another name for the same list or
//! dict, or in a function of the module that it calls.

use ruff_python_ast::visitor::{Visitor, walk_expr};
use ruff_python_ast::{self as ast, Expr, Stmt};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::syntax::{imported_name, walk};

/// How deep calls are followed.
const MAX_DEPTH: usize = 64;

type Names<'a> = FxHashSet<&'a str>;
/// For each name, those whose values change with its value.
type Aliases<'a> = FxHashMap<&'a str, Vec<&'a str>>;

#[derive(Default)]
struct Calls<'a> {
    functions: FxHashMap<&'a str, &'a ast::StmtFunctionDef>,
    /// The parameters and the module's names that each function changes.
    changes: FxHashMap<&'a str, Names<'a>>,
}

/// The calls in an expression.
struct Sites<'a>(Vec<&'a ast::ExprCall>);

impl<'a> Visitor<'a> for Sites<'a> {
    fn visit_expr(&mut self, expr: &'a Expr) {
        self.0.extend(expr.as_call_expr());
        walk_expr(self, expr);
    }
}

/// Each name with the position of a statement that touches it, in order.
pub fn touches(module: &[Stmt]) -> Vec<(&str, usize)> {
    let (mut calls, aliases, mut found) = (Calls::default(), aliases(module), Vec::new());
    walk(module, &mut |statement| {
        calls
            .functions
            .extend(statement.as_function_def_stmt().map(|function| (function.name.as_str(), function)));
    });
    for (position, statement) in module.chunks(1).enumerate() {
        let names = bound(statement).into_iter().chain(calls.changed(statement, &aliases, 0));
        found.extend(names.map(|name| (name, position)));
    }
    found.sort_unstable();
    found.dedup();
    found
}

/// The name that an expression is, or is a part of: `x` of `x[0].y`.
fn root(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Name(name) => Some(&name.id),
        Expr::Subscript(ast::ExprSubscript { value, .. })
        | Expr::Attribute(ast::ExprAttribute { value, .. }) => root(value),
        _ => None,
    }
}

/// What a tuple, a list or a dict is written with, at any depth.
fn leaves(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::Tuple(ast::ExprTuple { elts, .. }) | Expr::List(ast::ExprList { elts, .. }) => {
            elts.iter().flat_map(leaves).collect()
        }
        Expr::Dict(dict) => dict.iter_values().flat_map(leaves).collect(),
        Expr::Starred(starred) => leaves(&starred.value),
        _ => vec![expr],
    }
}

/// What a statement assigns to, and the value that it computes.
fn parts(statement: &Stmt) -> (Vec<&Expr>, Option<&Expr>) {
    match statement {
        Stmt::Assign(assign) => (assign.targets.iter().flat_map(leaves).collect(), Some(&assign.value)),
        Stmt::AnnAssign(assign) => (leaves(&assign.target), assign.value.as_deref()),
        Stmt::AugAssign(ast::StmtAugAssign { target, value, .. })
        | Stmt::For(ast::StmtFor { target, iter: value, .. }) => (leaves(target), Some(value)),
        Stmt::Delete(delete) => {
            (delete.targets.iter().filter(|target| !target.is_name_expr()).collect(), None)
        }
        Stmt::Expr(statement) => (Vec::new(), Some(&statement.value)),
        Stmt::Return(statement) => (Vec::new(), statement.value.as_deref()),
        _ => (Vec::new(), None),
    }
}

fn bound(block: &[Stmt]) -> Names<'_> {
    let mut names = Names::default();
    walk(block, &mut |statement| match statement {
        Stmt::FunctionDef(ast::StmtFunctionDef { name, .. })
        | Stmt::ClassDef(ast::StmtClassDef { name, .. }) => _ = names.insert(name),
        Stmt::Import(ast::StmtImport { names: aliases, .. })
        | Stmt::ImportFrom(ast::StmtImportFrom { names: aliases, .. }) => {
            names.extend(aliases.iter().map(imported_name));
        }
        _ => names
            .extend(parts(statement).0.into_iter().filter(|target| target.is_name_expr()).filter_map(root)),
    });
    names
}

fn aliases(block: &[Stmt]) -> Aliases<'_> {
    let mut aliases = Aliases::default();
    walk(block, &mut |statement| {
        let (targets, Some(value)) = parts(statement) else { return };
        let Some(name) =
            targets.first().filter(|target| target.is_name_expr()).and_then(|target| root(target))
        else {
            return;
        };
        for source in leaves(value).into_iter().filter_map(root) {
            aliases.entry(source).or_default().push(name);
            if root(value).is_some() || statement.is_for_stmt() {
                aliases.entry(name).or_default().push(source);
            }
        }
    });
    aliases
}

impl<'a> Calls<'a> {
    /// The names whose lists or dicts a block may change.
    fn changed(&mut self, block: &'a [Stmt], aliases: &Aliases<'a>, depth: usize) -> Names<'a> {
        let mut pending = Vec::new();
        walk(block, &mut |statement| {
            let (targets, value) = parts(statement);
            pending.extend(targets.into_iter().filter(|target| target.is_subscript_expr()).filter_map(root));
            let mut calls = Sites(Vec::new());
            value.into_iter().for_each(|value| calls.visit_expr(value));
            for call in calls.0 {
                match &*call.func {
                    Expr::Attribute(method) if crate::library::changes_its_object(&method.attr) => {
                        pending.extend(root(&method.value))
                    }
                    Expr::Name(name) => pending.extend(self.call(&name.id, Some(&call.arguments), depth)),
                    _ => {}
                }
            }
            for decorator in
                statement.as_function_def_stmt().iter().flat_map(|function| &function.decorator_list)
            {
                if let Expr::Name(name) = crate::syntax::head(&decorator.expression) {
                    pending.extend(self.call(&name.id, None, depth));
                }
            }
        });
        let mut names = Names::default();
        while let Some(name) = pending.pop() {
            if names.insert(name) {
                pending.extend(aliases.get(name).into_iter().flatten());
            }
        }
        names
    }

    /// The caller's names that a call may change.
    fn call(&mut self, name: &'a str, arguments: Option<&'a ast::Arguments>, depth: usize) -> Vec<&'a str> {
        let Some(&function) = self.functions.get(name).filter(|_| depth < MAX_DEPTH) else {
            return Vec::new();
        };
        if !self.changes.contains_key(name) {
            self.changes.insert(name, Names::default());
            let (body, locals) = (&function.body, bound(&function.body));
            let mut names = self.changed(body, &aliases(body), depth + 1);
            names.retain(|name| !locals.contains(name) || function.parameters.includes(name));
            walk(body, &mut |statement| {
                let declared = statement.as_global_stmt().into_iter().flat_map(|global| &global.names);
                names.extend(declared.map(ast::Identifier::as_str));
            });
            self.changes.insert(name, names);
        }
        let outer = |&name: &&'a str| match function.parameters.iter().position(|own| own.name() == name) {
            Some(place) => root(arguments?.find_argument_value(name, place)?),
            None => Some(name),
        };
        self.changes[name].iter().filter_map(outer).collect()
    }
}
