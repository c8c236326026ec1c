//! Which names each of a module's statements may bind or change: by itself, through another name for the same list or
//! dict, or in a function of the module that it calls.

use ruff_python_ast::visitor::{Visitor, walk_expr, walk_pattern};
use ruff_python_ast::{self as ast, Expr, Stmt};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::syntax::{imports, walk};

/// How deep calls are followed.
const MAX_DEPTH: usize = 64;

/// The methods that change a list, a dict or a set.
const CHANGING: &[&str] = &[
    "add",
    "append",
    "clear",
    "discard",
    "extend",
    "insert",
    "pop",
    "popitem",
    "remove",
    "reverse",
    "setdefault",
    "sort",
    "update",
];

type Names<'a> = FxHashSet<&'a str>;
/// For each name, those whose values change with its value.
type Aliases<'a> = FxHashMap<&'a str, Vec<&'a str>>;

#[derive(Default)]
struct Calls<'a> {
    functions: FxHashMap<&'a str, &'a ast::StmtFunctionDef>,
    /// What is imported from PyTorch and the like, whose settings no script reads.
    libraries: Names<'a>,
    /// The parameters and the module's names that each function changes.
    changes: FxHashMap<&'a str, Names<'a>>,
}

/// The calls in a statement's own expressions, and the names that those and its patterns bind.
#[derive(Default)]
struct Sites<'a> {
    calls: Vec<&'a ast::ExprCall>,
    names: Vec<&'a str>,
}

impl<'a> Sites<'a> {
    fn of(statement: &'a Stmt) -> Sites<'a> {
        let mut sites = Sites::default();
        match statement {
            Stmt::If(choice) => {
                let others = choice.elif_else_clauses.iter().filter_map(|clause| clause.test.as_ref());
                others.chain([&*choice.test]).for_each(|test| sites.visit_expr(test));
            }
            Stmt::While(repeat) => sites.visit_expr(&repeat.test),
            Stmt::Match(choice) => {
                sites.visit_expr(&choice.subject);
                choice.cases.iter().for_each(|case| sites.visit_pattern(&case.pattern));
            }
            _ => parts(statement).1.into_iter().for_each(|value| sites.visit_expr(value)),
        }
        sites
    }
}

impl<'a> Visitor<'a> for Sites<'a> {
    fn visit_expr(&mut self, expr: &'a Expr) {
        self.calls.extend(expr.as_call_expr());
        self.names.extend(expr.as_named_expr().and_then(|named| root(&named.target)));
        walk_expr(self, expr);
    }

    fn visit_pattern(&mut self, pattern: &'a ast::Pattern) {
        if let ast::Pattern::MatchAs(ast::PatternMatchAs { name, .. })
        | ast::Pattern::MatchStar(ast::PatternMatchStar { name, .. }) = pattern
        {
            self.names.extend(name.as_deref());
        }
        walk_pattern(self, pattern);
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
    let from_libraries = imports(module).into_iter().filter(|(_, path)| crate::library::is_library(path));
    calls.libraries.extend(from_libraries.map(|(name, _)| name));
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
        Stmt::With(with) => (
            with.items.iter().filter_map(|item| item.optional_vars.as_deref()).flat_map(leaves).collect(),
            None,
        ),
        Stmt::Expr(statement) => (Vec::new(), Some(&statement.value)),
        Stmt::Return(statement) => (Vec::new(), statement.value.as_deref()),
        _ => (Vec::new(), None),
    }
}

pub fn bound(block: &[Stmt]) -> Names<'_> {
    let mut names: Names = imports(block).into_iter().map(|(name, _)| name).collect();
    walk(block, &mut |statement| match statement {
        Stmt::FunctionDef(ast::StmtFunctionDef { name, .. })
        | Stmt::ClassDef(ast::StmtClassDef { name, .. }) => _ = names.insert(name),
        _ => {
            let targets = parts(statement).0.into_iter().filter(|target| target.is_name_expr());
            names.extend(targets.filter_map(root).chain(Sites::of(statement).names));
        }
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
    /// The names whose lists, dicts or objects a block may change.
    fn changed(&mut self, block: &'a [Stmt], aliases: &Aliases<'a>, depth: usize) -> Names<'a> {
        let mut pending = Vec::new();
        walk(block, &mut |statement| {
            let is_changed = |target: &&Expr| !target.is_name_expr() || statement.is_aug_assign_stmt();
            let objects = parts(statement).0.into_iter().filter(is_changed).filter_map(root);
            // No script reads a function's attributes.
            pending.extend(objects.filter(|name| !self.functions.contains_key(name)));
            for call in Sites::of(statement).calls {
                match &*call.func {
                    Expr::Attribute(method) if CHANGING.contains(&method.attr.as_str()) => {
                        pending.extend(root(&method.value))
                    }
                    Expr::Name(name) if matches!(name.id.as_str(), "setattr" | "delattr") => {
                        pending.extend(call.arguments.args.first().and_then(root))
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
            if !self.libraries.contains(name) && names.insert(name) {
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
