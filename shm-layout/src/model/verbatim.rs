//! The mark of a kind that a page shows exactly as `metrics-exporter-prometheus` would.
//!
//! A definition has no word for that, and earlier releases skip one that has a new word. So the kind's
//! help says it, with the name for the page. The field's exported name is for those earlier releases.

use crate::model::definition::{Definition, is_metric_name};

const MARK: &str = "As metrics-exporter-prometheus names it: ";

/// The help of a kind that is to be shown as `name`, to which a counter adds no `_total`.
pub fn help(name: &str) -> String {
    format!("{MARK}{name}")
}

/// The name under which a page shows `definition`, if it has the mark.
pub fn name(definition: &Definition) -> Option<&str> {
    let name = definition.help.strip_prefix(MARK)?;
    (definition.fields.len() == 1 && is_metric_name(name)).then_some(name)
}
