//! `#[derive(Labels)]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{DeriveInput, Result};

pub(crate) fn derive(input: &DeriveInput) -> Result<TokenStream> {
    let fields = crate::named_fields(input, "Labels")?;
    let names = fields.iter().map(|(name, _)| name.unraw().to_string());
    let values = fields.iter().map(|(name, field)| quote_spanned!(field.ty.span()=> ::shmstat::Label::label_value(&self.#name)));
    let counts = Vec::from_iter(fields.iter().map(|(_, field)| {
        let ty = &field.ty;
        quote_spanned!(ty.span()=> <#ty as ::shmstat::Label>::__variants())
    }));
    let variants = fields.iter().map(
        |(name, field)| quote_spanned!(field.ty.span()=> ::shmstat::Label::__variant(&self.#name)),
    );
    let (name, (generics, arguments, bounds)) = (&input.ident, input.generics.split_for_impl());
    Ok(quote! {
        #[automatically_derived]
        impl #generics ::shmstat::Labels for #name #arguments #bounds {
            const NAMES: &'static [&'static str] = &[#(#names),*];

            #[inline(always)]
            fn values(&self) -> impl ::core::convert::AsRef<[::shmstat::LabelValue<'_>]> {
                [#(#values),*]
            }

            #[inline(always)]
            fn __combinations() -> ::core::primitive::usize {
                1usize #(.saturating_mul(#counts))*
            }

            #[inline(always)]
            fn __combination(&self) -> ::core::primitive::usize {
                0usize #(.wrapping_mul(#counts).wrapping_add(#variants))*
            }
        }
    })
}
