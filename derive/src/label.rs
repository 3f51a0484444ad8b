//! `#[derive(Label)]`.

use std::collections::HashMap;

use heck::ToSnakeCase;
use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Attribute, Data, DeriveInput, Error, Fields, LitStr, Result, Variant};

pub(crate) fn derive(input: &DeriveInput) -> Result<TokenStream> {
    let Data::Enum(data) = &input.data else {
        let complaint = "`Label` can only be derived for an enum; for a struct, derive `Labels`";
        return Err(Error::new(input.ident.span(), complaint));
    };
    if let Some(attribute) = input.attrs.iter().find(is_ours) {
        return Err(Error::new_spanned(attribute, "`label` belongs on a variant"));
    }
    let (mut arms, mut taken) = (Vec::new(), HashMap::new());
    for variant in &data.variants {
        let (ident, value) = (&variant.ident, value(variant)?);
        arms.push(quote!(Self::#ident => #value));
        if let Some(other) = taken.insert(value.clone(), ident) {
            let complaint = format!("`{other}` has the value {value:?} too; rename one of them");
            return Err(Error::new(ident.span(), complaint));
        }
    }
    let (variants, count) = (data.variants.iter().map(|it| &it.ident), data.variants.len());
    let positions = 0..count;
    let (name, (generics, arguments, bounds)) = (&input.ident, input.generics.split_for_impl());
    Ok(quote! {
        #[automatically_derived]
        impl #generics ::shmstat::Label for #name #arguments #bounds {
            #[inline(always)]
            fn label_value(&self) -> ::shmstat::LabelValue<'_> {
                ::shmstat::LabelValue::Text(match *self { #(#arms),* })
            }

            #[inline(always)]
            fn __variants() -> ::core::primitive::usize {
                #count
            }

            #[inline(always)]
            fn __variant(&self) -> ::core::primitive::usize {
                match *self { #(Self::#variants => #positions),* }
            }
        }
    })
}

fn is_ours(attribute: &&Attribute) -> bool {
    attribute.path().is_ident("label")
}

fn value(variant: &Variant) -> Result<String> {
    if !matches!(variant.fields, Fields::Unit) {
        let complaint = "a label's variant cannot have fields; implement `Label` by hand";
        return Err(Error::new_spanned(&variant.fields, complaint));
    }
    let mut value = variant.ident.unraw().to_string().to_snake_case();
    for attribute in variant.attrs.iter().filter(is_ours) {
        attribute.parse_nested_meta(|meta| {
            if !meta.path.is_ident("rename") {
                return Err(meta.error("expected `rename`"));
            }
            value = meta.value()?.parse::<LitStr>()?.value();
            Ok(())
        })?;
    }
    Ok(value)
}
