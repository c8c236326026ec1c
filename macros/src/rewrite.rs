//! Rewrites expressions and `let`.
//!
//! ```text
//! let mut s = 0.0;          let s = 0.0; let mut s = Bind(s).wavetile_variable(..);
//! s += x[i] / 2;      ->    s.wavetile_update(Pair(x[i], 2).wavetile_div(), |s, more| *s += more);
//! y[i] = s;                 y.wavetile_store(i, *s);
//! ```

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, BinOp, Error, Expr, Ident, Lit, Pat, Result, Stmt, Token, Type, parse_quote,
    parse_quote_spanned,
};

use crate::kernel::{name_of, text};

pub struct Rewriter {
    /// The builder, by the user's name and by one that nothing can shadow.
    pub named: Ident,
    pub builder: Ident,
    /// Whether this is inside a kernel. Outside, statements are Rust's own.
    pub in_kernel: bool,
    /// Whether this is in a closure of ours, and whether the innermost loop has become one.
    pub in_closure: bool,
    pub in_loop: bool,
    /// How many `?`, and how many `break` and `continue`, have been met that leave the closure they are in.
    pub tries: usize,
    pub jumps: usize,
    /// The names in scope, each with whether it is a `let mut` that has become a variable.
    pub names: Vec<(Ident, bool)>,
    errors: Vec<Error>,
}

/// The lints that rewritten code would meet, through no fault of its writer.
pub fn allowances() -> TokenStream {
    quote! {
        #[allow(unreachable_code, unused_braces, unused_parens)]
        #[allow(clippy::diverging_sub_expression, clippy::double_parens, clippy::explicit_auto_deref, clippy::let_unit_value)]
        #[allow(clippy::needless_borrow, clippy::needless_question_mark, clippy::redundant_closure, clippy::unit_arg)]
        #[allow(clippy::borrow_deref_ref, clippy::needless_return, clippy::redundant_closure_call, clippy::unused_unit)]
    }
}

/// Takes `#[comptime]` off, and says whether it was there.
pub fn is_comptime(attributes: &mut Vec<Attribute>) -> bool {
    attributes.extract_if(.., |attribute| attribute.path().is_ident("comptime")).count() > 0
}

/// The literal that an expression is, but for a sign.
fn literal(expr: &Expr) -> Option<&Lit> {
    match expr {
        Expr::Lit(literal) => Some(&literal.lit),
        Expr::Unary(syn::ExprUnary { op: syn::UnOp::Neg(_), expr, .. })
        | Expr::Paren(syn::ExprParen { expr, .. })
        | Expr::Group(syn::ExprGroup { expr, .. }) => literal(expr),
        _ => None,
    }
}

/// Whether rustc has yet to choose an expression's type, as it does for `2` and `2 * 3`.
fn is_untyped(expr: &Expr) -> bool {
    match expr {
        Expr::Binary(binary) => is_untyped(&binary.left) && is_untyped(&binary.right),
        Expr::Paren(inner) => is_untyped(&inner.expr),
        _ => literal(expr).is_some_and(|literal| {
            matches!(literal, Lit::Int(_) | Lit::Float(_)) && literal.suffix().is_empty()
        }),
    }
}

/// The names that a pattern binds, each with whether it was `mut`. With `takes_mut`, it is so no longer.
struct Bindings {
    takes_mut: bool,
    found: Vec<(Ident, bool)>,
}

impl VisitMut for Bindings {
    fn visit_pat_ident_mut(&mut self, pattern: &mut syn::PatIdent) {
        let is_taken = self.takes_mut && pattern.by_ref.is_none() && pattern.mutability.take().is_some();
        self.found.extend(
            (!text(&pattern.ident).starts_with(char::is_uppercase))
                .then(|| (pattern.ident.clone(), is_taken)),
        );
        visit_mut::visit_pat_ident_mut(self, pattern);
    }
}

impl Rewriter {
    pub fn new(named: Ident, in_kernel: bool) -> Rewriter {
        let (in_closure, in_loop, tries, jumps, names, errors) = Default::default();
        let builder = Ident::new("builder", Span::mixed_site());
        Rewriter { named, builder, in_kernel, in_closure, in_loop, tries, jumps, names, errors }
    }

    /// What rewritten statements need before them.
    pub fn prologue(&self) -> Vec<Stmt> {
        let Rewriter { named, builder, .. } = self;
        parse_quote! {
            #[allow(unused_imports)]
            use ::wavetile::builder::expansion::methods::*;
            #[allow(unused_variables)]
            let #builder: &::wavetile::builder::Builder = #named;
        }
    }

    pub fn refuse(&mut self, place: &impl quote::ToTokens, message: &str) {
        self.errors.push(Error::new_spanned(place, message));
    }

    pub fn finish(self) -> Result<()> {
        let joined = self.errors.into_iter().reduce(|mut all, error| {
            all.combine(error);
            all
        });
        joined.map_or(Ok(()), Err)
    }

    /// Runs with names that go out of scope afterwards.
    pub fn scoped<T>(&mut self, run: impl FnOnce(&mut Self) -> T) -> T {
        let count = self.names.len();
        let result = run(self);
        self.names.truncate(count);
        result
    }

    /// Brings a pattern's names into scope, and gives the statements that name its tiles and make its variables.
    pub fn declare(&mut self, pattern: &mut Pat, is_typed: bool) -> Vec<Stmt> {
        let mut bindings = Bindings { takes_mut: self.in_kernel, found: Vec::new() };
        bindings.visit_pat_mut(pattern);
        let builder = &self.builder;
        let statement = |(name, is_variable): &(Ident, bool)| -> Stmt {
            let (title, span) = (text(name), name.span());
            if *is_variable {
                return parse_quote_spanned! {span=>
                    #[allow(unused_mut)]
                    let mut #name = ::wavetile::builder::expansion::Bind(#name).wavetile_variable(#builder, #title, #is_typed);
                };
            }
            parse_quote_spanned!(span=> ::wavetile::builder::expansion::Bind(&#name).wavetile_name(#title);)
        };
        let statements =
            bindings.found.iter().filter(|(name, _)| !text(name).starts_with('_')).map(statement).collect();
        self.names.extend(bindings.found.into_iter().map(|(name, is_variable)| {
            let is_variable = is_variable && !text(&name).starts_with('_');
            (name, is_variable)
        }));
        statements
    }

    fn variable(&self, expr: &Expr) -> Option<Ident> {
        let name = name_of(expr)?;
        self.names
            .iter()
            .rfind(|(known, _)| known == name)
            .filter(|(_, is_variable)| *is_variable)
            .map(|_| name.clone())
    }

    fn local(&mut self, local: &mut syn::Local) -> Vec<Stmt> {
        let is_plain = is_comptime(&mut local.attrs) || local.init.is_none();
        let is_typed = matches!(local.pat, Pat::Type(_))
            || !local.init.as_ref().is_some_and(|init| is_all_untyped(&init.expr));
        local.init.iter_mut().for_each(|init| self.visit_local_init_mut(init));
        if is_plain {
            self.visit_pat_mut(&mut local.pat);
            return Vec::new();
        }
        let conditions: Vec<&Attribute> =
            local.attrs.iter().filter(|attribute| attribute.path().is_ident("cfg")).collect();
        let statements = self.declare(&mut local.pat, is_typed);
        statements.into_iter().map(|statement| parse_quote!(#(#conditions)* #statement)).collect()
    }

    /// `left = right`, if `left` is or has a variable or an element.
    fn assignment(&mut self, left: &mut Expr, right: &Expr, span: Span) -> Option<Expr> {
        match left {
            _ if let Some(name) = self.variable(left) => {
                Some(parse_quote_spanned!(span=> #name.wavetile_set(#right)))
            }
            Expr::Index(syn::ExprIndex { expr, index, .. }) => {
                [&mut *expr, &mut *index].into_iter().for_each(|part| self.visit_expr_mut(part));
                Some(parse_quote_spanned!(span=> #expr.wavetile_store(#index, #right)))
            }
            Expr::Tuple(tuple) => {
                let parts: Vec<Ident> = (0..tuple.elems.len())
                    .map(|nth| format_ident!("part{nth}", span = Span::mixed_site()))
                    .collect();
                let each = |(left, part): (&mut Expr, &Ident)| {
                    self.assignment(left, &parse_quote!(#part), span)
                        .unwrap_or_else(|| parse_quote!(#left = #part))
                };
                let assignments: Vec<Expr> = tuple.elems.iter_mut().zip(&parts).map(each).collect();
                Some(parse_quote_spanned!(span=> { let (#(#parts,)*) = #right; #(#assignments;)* }))
            }
            _ => {
                self.visit_expr_mut(left);
                None
            }
        }
    }

    /// `left op= right`.
    fn update(&mut self, syn::ExprBinary { left, op, right, .. }: &mut syn::ExprBinary) -> Expr {
        let (span, [old, more]) =
            (op.span(), ["old", "more"].map(|name| Ident::new(name, Span::mixed_site())));
        let applied = |target: TokenStream, operand: TokenStream| match op {
            BinOp::DivAssign(_) => {
                quote_spanned!(span=> ::wavetile::builder::expansion::Pair(&mut #target, #operand).wavetile_div_assign())
            }
            BinOp::RemAssign(_) => {
                quote_spanned!(span=> ::wavetile::builder::expansion::Pair(&mut #target, #operand).wavetile_rem_assign())
            }
            _ => quote!(#target #op #operand),
        };
        let change = applied(quote_spanned!(span=> *#old), quote!(#more));
        self.visit_expr_mut(right);
        if let Some(name) = self.variable(left) {
            return parse_quote_spanned!(span=> #name.wavetile_update(#right, |#old, #more| #change));
        }
        self.visit_expr_mut(left);
        match &**left {
            Expr::Index(syn::ExprIndex { expr, index, .. }) => {
                parse_quote_spanned!(span=> #expr.wavetile_update_at(#index, #right, |#old, #more| #change))
            }
            _ => Expr::Verbatim(applied(quote!(#left), quote!(#right))),
        }
    }

    fn binary(&mut self, binary: &mut syn::ExprBinary) -> Option<Expr> {
        use BinOp::*;
        let (is_left_untyped, is_right_untyped) = (is_untyped(&binary.left), is_untyped(&binary.right));
        let (name, by_reference) = match binary.op {
            And(_) | Or(_) => return self.logic(binary),
            Eq(_) => ("eq", true),
            Ne(_) => ("ne", true),
            Lt(_) => ("lt", true),
            Le(_) => ("le", true),
            Gt(_) => ("gt", true),
            Ge(_) => ("ge", true),
            Div(_) => ("div", false),
            Rem(_) => ("rem", false),
            // rustc cannot tell the type of `2 * value` by itself, since any type of number might be meant.
            Add(_) if is_left_untyped => ("add", false),
            Sub(_) if is_left_untyped => ("sub", false),
            Mul(_) if is_left_untyped => ("mul", false),
            Add(_) | Sub(_) | Mul(_) | BitAnd(_) | BitOr(_) | BitXor(_) | Shl(_) | Shr(_) => ("", false),
            _ => return Some(self.update(binary)),
        };
        visit_mut::visit_expr_binary_mut(self, binary);
        let syn::ExprBinary { left, op, right, .. } = binary;
        let (method, span) = (format_ident!("wavetile_{name}", span = op.span()), op.span());
        let operands =
            if by_reference { quote_spanned!(span=> &(#left), &(#right)) } else { quote!(#left, #right) };
        let is_rusts = name.is_empty() || is_left_untyped && is_right_untyped;
        (!is_rusts)
            .then(|| parse_quote_spanned!(span=> ::wavetile::builder::expansion::Pair(#operands).#method()))
    }

    /// The standard macros whose arguments are expressions. `assert!` and `println!` act when the kernel runs.
    fn standard_macro(&mut self, call: &mut syn::Macro) -> Option<Expr> {
        let name = text(&call.path.segments.last()?.ident);
        let known = [
            "assert",
            "assert_eq",
            "assert_ne",
            "println",
            "eprintln",
            "format",
            "format_args",
            "panic",
            "vec",
        ];
        let parsed = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated).ok();
        let mut arguments = Vec::from_iter(parsed.filter(|_| known.contains(&&*name))?);
        let (builder, span) = (self.builder.clone(), call.path.span());
        if let (Some(op), [left, right, ..]) = (name.strip_prefix("assert_"), &arguments[..]) {
            let test = if op == "eq" {
                parse_quote_spanned!(span=> #left == #right)
            } else {
                parse_quote_spanned!(span=> #left != #right)
            };
            arguments.splice(..2, [test]);
        }
        let quoted = arguments.first().map(|test| {
            test.span().source_text().filter(|text| text.contains(' ')).unwrap_or(quote!(#test).to_string())
        });
        for argument in &mut arguments {
            // `name = value` is an argument of a format string.
            self.visit_expr_mut(if let Expr::Assign(named) = argument { &mut named.right } else { argument });
        }
        let message = |arguments: &[Expr]| match arguments {
            [] => quote!(""),
            _ => quote!(::core::format_args!(#(#arguments),*)),
        };
        match &arguments[..] {
            [test, rest @ ..] if name.starts_with("assert") => {
                let message = message(rest);
                Some(parse_quote_spanned!(span=> #builder.assert(#test, #quoted, #message)))
            }
            _ if name == "println" && self.in_kernel => {
                let message = message(&arguments);
                Some(parse_quote_spanned!(span=> #builder.print(#message)))
            }
            _ => {
                call.tokens = quote!(#(#arguments),*);
                None
            }
        }
    }

    fn rewritten(&mut self, expr: &mut Expr) -> Option<Expr> {
        match expr {
            _ if let Some(name) = self.variable(expr) => {
                return Some(parse_quote_spanned!(name.span()=> (*#name)));
            }
            Expr::Binary(binary) => return self.binary(binary),
            Expr::Macro(call) => return self.standard_macro(&mut call.mac),
            Expr::Assign(assign) => {
                self.visit_expr_mut(&mut assign.right);
                return self.assignment(&mut assign.left, &assign.right, assign.eq_token.span());
            }
            Expr::Repeat(repeat) => self.visit_expr_mut(&mut repeat.expr),
            Expr::Const(_) => {}
            Expr::Cast(cast) => {
                let is_rusts = is_comptime(&mut cast.attrs)
                    || literal(&cast.expr).is_some()
                    || !matches!(*cast.ty, Type::Path(_));
                self.visit_expr_mut(&mut cast.expr);
                let syn::ExprCast { expr, ty, as_token, .. } = cast;
                let is_index = matches!(&**ty, Type::Path(path) if path.path.is_ident("usize") || path.path.is_ident("isize"));
                let method =
                    Ident::new(if is_index { "wavetile_index" } else { "wavetile_cast" }, as_token.span);
                return (!is_rusts).then(|| parse_quote_spanned!(as_token.span=> ::wavetile::builder::expansion::Bind(#expr).#method::<#ty>()));
            }
            Expr::Range(range) => {
                visit_mut::visit_expr_range_mut(self, range);
                if let (Some(start), Some(end), syn::RangeLimits::HalfOpen(dots)) =
                    (&range.start, &range.end, &range.limits)
                    && !(is_untyped(start) && is_untyped(end))
                {
                    return Some(
                        parse_quote_spanned!(dots.span()=> ::wavetile::builder::expansion::Pair(#start, #end).wavetile_range()),
                    );
                }
            }
            _ => return self.control(expr),
        }
        None
    }
}

/// Whether an expression, or each part of a tuple, is a literal with no type.
fn is_all_untyped(expr: &Expr) -> bool {
    if let Expr::Tuple(tuple) = expr { tuple.elems.iter().all(is_untyped) } else { is_untyped(expr) }
}

impl VisitMut for Rewriter {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        if let Some(new) = self.rewritten(expr) {
            *expr = new;
        }
    }

    fn visit_block_mut(&mut self, block: &mut syn::Block) {
        self.scoped(|this| {
            for mut statement in std::mem::take(&mut block.stmts) {
                let mut after = Vec::new();
                match &mut statement {
                    Stmt::Local(local) => after = this.local(local),
                    Stmt::Expr(expr, _) => this.visit_expr_mut(expr),
                    Stmt::Macro(call) => {
                        if let Some(new) = this.standard_macro(&mut call.mac) {
                            statement = parse_quote!(#new;);
                        }
                    }
                    _ => {}
                }
                block.stmts.push(statement);
                block.stmts.append(&mut after);
            }
        });
    }

    fn visit_pat_ident_mut(&mut self, pattern: &mut syn::PatIdent) {
        self.names.push((pattern.ident.clone(), false));
        visit_mut::visit_pat_ident_mut(self, pattern);
    }

    fn visit_arm_mut(&mut self, arm: &mut syn::Arm) {
        self.scoped(|this| visit_mut::visit_arm_mut(this, arm));
        arm.comma.get_or_insert_default();
    }

    fn visit_expr_let_mut(&mut self, binding: &mut syn::ExprLet) {
        self.visit_expr_mut(&mut binding.expr);
        self.visit_pat_mut(&mut binding.pat);
    }

    fn visit_field_value_mut(&mut self, field: &mut syn::FieldValue) {
        if self.variable(&field.expr).is_some() {
            field.colon_token.get_or_insert_default();
        }
        self.visit_expr_mut(&mut field.expr);
    }

    // What is in these is evaluated by rustc.
    fn visit_item_mut(&mut self, _: &mut syn::Item) {}

    fn visit_type_mut(&mut self, _: &mut Type) {}

    fn visit_generic_argument_mut(&mut self, _: &mut syn::GenericArgument) {}

    fn visit_attribute_mut(&mut self, _: &mut Attribute) {}
}
