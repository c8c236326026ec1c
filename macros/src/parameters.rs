//! The compile-time parameters that `#[kernel(...)]` lists.

use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Ident, Lit, Result, Token, Type, parenthesized, parse_quote};

/// Parameters that vary together: `name`, `name: Type = value`, `name = [values]` or `(a, b) = [(1, 2), (3, 4)]`.
struct Group {
    names: Vec<(Ident, Type)>,
    /// A value for each name in each row. The first row is the default.
    rows: Vec<Vec<Expr>>,
}

pub struct Parameters(Vec<Group>);

fn declared(input: ParseStream) -> Result<(Ident, Option<Type>)> {
    let name = input.parse()?;
    Ok((name, input.parse::<Option<Token![:]>>()?.map(|_| input.parse()).transpose()?))
}

/// The type of a parameter that names none.
fn type_of(value: Option<&Expr>) -> Type {
    match value {
        Some(Expr::Lit(literal)) if matches!(literal.lit, Lit::Bool(_)) => parse_quote!(bool),
        Some(Expr::Lit(literal)) if matches!(literal.lit, Lit::Float(_)) => parse_quote!(f64),
        Some(Expr::Lit(literal)) if matches!(literal.lit, Lit::Str(_)) => parse_quote!(::std::string::String),
        _ => parse_quote!(usize),
    }
}

impl Parse for Group {
    fn parse(input: ParseStream) -> Result<Group> {
        let is_tuple = input.peek(syn::token::Paren);
        let names: Vec<_> = if is_tuple {
            let inner;
            parenthesized!(inner in input);
            inner.parse_terminated(declared, Token![,])?.into_iter().collect()
        } else {
            vec![declared(input)?]
        };
        let choices = match input.parse::<Option<Token![=]>>()?.map(|_| input.parse()).transpose()? {
            None => Vec::new(),
            Some(Expr::Array(array)) => array.elems.into_iter().collect(),
            Some(only) => vec![only],
        };
        let row = |choice: Expr| match choice {
            Expr::Tuple(tuple) if is_tuple && tuple.elems.len() == names.len() => {
                Ok(Vec::from_iter(tuple.elems))
            }
            _ if is_tuple => {
                Err(Error::new_spanned(choice, format!("expected a tuple of {} values", names.len())))
            }
            _ => Ok(vec![choice]),
        };
        let rows = choices.into_iter().map(row).collect::<Result<Vec<_>>>()?;
        let typed = |(place, (name, given)): (usize, (Ident, Option<Type>))| {
            (name, given.unwrap_or_else(|| type_of(rows.first().map(|row| &row[place]))))
        };
        Ok(Group { names: names.into_iter().enumerate().map(typed).collect(), rows })
    }
}

impl Parse for Parameters {
    fn parse(input: ParseStream) -> Result<Parameters> {
        Ok(Parameters(Punctuated::<Group, Token![,]>::parse_terminated(input)?.into_iter().collect()))
    }
}

impl Parameters {
    /// Each one's name and type, and whether it has a default.
    pub fn all(&self) -> impl Iterator<Item = (&Ident, &Type, bool)> {
        self.0
            .iter()
            .flat_map(|group| group.names.iter().map(|(name, own)| (name, own, !group.rows.is_empty())))
    }

    /// The calls that give a `Source` its choices.
    pub fn tuning(&self) -> TokenStream {
        let call = |Group { names, rows }: &Group| {
            let (texts, types): (Vec<_>, Vec<_>) =
                names.iter().map(|(name, own)| (crate::kernel::text(name), own)).unzip();
            let value = |(own, value): (&&Type, &Expr)| match value {
                Expr::Lit(literal) if matches!(literal.lit, Lit::Str(_)) => {
                    quote!(::wavetile::Constant::from(#value))
                }
                _ => quote!(<::wavetile::Constant as ::core::convert::From<#own>>::from(#value)),
            };
            let rows = rows.iter().map(|row| {
                let values = types.iter().zip(row).map(value);
                quote!([#(#values),*])
            });
            quote!(.tune([#(#texts),*], [#(#rows),*]))
        };
        self.0.iter().filter(|group| !group.rows.is_empty()).map(call).collect()
    }
}
