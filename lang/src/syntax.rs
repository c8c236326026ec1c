//! Parsing, within limits, and questions about a script that need no evaluation.

use ruff_python_ast::token::TokenKind;
use ruff_python_ast::{self as ast, Expr, Stmt};
use ruff_python_parser::{Mode, lexer};
use ruff_text_size::TextRange;

const MAX_SCRIPT_BYTES: usize = 4 << 20;
/// The most operators and brackets in one statement, which bounds the depth of its tree.
const MAX_OPERATORS: usize = 20_000;
const MAX_BRACKETS: usize = 200;

/// Refuses a text whose tree could be too deep to walk or to drop.
pub fn check_size(text: &str) -> Result<(), String> {
    use TokenKind::*;
    if text.len() > MAX_SCRIPT_BYTES {
        return Err(format!("a script has at most {} MiB", MAX_SCRIPT_BYTES >> 20));
    }
    let (mut tokens, mut operators, mut brackets) = (lexer::lex(text, Mode::Module), 0, 0usize);
    loop {
        match tokens.next_token() {
            EndOfFile => return Ok(()),
            Newline => operators = 0,
            Comma | Name | Int | Float | String | Comment | NonLogicalNewline => {}
            Lpar | Lsqb | Lbrace => (operators, brackets) = (operators + 1, brackets + 1),
            Rpar | Rsqb | Rbrace => brackets = brackets.saturating_sub(1),
            _ => operators += 1,
        }
        if operators > MAX_OPERATORS {
            return Err(format!("a statement has at most {MAX_OPERATORS} operators"));
        }
        if brackets > MAX_BRACKETS {
            return Err(format!("brackets are nested more than {MAX_BRACKETS} deep"));
        }
    }
}

pub fn parse(text: &str) -> Result<ast::ModModule, (TextRange, String)> {
    check_size(text).map_err(|message| (TextRange::default(), message))?;
    match ruff_python_parser::parse_module(text) {
        Ok(parsed) => Ok(parsed.into_syntax()),
        Err(error) => {
            let text = error.error.to_string();
            let mut letters = text.chars();
            let first = letters.next().map(|letter| letter.to_ascii_lowercase());
            Err((
                error.location,
                format!("invalid syntax: {}", first.into_iter().chain(letters).collect::<String>()),
            ))
        }
    }
}

/// Calls `f` on each statement, and on those inside it, but not on those of a function or a class.
pub fn walk<'a>(statements: &'a [Stmt], f: &mut impl FnMut(&'a Stmt)) {
    for statement in statements {
        f(statement);
        match statement {
            Stmt::If(choice) if is_main_test(&choice.test) => {}
            Stmt::If(choice) => {
                walk(&choice.body, f);
                choice.elif_else_clauses.iter().for_each(|clause| walk(&clause.body, f));
            }
            Stmt::For(ast::StmtFor { body, orelse, .. })
            | Stmt::While(ast::StmtWhile { body, orelse, .. }) => {
                [body, orelse].into_iter().for_each(|block| walk(block, f));
            }
            Stmt::With(with) => walk(&with.body, f),
            Stmt::Try(attempt) => {
                let blocks = std::iter::once(&attempt.body[..]).chain(handlers(attempt));
                blocks.chain([&attempt.orelse[..], &attempt.finalbody]).for_each(|block| walk(block, f));
            }
            Stmt::Match(choice) => choice.cases.iter().for_each(|case| walk(&case.body, f)),
            _ => {}
        }
    }
}

/// The body of each `except`.
pub fn handlers(attempt: &ast::StmtTry) -> impl Iterator<Item = &[Stmt]> {
    attempt.handlers.iter().map(|ast::ExceptHandler::ExceptHandler(handler)| &handler.body[..])
}

/// Each name that a block imports, with the module that it comes from.
pub fn imports(block: &[Stmt]) -> Vec<(&str, &str)> {
    let mut all = Vec::new();
    walk(block, &mut |statement| match statement {
        Stmt::Import(import) => {
            all.extend(import.names.iter().map(|alias| (imported_name(alias), alias.name.as_str())))
        }
        Stmt::ImportFrom(import) => {
            all.extend(
                import
                    .names
                    .iter()
                    .map(|alias| (imported_name(alias), import.module.as_deref().unwrap_or(&alias.name))),
            );
        }
        _ => {}
    });
    all
}

/// The first `break` of the loop with this body.
pub fn own_break(body: &[Stmt]) -> Option<&Stmt> {
    body.iter().find_map(|statement| match statement {
        Stmt::Break(_) => Some(statement),
        Stmt::If(choice) => own_break(&choice.body)
            .or_else(|| choice.elif_else_clauses.iter().find_map(|clause| own_break(&clause.body))),
        Stmt::With(with) => own_break(&with.body),
        _ => None,
    })
}

/// Whether a module imports TileLang. The Python package's own imports, whose names start with `_`, do not count.
pub fn imports_tilelang(statements: &[Stmt]) -> bool {
    let (mut found, is_tilelang) = (false, |path: &str| path.split('.').next() == Some("tilelang"));
    walk(statements, &mut |statement| {
        found |= match statement {
            Stmt::Import(import) => import
                .names
                .iter()
                .any(|alias| is_tilelang(&alias.name) && !imported_name(alias).starts_with('_')),
            Stmt::ImportFrom(import) => import.module.as_deref().is_some_and(is_tilelang),
            _ => false,
        }
    });
    found
}

fn is_main_test(test: &Expr) -> bool {
    matches!(test, Expr::Compare(test)
        if test.ops[..] == [ast::CmpOp::Eq] && test.left.as_name_expr().is_some_and(|name| name.id == "__name__"))
}

/// The name that an import binds.
pub fn imported_name(alias: &ast::Alias) -> &str {
    alias
        .asname
        .as_ref()
        .map_or_else(|| alias.name.split('.').next().unwrap_or_default(), |name| name.as_str())
}

/// What an annotation or a decorator is, without its arguments: `T.Tensor` of `T.Tensor((M, N))`.
pub fn head(expr: &Expr) -> &Expr {
    match expr {
        Expr::Call(call) => &call.func,
        Expr::Subscript(subscript) => &subscript.value,
        _ => expr,
    }
}

/// The last name in a dotted one.
pub fn last_name(expr: &Expr) -> &str {
    match head(expr) {
        Expr::Attribute(attribute) => &attribute.attr,
        Expr::Name(name) => &name.id,
        _ => "",
    }
}

/// The element type in a tensor's annotation, if it is a bare name: `dtype` of `T.Tensor((M, N), dtype)`.
pub fn element_type_name(annotation: &Expr) -> Option<&str> {
    let position = match last_name(annotation) {
        "Tensor" | "Buffer" => 1,
        "StridedTensor" => 2,
        _ => return None,
    };
    let written = match annotation {
        Expr::Call(call) => call.arguments.find_argument_value("dtype", position),
        Expr::Subscript(subscript) => subscript.slice.as_tuple_expr()?.elts.get(position),
        _ => None,
    };
    Some(&written?.as_name_expr()?.id)
}

/// Whether a function's body defines a kernel function, so that it is a factory.
pub fn defines_kernel(body: &[Stmt]) -> bool {
    let mut found = false;
    walk(body, &mut |statement| {
        if let Stmt::FunctionDef(inner) = statement {
            found |=
                inner.decorator_list.iter().any(|decorator| last_name(&decorator.expression) == "prim_func");
            found |= defines_kernel(&inner.body);
        }
    });
    found
}

/// Whether one of a body's own statements is `... = T.make_tensor(name, ...)`.
pub fn is_made_a_tensor(body: &[Stmt], name: &str) -> bool {
    let calls = body.iter().filter_map(|statement| statement.as_assign_stmt()?.value.as_call_expr());
    let mut pointers = calls
        .filter(|call| last_name(&call.func) == "make_tensor")
        .flat_map(|call| call.arguments.args.first());
    pointers.any(|pointer| pointer.as_name_expr().is_some_and(|pointer| pointer.id == name))
}

/// The names that a function's body annotates without giving them a value, as in `x: T.Tensor(...)`.
pub fn annotated_names(body: &[Stmt]) -> Vec<(&str, &Expr)> {
    let mut names = Vec::new();
    walk(body, &mut |statement| {
        if let Stmt::AnnAssign(ast::StmtAnnAssign { target, annotation, value: None, .. }) = statement {
            names.extend(target.as_name_expr().map(|name| (name.id.as_str(), &**annotation)));
        }
    });
    names
}
