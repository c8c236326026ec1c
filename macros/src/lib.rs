//! `#[kernel]` and `#[device]`, which `wavetile` exports and documents.
//!
//! They know nothing of types. They turn the syntax that Rust does not let a library overload into calls of
//! `wavetile::builder::expansion`, where the operands' types choose between building and Rust's own meaning.

mod control;
mod device;
mod kernel;
mod parameters;
mod rewrite;

use proc_macro::TokenStream;

#[expect(missing_docs)]
#[proc_macro_attribute]
pub fn kernel(attribute: TokenStream, item: TokenStream) -> TokenStream {
    let expanded = syn::parse(attribute).and_then(|parameters| kernel::expand(parameters, syn::parse(item)?));
    expanded.unwrap_or_else(syn::Error::into_compile_error).into()
}

#[expect(missing_docs)]
#[proc_macro_attribute]
pub fn device(attribute: TokenStream, item: TokenStream) -> TokenStream {
    let expanded =
        syn::parse::<syn::parse::Nothing>(attribute).and_then(|_| device::expand(syn::parse(item)?));
    expanded.unwrap_or_else(syn::Error::into_compile_error).into()
}
