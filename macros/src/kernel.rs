//! `#[kernel]`: a function becomes a type, which has its source and a typed launch.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Error, Expr, FnArg, GenericArgument, Ident, ItemFn, Pat, PathArguments, Result, ReturnType, Token, Type,
    parse_quote,
};

use crate::device::{builder_of, last_name};
use crate::parameters::Parameters;
use crate::rewrite::{Rewriter, allowances};

pub fn text(name: &Ident) -> String {
    name.unraw().to_string()
}

/// A run-time parameter.
struct Input {
    name: Ident,
    /// Its type as it is written, without a tensor's element type and shape.
    written: Type,
    kind: Kind,
}

enum Kind {
    Tensor { dtype: Box<Expr>, shape: Vec<Expr>, strides: Option<Vec<Expr>>, is_large: bool },
    Scalar,
    Weights,
}

fn bare(mut of: &Type) -> Type {
    while let Type::Reference(syn::TypeReference { elem, .. }) | Type::Group(syn::TypeGroup { elem, .. }) = of
    {
        of = elem;
    }
    let mut of = of.clone();
    if let Type::Path(path) = &mut of {
        path.path.segments.last_mut().into_iter().for_each(|last| last.arguments = PathArguments::None);
    }
    of
}

/// The name that an expression is, if it is only that.
pub fn name_of(expr: &Expr) -> Option<&Ident> {
    if let Expr::Path(path) = expr { path.path.get_ident().filter(|_| path.qself.is_none()) } else { None }
}

impl Input {
    fn parse(input: &FnArg, parameters: &Parameters) -> Result<Input> {
        let FnArg::Typed(typed) = input else {
            return Err(Error::new_spanned(input, "a kernel is not a method"));
        };
        let Pat::Ident(pattern) = &*typed.pat else {
            return Err(Error::new_spanned(&typed.pat, "expected a name"));
        };
        let last = last_name(&typed.ty)
            .ok_or_else(|| Error::new_spanned(&typed.ty, "expected a `Tensor`, a number or `Params`"))?;
        let kind = match &last.arguments {
            _ if last.ident == "Params" => Kind::Weights,
            _ if last.ident != "Tensor" => Kind::Scalar,
            PathArguments::AngleBracketed(given) if !given.args.is_empty() => {
                let mut items = given.args.iter().map(|item| syn::parse2::<Expr>(quote!(#item)));
                let element = items.next().expect("there is one")?;
                let is_value = match (&given.args[0], &element) {
                    (GenericArgument::Const(_), _) => true,
                    (_, Expr::Path(path)) if path.path.segments.iter().any(|part| part.ident == "DType") => {
                        true
                    }
                    _ => parameters.all().any(|(name, ..)| Some(name) == name_of(&element)),
                };
                let dtype =
                    if is_value { element } else { parse_quote!(<#element as ::wavetile::Element>::DTYPE) };
                let attribute = |name| typed.attrs.iter().find(|attribute| attribute.path().is_ident(name));
                let strides = attribute("strides")
                    .map(|list| list.parse_args_with(Punctuated::<Expr, Token![,]>::parse_terminated));
                Kind::Tensor {
                    dtype: Box::new(dtype),
                    shape: items.collect::<Result<_>>()?,
                    strides: strides.transpose()?.map(Vec::from_iter),
                    is_large: attribute("large").is_some(),
                }
            }
            _ => {
                return Err(Error::new_spanned(
                    last,
                    "give the element type and the extents, as in `Tensor<f32, rows, 64>`",
                ));
            }
        };
        Ok(Input { name: pattern.ident.clone(), written: bare(&typed.ty), kind })
    }
}

/// Finds the names in lower case that a shape uses.
#[derive(Default)]
struct Sizes(Vec<Ident>);

impl VisitMut for Sizes {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Call(call) => call.args.iter_mut().for_each(|argument| self.visit_expr_mut(argument)),
            _ if let Some(name) = name_of(expr) => {
                self.0.extend(text(name).starts_with(char::is_lowercase).then(|| name.clone()))
            }
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }
}

/// Replaces each `Tensor` in a return type.
struct Results(Type);

impl VisitMut for Results {
    fn visit_type_mut(&mut self, of: &mut Type) {
        match last_name(of) {
            Some(last) if last.ident == "Tensor" => *of = self.0.clone(),
            _ => visit_mut::visit_type_mut(self, of),
        }
    }
}

/// What a function returns, without any `Result`, and whether it has one.
fn returned(output: &ReturnType) -> (Type, bool) {
    let ReturnType::Type(_, of) = output else { return (parse_quote!(()), false) };
    match last_name(of).filter(|last| last.ident == "Result").map(|last| &last.arguments) {
        Some(PathArguments::AngleBracketed(given))
            if let Some(GenericArgument::Type(inner)) = given.args.first() =>
        {
            (inner.clone(), true)
        }
        _ => ((**of).clone(), false),
    }
}

/// The statements that declare the parameters, and the extents of a launch's tensors that are compiled in.
fn declarations(
    f: &Ident,
    parameters: &Parameters,
    inputs: &[Input],
    rewriter: &mut Rewriter,
) -> (TokenStream, Vec<TokenStream>) {
    let (mut statements, mut key) = (TokenStream::new(), Vec::new());
    let passed = || inputs.iter().filter(|input| !matches!(input.kind, Kind::Weights));
    for (name, own, has_default) in parameters.all() {
        let source = passed().enumerate().filter(|_| !has_default).find_map(|(position, input)| match &input
            .kind
        {
            Kind::Tensor { shape, .. } => {
                Some((&input.name, position, shape.iter().position(|extent| name_of(extent) == Some(name))?))
            }
            _ => None,
        });
        let title = text(name);
        statements.extend(match source {
            Some((tensor, position, dim)) => {
                key.push(quote!(#tensor.shape().get(#dim).copied().unwrap_or(u64::MAX)));
                let tensor = text(tensor);
                quote_spanned!(name.span()=> let #name: #own = #f.const_size(#title, (#tensor, #position), #dim);)
            }
            None => quote_spanned!(name.span()=> let #name: #own = #f.parameter(#title);),
        });
    }
    let mut known: Vec<Ident> = parameters
        .all()
        .map(|(name, ..)| name)
        .chain(inputs.iter().map(|input| &input.name))
        .cloned()
        .collect();
    for Input { name, written, kind } in inputs {
        let (title, span) = (text(name), name.span());
        let declaration = match kind {
            Kind::Weights => quote_spanned!(span=> ::wavetile::builder::expansion::weights(#f)),
            Kind::Scalar => {
                quote_spanned!(span=> ::wavetile::builder::expansion::scalar::<#written>(#f, #title))
            }
            Kind::Tensor { dtype, shape, strides, is_large } => {
                let (mut lists, mut sizes) = ([Some(shape.clone()), strides.clone()], Sizes::default());
                for extent in lists.iter_mut().flatten().flatten() {
                    sizes.visit_expr_mut(extent);
                    rewriter.visit_expr_mut(extent);
                }
                for size in sizes.0 {
                    if !known.contains(&size) {
                        let (title, method) = (
                            text(&size),
                            Ident::new(if *is_large { "large_size" } else { "size" }, size.span()),
                        );
                        statements.extend(quote_spanned!(size.span()=> let #size = #f.#method(#title);));
                        known.push(size);
                    }
                }
                let method = Ident::new(if strides.is_some() { "strided_tensor" } else { "tensor" }, span);
                let lists = lists.iter().flatten().map(|list| quote!((#(#list,)*)));
                quote_spanned!(span=> #f.#method(#title, #dtype, #(#lists),*))
            }
        };
        statements.extend(quote_spanned!(span=> #[allow(unused_variables)] let #name = #declaration;));
    }
    (statements, key)
}

pub fn expand(parameters: Parameters, function: ItemFn) -> Result<TokenStream> {
    let ItemFn { attrs, vis, sig, mut block, .. } = function;
    let (f, name, title) = (builder_of(&sig)?, &sig.ident, text(&sig.ident));
    let inputs = sig
        .inputs
        .iter()
        .skip(1)
        .map(|input| Input::parse(input, &parameters))
        .collect::<Result<Vec<_>>>()?;
    let Some(FnArg::Typed(first)) = sig.inputs.first() else { unreachable!("a method has been refused") };
    let builder = bare(&first.ty);
    let mut rewriter = Rewriter::new(f.clone(), false);
    let (declarations, key) = declarations(&f, &parameters, &inputs, &mut rewriter);
    rewriter.visit_block_mut(&mut block);
    let prologue = rewriter.prologue();
    rewriter.finish()?;

    let (tensors, is_fallible) = returned(&sig.output);
    let mut arrays = tensors.clone();
    Results(parse_quote!(::wavetile::builder::Array<'b>)).visit_type_mut(&mut arrays);
    let body = match is_fallible {
        true => quote!((|| -> ::wavetile::Result<#arrays> #block)()?),
        false => quote!((|| -> #arrays #block)()),
    };
    // Rust's `Result` may have been imported only for this signature.
    let output = if let (ReturnType::Type(_, written), true) = (&sig.output, is_fallible) {
        quote!(#written)
    } else {
        quote!(::wavetile::Result<#tensors>)
    };
    let returns =
        quote_spanned!(sig.output.span()=> ::wavetile::builder::expansion::Results::declare(results, #f));

    let mut generics = sig.generics.clone();
    generics.type_params_mut().for_each(|own| own.bounds.push(parse_quote!('static)));
    let ((for_impl, for_type, clause), types) =
        (generics.split_for_impl(), generics.type_params().map(|own| &own.ident));
    let (documents, others): (Vec<_>, Vec<_>) =
        attrs.iter().partition(|attribute| attribute.path().is_ident("doc"));
    let conditions: Vec<_> = others.iter().filter(|attribute| attribute.path().is_ident("cfg")).collect();
    let (tuning, allowances) = (parameters.tuning(), allowances());
    let setters = parameters.all().map(|(name, own, _)| {
        let (title, doc) = (text(name), format!("The same, compiled with another `{}`.", text(name)));
        quote! {
            #[doc = #doc]
            #[must_use]
            pub fn #name(&self, value: #own) -> Self { Self::around(self.launcher.define(#title, value)) }
        }
    });
    let launched = inputs.iter().map(|Input { name, written, kind }| match kind {
        Kind::Scalar => quote!(#name: #written),
        _ => quote!(#name: &#written),
    });
    let names = inputs.iter().map(|input| &input.name);
    let given = inputs.iter().filter(|input| matches!(input.kind, Kind::Tensor { .. })).map(
        |Input { name, .. }| {
            let title = text(name);
            quote!((#title, #name))
        },
    );
    let (called, passed): (Vec<_>, Vec<_>) = inputs
        .iter()
        .filter_map(|Input { name, kind, .. }| match kind {
            Kind::Tensor { .. } => Some((quote!(#name: ::wavetile::builder::Array<'b>), name)),
            Kind::Scalar => Some((quote!(#name: impl ::wavetile::builder::Operand), name)),
            Kind::Weights => None,
        })
        .unzip();
    Ok(quote! {
        #(#documents)* #(#conditions)*
        #[allow(non_camel_case_types)]
        #vis struct #name #for_impl #clause {
            launcher: ::wavetile::builder::expansion::Launcher,
            types: ::core::marker::PhantomData<fn() -> (#(#types,)*)>,
        }

        #(#conditions)*
        impl #for_impl ::core::clone::Clone for #name #for_type #clause {
            fn clone(&self) -> Self { Self::around(self.launcher.clone()) }
        }

        #(#conditions)*
        impl #for_impl ::core::fmt::Debug for #name #for_type #clause {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result { f.write_str(#title) }
        }

        #(#others)*
        #[allow(dead_code, clippy::too_many_arguments)]
        impl #for_impl #name #for_type #clause {
            #allowances
            fn write<'b>(#f: &'b #builder) -> ::wavetile::Result<()> {
                #(#prologue)*
                #declarations
                let results = #body;
                #returns;
                ::core::result::Result::Ok(())
            }

            fn around(launcher: ::wavetile::builder::expansion::Launcher) -> Self {
                Self { launcher, types: ::core::marker::PhantomData }
            }

            /// The function, for the compiler and the tuner.
            pub fn source() -> ::wavetile::Source {
                ::wavetile::Source::new(#title, Self::write) #tuning
            }

            /// The function on a device. It is compiled when it is first launched.
            pub fn new(device: &::wavetile::Device) -> Self {
                Self::with(&::wavetile::Compiler::new(), device)
            }

            /// The same, with a compiler's definitions, checkpoint and additions.
            pub fn with(compiler: &::wavetile::Compiler, device: &::wavetile::Device) -> Self {
                Self::around(::wavetile::builder::expansion::Launcher::new(compiler, device, &Self::source(), #title))
            }

            /// The function as a module has it, such as one that the tuner has chosen. That is never compiled again.
            pub fn of(device: &::wavetile::Device, module: &::wavetile::Module) -> ::wavetile::Result<Self> {
                Self::new(device).launcher.precompiled(module).map(Self::around)
            }

            /// The same function, enqueued on another stream.
            #[must_use]
            pub fn on(&self, stream: &::wavetile::Stream) -> Self {
                Self::around(self.launcher.on(stream))
            }

            #(#setters)*

            /// Checks the arguments and enqueues the work.
            #[inline]
            pub fn launch(&self, #(#launched),*) -> #output {
                self.launcher
                    .launch(&[#(#key),*], || ::std::vec![#(#given),*], ::wavetile::args![#(#names),*])
                    .and_then(::wavetile::builder::expansion::Launched::from_outputs)
            }

            /// Calls it from a function that is being built, with the default of each compile-time parameter.
            #[track_caller]
            pub fn call<'b>(#f: &'b #builder, #(#called),*) -> #arrays {
                ::wavetile::builder::expansion::Results::of(&#f.function(&Self::source(), #title) #(.arg(#passed))* .call())
            }
        }
    })
}
