//! `#[derive(Kind)]`.

use heck::{ToSnakeCase, ToUpperCamelCase};
use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Attribute, DeriveInput, Error, Expr, ExprLit, Ident, Lit, LitStr, Meta, Result, Type};

/// What one field adds to each part of the output.
struct Field<'a> {
    ident: &'a Ident,
    name: String,
    help: String,
    /// `<Type as Collector>`.
    collector: TokenStream,
    /// A constant `&[f64]`.
    bounds: TokenStream,
    /// A constant `i8`.
    schema: TokenStream,
    described: TokenStream,
    checks: TokenStream,
}

pub(crate) fn derive(input: &DeriveInput) -> Result<TokenStream> {
    let fields = crate::named_fields(input, "Kind")?;
    if fields.is_empty() {
        return Err(Error::new(input.ident.span(), "a kind needs at least one field"));
    }
    if !input.generics.params.is_empty() {
        return Err(Error::new(input.generics.span(), "a kind cannot be generic"));
    }
    let fields: Vec<Field> = fields
        .into_iter()
        .map(|(ident, field)| parse_field(ident, field))
        .collect::<Result<_>>()?;
    let (name, labels, settings) = parse_kind(input, &fields)?;

    let idents: Vec<_> = fields.iter().map(|field| field.ident).collect();
    let collectors: Vec<_> = fields.iter().map(|field| &field.collector).collect();
    let widths: Vec<_> = fields
        .iter()
        .map(|Field { collector, bounds, .. }| quote!(#collector::WORDS + #bounds.len()))
        .collect();
    let position = |(index, Field { bounds, schema, .. }): (usize, &Field)| {
        let before = &widths[..index];
        quote!(const { ::shmstat::__derive::Position { index: #index, at: 0 #(+ #before)*, bounds: #bounds, schema: #schema } })
    };
    let positions: Vec<_> = fields.iter().enumerate().map(position).collect();
    let indexes = 0..fields.len();
    let located: Vec<_> = indexes.clone().map(|index| format_ident!("__located_{index}")).collect();
    let (described, checks) =
        (fields.iter().map(|field| &field.described), fields.iter().map(|field| &field.checks));
    let helps =
        fields.iter().map(|field| if field.help.is_empty() { &field.name } else { &field.help });
    let (ident, visibility, help) = (&input.ident, &input.vis, help(&input.attrs));
    let totals = format_ident!("{ident}Totals");
    let totals_doc = format!("The totals of one series of [`{ident}`].");

    Ok(quote! {
        #(#checks)*

        #[doc = #totals_doc]
        #[derive(Clone, Debug, Default, PartialEq)]
        #[allow(dead_code)]
        #visibility struct #totals {
            #(#[doc = #helps] pub #idents: #collectors::Total,)*
        }

        #[automatically_derived]
        impl ::shmstat::Kind for #ident {
            #[allow(elided_lifetimes_in_paths)]
            type Labels<'a> = <fn(&()) -> #labels as ::shmstat::__derive::Returns<'a>>::Output;
            type Totals = #totals;

            const ORIGIN: &'static str = ::core::module_path!();
            const SHAPE: ::shmstat::__derive::Shape = ::shmstat::__derive::Shape {
                width: 0 #(+ #widths)*,
                has_extremes: false #(|| #collectors::IS_EXTREME)*,
            };

            fn definition() -> ::shmstat::Definition {
                let names = <Self::Labels<'static> as ::shmstat::Labels>::NAMES.iter();
                names.fold(::shmstat::Definition::new(#name), |kind, &label| kind.label(label))
                    .help(#help) #settings #(.field(#described))*
            }

            #[inline(always)]
            fn empty() -> Self {
                Self { #(#idents: ::core::default::Default::default()),* }
            }

            #[inline(always)]
            fn changes_gauges(&self) -> bool {
                false #(|| #collectors::changes_gauge(&self.#idents))*
            }

            #[inline(always)]
            fn keep_only_gauges(&mut self) {
                #(if !#collectors::IS_GAUGE { self.#idents = ::core::default::Default::default(); })*
            }

            fn amounts(&self, each: &mut dyn ::core::ops::FnMut(usize, f64)) {
                #(#collectors::amounts(&self.#idents, &mut |amount| each(#indexes, amount));)*
            }

            #[inline(always)]
            fn apply(&mut self, preparation: &mut ::shmstat::__derive::Preparation<'_>) -> bool {
                #(let ::core::option::Option::Some(#located) = #collectors::locate(&self.#idents, preparation, #positions) else { return false };)*
                #(#collectors::prepare(&mut self.#idents, preparation, #positions, #located);)*
                preparation.update(<Self as ::shmstat::Kind>::SHAPE, #[inline(always)] |values| {
                    #(#collectors::write(&self.#idents, values, #positions, #located);)*
                });
                true
            }

            fn read(values: &mut dyn ::core::iter::Iterator<Item = &::shmstat::Value>) -> ::core::option::Option<#totals> {
                ::core::option::Option::Some(#totals { #(#idents: #collectors::total(values.next()?)?),* })
            }
        }
    })
}

/// The kind's name, its labels type, and the builder calls for its other settings.
fn parse_kind(input: &DeriveInput, fields: &[Field]) -> Result<(String, TokenStream, TokenStream)> {
    let (mut name, mut labels, mut settings) =
        (input.ident.unraw().to_string().to_snake_case(), quote!(()), quote!());
    let mut prefix = String::new();
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("kind")) {
        attribute.parse_nested_meta(|meta| {
            let key = meta.path.require_ident()?;
            match key.to_string().as_str() {
                "name" => name = meta.value()?.parse::<LitStr>()?.value(),
                "namespace" => {
                    let namespace: LitStr = meta.value()?.parse()?;
                    if namespace.value().is_empty() {
                        return Err(Error::new(namespace.span(), "a namespace cannot be empty"));
                    }
                    prefix = namespace.value() + "_";
                }
                "labels" => labels = meta.value()?.parse::<Type>().map(|labels| quote!(#labels))?,
                "role_label" | "transient" => settings.extend(quote!(.#key())),
                "series_limit" => settings.extend(meta.value()?.parse::<Expr>().map(|limit| quote!(.series_limit(#limit)))?),
                "evict_by" => {
                    let counter: Ident = meta.value()?.parse()?;
                    let field = fields.iter().find(|field| *field.ident == counter);
                    let name = &field.ok_or_else(|| Error::new(counter.span(), "the kind has no such field"))?.name;
                    settings.extend(quote!(.evict_by(#name)));
                }
                _ => return Err(meta.error("expected `name`, `namespace`, `labels`, `role_label`, `series_limit`, `evict_by` or `transient`")),
            }
            Ok(())
        })?;
    }
    Ok((prefix + &name, labels, settings))
}

fn parse_field<'a>(ident: &'a Ident, field: &'a syn::Field) -> Result<Field<'a>> {
    let field_type = &field.ty;
    let collector =
        quote_spanned!(field_type.span()=> <#field_type as ::shmstat::__derive::Collector>);
    let (mut name, help) = (ident.unraw().to_string(), help(&field.attrs));
    let (mut buckets, mut combine) = (quote!(::shmstat::DEFAULT_BUCKETS), format_ident!("Sum"));
    let mut schema = quote!(::shmstat::__derive::DEFAULT_SCHEMA);
    let (mut settings, mut checks) = (quote!(), quote!());
    let mut require = |key: &Ident, holds: TokenStream, rule: &str| {
        let complaint = format!("`{key}` {rule}");
        checks.extend(
            quote_spanned!(key.span()=> const _: () = ::core::assert!(#holds, #complaint);),
        );
    };
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("field")) {
        attribute.parse_nested_meta(|meta| {
            let key = meta.path.require_ident()?;
            match key.to_string().as_str() {
                "name" => name = meta.value()?.parse::<LitStr>()?.value(),
                "unit" | "exported_name" => {
                    let text: LitStr = meta.value()?.parse()?;
                    settings.extend(quote!(.#key(#text)));
                    if key == "unit" && text.value() != "seconds" {
                        let rule = "of a `Duration` is \"seconds\", in which it is stored";
                        require(key, quote!(!#collector::IS_DURATION), rule);
                    }
                }
                "buckets" => {
                    buckets = meta.value()?.parse::<Expr>().map(|bounds| quote!(#bounds))?;
                    require(key, quote!(#collector::IS_HISTOGRAM), "is only for a `Histogram`");
                }
                "schema" => {
                    schema = meta.value()?.parse::<Expr>().map(|schema| quote!(#schema))?;
                    settings.extend(quote!(.schema(#schema)));
                    require(key, quote!(#collector::IS_EXPONENTIAL), "is only for an `ExponentialHistogram`");
                    require(key, quote!(::core::matches!(#schema, -4i8..=8)), "is from -4 to 8");
                }
                "combine" => {
                    let how: Ident = meta.value()?.parse()?;
                    if !["sum", "min", "max", "latest", "each"].iter().any(|known| how == known) {
                        return Err(Error::new(
                            how.span(),
                            "expected `sum`, `min`, `max`, `latest` or `each`",
                        ));
                    }
                    combine = Ident::new(&how.to_string().to_upper_camel_case(), how.span());
                    require(key, quote!(#collector::IS_GAUGE), "is only for a `Gauge`");
                }
                "outlives" => {
                    settings.extend(quote!(.outlives()));
                    require(key, quote!(#collector::IS_GAUGE), "is only for a `Gauge`");
                }
                _ => return Err(meta.error(
                    "expected `name`, `unit`, `buckets`, `schema`, `combine`, `outlives` or `exported_name`",
                )),
            }
            Ok(())
        })?;
    }
    let bounds = quote!((const {
        let bounds: &'static [f64] = &#buckets;
        if #collector::IS_HISTOGRAM { bounds } else { &[] }
    }));
    let described = quote!(#collector::describe(#name, #bounds, ::shmstat::Combine::#combine).help(#help) #settings);
    Ok(Field { ident, name, help, collector, bounds, schema, described, checks })
}

/// The first paragraph of the doc comment, as one line.
fn help(attributes: &[Attribute]) -> String {
    let lines = attributes.iter().filter_map(|attribute| match &attribute.meta {
        Meta::NameValue(doc) if doc.path.is_ident("doc") => match &doc.value {
            Expr::Lit(ExprLit { lit: Lit::Str(line), .. }) => Some(line.value().trim().to_owned()),
            _ => None,
        },
        _ => None,
    });
    lines
        .skip_while(String::is_empty)
        .take_while(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}
