//! `#[device]`: a function that kernels call, which is built in place.

use proc_macro2::TokenStream;
use quote::quote;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, FnArg, Ident, ItemFn, Pat, Result, Type, parse_quote};

use crate::rewrite::{Rewriter, allowances};

/// The last name in a type's path, behind any reference.
pub fn last_name(of: &Type) -> Option<&syn::PathSegment> {
    match of {
        Type::Path(path) => path.path.segments.last(),
        Type::Reference(reference) => last_name(&reference.elem),
        Type::Group(group) => last_name(&group.elem),
        _ => None,
    }
}

/// The name of the parameter that is a `&Builder`.
pub fn builder_of(signature: &syn::Signature) -> Result<Ident> {
    let name = signature.inputs.iter().find_map(|input| match input {
        FnArg::Typed(typed) if last_name(&typed.ty)?.ident == "Builder" => {
            if let Pat::Ident(name) = &*typed.pat { Some(name.ident.clone()) } else { None }
        }
        _ => None,
    });
    name.ok_or_else(|| {
        Error::new_spanned(&signature.ident, "this function needs a first parameter `f: &Builder`")
    })
}

/// Gives the builder and its handles one lifetime, `'b`.
pub struct Lifetimes;

impl VisitMut for Lifetimes {
    fn visit_type_reference_mut(&mut self, reference: &mut syn::TypeReference) {
        if reference.lifetime.is_none()
            && last_name(&reference.elem).is_some_and(|last| last.ident == "Builder")
        {
            reference.lifetime = Some(parse_quote!('b));
        }
        visit_mut::visit_type_reference_mut(self, reference);
    }

    fn visit_type_path_mut(&mut self, path: &mut syn::TypePath) {
        visit_mut::visit_type_path_mut(self, path);
        if let Some(last) = path.path.segments.last_mut()
            && ["Array", "Value", "Pool"].iter().any(|name| last.ident == name)
            && last.arguments.is_none()
        {
            last.arguments = syn::PathArguments::AngleBracketed(parse_quote!(<'b>));
        }
    }
}

pub fn expand(mut function: ItemFn) -> Result<TokenStream> {
    let mut rewriter = Rewriter::new(builder_of(&function.sig)?, true);
    if function.sig.generics.lifetimes().next().is_none() && function.sig.receiver().is_none() {
        function.sig.generics.params.insert(0, parse_quote!('b));
        Lifetimes.visit_signature_mut(&mut function.sig);
    }
    let mut statements = rewriter.prologue();
    for input in &mut function.sig.inputs {
        if let FnArg::Typed(typed) = input {
            statements.extend(rewriter.declare(&mut typed.pat, true));
        }
    }
    rewriter.visit_block_mut(&mut function.block);
    statements.append(&mut function.block.stmts);
    function.block.stmts = statements;
    let allowances = allowances();
    rewriter.finish().map(|()| quote!(#allowances #function))
}
