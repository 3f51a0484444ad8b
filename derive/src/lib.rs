//! The derive macros of `shmstat`: `kind`, `labels` and `label` write one each. Use them through that crate.
#![forbid(unsafe_code)]

mod kind;
mod label;
mod labels;

use proc_macro::TokenStream;
use syn::{Data, DeriveInput, Error, Field, Fields, Ident, Result, parse_macro_input};

/// Declares a kind as a struct of `Counter`, `Gauge`, `Histogram`, `Minimum` and `Maximum` fields.
///
/// Doc comments become help text. It also declares `NameTotals`, a struct of plain values for
/// readers.
///
/// | `#[kind(...)]` | Meaning |
/// |---|---|
/// | `name = "http"` | The kind's name; by default the struct's, in snake case |
/// | `namespace = "mylib"` | Goes before the name, with `_`. A library should give its own name. |
/// | `labels = Request` | A type that derives `Labels`; without it the kind has one series |
/// | `labels = &Request` | The same, but calls take it by reference |
/// | `role_label` | Adds the label `role`, filled in with the recording thread's role |
/// | `series_limit = 500` | How many series it may have; 10,000 by default |
/// | `evict_by = calls` | When full, discards the series in which this counter has grown least |
/// | `transient` | Left out of checkpoints and restores |
///
/// | `#[field(...)]` | Meaning |
/// |---|---|
/// | `name = "p99"` | The field's name; by default the struct field's |
/// | `unit = "seconds"` | Its unit. That of a `Duration` is always `seconds`. |
/// | `buckets = [0.1, 1.0]` | A histogram's upper bounds: a constant array or slice of `f64` |
/// | `schema = 5` | An exponential histogram cuts each power of two into 2^schema buckets; 3 by default |
/// | `combine = max` | How a gauge's values make a total: `sum`, `min`, `max`, `latest` or `each` |
/// | `outlives` | A gauge keeps the values of processes that have gone |
/// | `exported_name = "x"` | The name of its metric family, verbatim |
#[proc_macro_derive(Kind, attributes(kind, field))]
pub fn derive_kind(input: TokenStream) -> TokenStream {
    kind::derive(&parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

/// Declares a kind's labels as a struct. Each field is a label of that name, and its type
/// implements `Label`, as strings, integers, `bool`, IP addresses and an `Option` of those do.
#[proc_macro_derive(Labels)]
pub fn derive_labels(input: TokenStream) -> TokenStream {
    labels::derive(&parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

/// Makes an enum without fields a label's value. Each variant stands for its name in snake case, or
/// for the text that `#[label(rename = "GET")]` gives it.
#[proc_macro_derive(Label, attributes(label))]
pub fn derive_label(input: TokenStream) -> TokenStream {
    label::derive(&parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

fn named_fields<'a>(input: &'a DeriveInput, derive: &str) -> Result<Vec<(&'a Ident, &'a Field)>> {
    match &input.data {
        Data::Struct(data) if matches!(data.fields, Fields::Named(_)) => Ok(data
            .fields
            .iter()
            .filter_map(|field| Some((field.ident.as_ref()?, field)))
            .collect()),
        _ => Err(Error::new(
            input.ident.span(),
            format!("`{derive}` can only be derived for a struct with named fields"),
        )),
    }
}
