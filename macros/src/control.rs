//! Rewrites loops and conditions. Each body becomes a closure, which rustc keeps from changing what is outside it.
//!
//! ```text
//! for i in 0..n {                  f.serial(f.range(0, n), |i| {
//!     if x[i] < 0.0 { break }  ->      branch(x[i] < 0.0, f, || return Err(jump(f, true)), || Ok(()))?;
//! }                                    Ok(()) })
//! ```

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{BinOp, Block, Expr, Stmt, parse_quote, parse_quote_spanned};

use crate::kernel::name_of;
use crate::rewrite::{Rewriter, is_comptime};

/// The builder's methods that take a body last, and so can stand after `in`.
const LOOPS: &[&str] = &["kernel", "parallel", "persistent", "pipelined", "scope", "serial", "unrolled"];

/// Whether a condition binds a pattern, so that only rustc can run it.
fn has_let(condition: &Expr) -> bool {
    match condition {
        Expr::Binary(binary) => {
            matches!(binary.op, BinOp::And(_)) && (has_let(&binary.left) || has_let(&binary.right))
        }
        _ => matches!(condition, Expr::Let(_)),
    }
}

/// Whether a block's value is that of its last expression, and not `()` or nothing at all.
fn has_value(block: &Block) -> bool {
    matches!(block.stmts.last(), Some(Stmt::Expr(last, None)) if !matches!(last, Expr::Break(_) | Expr::Continue(_) | Expr::Return(_)))
}

impl Rewriter {
    /// Rewrites what is about to be put in a closure of ours.
    fn enclosed<T>(&mut self, run: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.in_closure, true);
        let result = self.scoped(run);
        self.in_closure = outer;
        result
    }

    /// Rewrites the body of a loop, which `is_built` if it is to be a closure.
    fn loop_body<T>(&mut self, is_built: bool, run: impl FnOnce(&mut Self) -> T) -> T {
        let outer = (std::mem::replace(&mut self.in_loop, is_built), self.jumps);
        let result = if is_built { self.enclosed(run) } else { self.scoped(run) };
        (self.in_loop, self.jumps) = outer;
        result
    }

    /// A loop's call, given the closure of its body.
    fn built_loop(
        &mut self,
        mut pattern: Option<&mut syn::Pat>,
        body: &mut Block,
        span: Span,
        call: impl FnOnce(TokenStream) -> TokenStream,
    ) -> Expr {
        let tries = self.tries;
        self.loop_body(true, |this| {
            pattern.iter_mut().for_each(|pattern| this.visit_pat_mut(pattern));
            this.visit_block_mut(body);
        });
        let call = call(
            quote_spanned!(span=> |#pattern| -> ::wavetile::Result<()> { let () = #body; ::core::result::Result::Ok(()) }),
        );
        if self.tries > tries {
            parse_quote_spanned!(span=> { #call?; })
        } else {
            parse_quote_spanned!(span=> { _ = #call; })
        }
    }

    /// A range, perhaps with `step_by` and `rev`, as the builder's `Steps`.
    fn steps(&mut self, expr: &mut Expr) -> Option<Expr> {
        let builder = self.builder.clone();
        match expr {
            Expr::Paren(syn::ExprParen { expr, .. }) | Expr::Group(syn::ExprGroup { expr, .. }) => {
                self.steps(expr)
            }
            Expr::Range(syn::ExprRange { start: Some(start), end: Some(end), limits, .. }) => {
                [&mut *start, &mut *end].into_iter().for_each(|bound| self.visit_expr_mut(bound));
                Some(match limits {
                    syn::RangeLimits::HalfOpen(_) => {
                        parse_quote_spanned!(limits.span()=> #builder.range(#start, #end))
                    }
                    syn::RangeLimits::Closed(_) => {
                        parse_quote_spanned!(limits.span()=> #builder.range(#start, #builder.constant(#end) + 1))
                    }
                })
            }
            Expr::MethodCall(call) if call.method == "step_by" || call.method == "rev" => {
                *call.receiver = self.steps(&mut call.receiver)?;
                call.args.iter_mut().for_each(|argument| self.visit_expr_mut(argument));
                Some(expr.clone())
            }
            _ => None,
        }
    }

    fn is_builders(&self, call: &syn::ExprMethodCall) -> bool {
        name_of(&call.receiver) == Some(&self.named) && LOOPS.iter().any(|name| call.method == name)
    }

    fn for_loop(&mut self, each: &mut syn::ExprForLoop) -> Option<Expr> {
        let (builder, span, is_rusts) =
            (self.builder.clone(), each.for_token.span, is_comptime(&mut each.attrs));
        let syn::ExprForLoop { pat, expr, body, .. } = each;
        if let Expr::MethodCall(call) = &mut **expr
            && self.is_builders(call)
        {
            for argument in &mut call.args {
                match self.steps(argument) {
                    Some(steps) => *argument = steps,
                    None => self.visit_expr_mut(argument),
                }
            }
            let (outer, syn::ExprMethodCall { receiver, method, args, .. }) =
                (std::mem::replace(&mut self.in_kernel, true), call);
            let args = args.iter();
            let built = self.built_loop(
                Some(pat),
                body,
                span,
                |closure| quote!(#receiver.#method(#(#args,)* #closure)),
            );
            self.in_kernel = outer;
            return Some(built);
        }
        let is_built = self.in_kernel && !is_rusts;
        if let Some(steps) = is_built.then(|| self.steps(expr)).flatten() {
            return Some(self.built_loop(
                Some(pat),
                body,
                span,
                |closure| quote_spanned!(span=> #builder.serial(#steps, #closure)),
            ));
        }
        self.visit_expr_mut(expr);
        if is_built {
            let call = |closure| quote_spanned!(span=> ::wavetile::builder::expansion::each(#builder, #expr, #closure));
            return Some(self.built_loop(Some(pat), body, span, call));
        }
        self.loop_body(false, |this| {
            this.visit_pat_mut(pat);
            this.visit_block_mut(body);
        });
        None
    }

    fn while_loop(
        &mut self,
        is_rusts: bool,
        condition: &mut Expr,
        body: &mut Block,
        span: Span,
    ) -> Option<Expr> {
        let (builder, is_built) = (self.builder.clone(), self.in_kernel && !is_rusts && !has_let(condition));
        if !is_built {
            self.loop_body(false, |this| {
                this.visit_expr_mut(condition);
                this.visit_block_mut(body);
            });
            return None;
        }
        self.enclosed(|this| this.visit_expr_mut(condition));
        Some(self.built_loop(
            None,
            body,
            span,
            |closure| quote_spanned!(span=> #builder.repeat_while(|| #condition, #closure)),
        ))
    }

    fn condition(&mut self, choice: &mut syn::ExprIf) -> Option<Expr> {
        if is_comptime(&mut choice.attrs) || !self.in_kernel || has_let(&choice.cond) {
            self.scoped(|this| {
                this.visit_expr_mut(&mut choice.cond);
                this.visit_block_mut(&mut choice.then_branch);
            });
            if let Some((_, otherwise)) = &mut choice.else_branch {
                self.visit_expr_mut(otherwise);
            }
            return None;
        }
        self.visit_expr_mut(&mut choice.cond);
        let mut otherwise: Block = match choice.else_branch.take().map(|(_, otherwise)| *otherwise) {
            None => parse_quote!({}),
            Some(Expr::Block(block)) => block.block,
            Some(other) => parse_quote!({ #other }),
        };
        let syn::ExprIf { cond, then_branch, if_token, .. } = choice;
        // A side that ends in a jump has no type of its own, so it is given one.
        let values = [has_value(then_branch), has_value(&otherwise)];
        let exits = (self.tries, self.jumps);
        [&mut *then_branch, &mut otherwise]
            .into_iter()
            .for_each(|side| self.enclosed(|this| this.visit_block_mut(side)));
        let (builder, span) = (&self.builder, if_token.span);
        if exits == (self.tries, self.jumps) {
            return Some(
                parse_quote_spanned!(span=> { (#cond).wavetile_either(#builder, || #then_branch, || #otherwise) }),
            );
        }
        let method = match values {
            [true, true] => quote_spanned!(span=> wavetile_branch),
            [false, false] => quote_spanned!(span=> wavetile_branch_alike::<()>),
            _ => quote_spanned!(span=> wavetile_branch_alike),
        };
        let ok = quote!(::core::result::Result::Ok);
        Some(
            parse_quote_spanned!(span=> { (#cond).#method(#builder, || #ok(#then_branch), || #ok(#otherwise))? }),
        )
    }

    /// `&&` and `||`.
    pub fn logic(&mut self, binary: &mut syn::ExprBinary) -> Option<Expr> {
        let (tries, is_rusts) = (self.tries, has_let(&binary.left) || has_let(&binary.right));
        visit_mut::visit_expr_binary_mut(self, binary);
        let syn::ExprBinary { left, op, right, .. } = binary;
        let (builder, is_and) = (&self.builder, matches!(op, BinOp::And(_)));
        (!is_rusts && tries == self.tries)
            .then(|| parse_quote_spanned!(op.span()=> (#left).wavetile_logic(#builder, #is_and, || #right)))
    }

    fn jump(&mut self, jump: &Expr, is_plain: bool) -> Option<Expr> {
        if !self.in_loop {
            return None;
        }
        if !is_plain {
            self.refuse(jump, "in a kernel, `break` and `continue` take no label and no value");
        }
        self.jumps += 1;
        let (builder, leaves) = (&self.builder, matches!(jump, Expr::Break(_)));
        Some(
            parse_quote_spanned!(jump.span()=> return ::core::result::Result::Err(::wavetile::builder::expansion::jump(#builder, #leaves))),
        )
    }

    /// Rewrites any other expression, and gives what replaces it, if anything does.
    pub fn control(&mut self, expr: &mut Expr) -> Option<Expr> {
        match expr {
            Expr::If(choice) => return self.condition(choice),
            Expr::ForLoop(each) => return self.for_loop(each),
            Expr::While(repeat) => {
                return self.while_loop(
                    is_comptime(&mut repeat.attrs),
                    &mut repeat.cond,
                    &mut repeat.body,
                    repeat.while_token.span,
                );
            }
            Expr::Loop(repeat) => {
                return self.while_loop(
                    is_comptime(&mut repeat.attrs),
                    &mut parse_quote!(true),
                    &mut repeat.body,
                    repeat.loop_token.span,
                );
            }
            Expr::Break(syn::ExprBreak { label, expr: value, .. }) if self.in_loop => {
                let is_plain = label.is_none() && value.is_none();
                return self.jump(expr, is_plain);
            }
            Expr::Continue(jump) => {
                let is_plain = jump.label.is_none();
                return self.jump(expr, is_plain);
            }
            Expr::Closure(closure) => {
                let outer = (self.in_closure, self.in_loop, self.tries);
                (self.in_closure, self.in_loop) = (false, false);
                self.scoped(|this| visit_mut::visit_expr_closure_mut(this, closure));
                (self.in_closure, self.in_loop, self.tries) = outer;
                return None;
            }
            Expr::MethodCall(call) if self.is_builders(call) => {
                let outer = std::mem::replace(&mut self.in_kernel, true);
                visit_mut::visit_expr_method_call_mut(self, call);
                self.in_kernel = outer;
                return None;
            }
            Expr::Try(_) => self.tries += 1,
            Expr::Return(exit) if self.in_closure => {
                self.tries += 1;
                let is_error = |value: &Expr| matches!(value, Expr::Call(call) if name_of(&call.func).is_some_and(|name| name == "Err"));
                if !exit.expr.as_deref().is_some_and(is_error) {
                    self.refuse(exit, "only an `Err` can be returned from inside a loop or a condition; put the rest under an `else`");
                }
            }
            _ => {}
        }
        visit_mut::visit_expr_mut(self, expr);
        None
    }
}
