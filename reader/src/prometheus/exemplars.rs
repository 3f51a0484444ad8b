//! Exemplars as a page may show them.

use shmstat_layout::model::definition::exported_identifier;
use shmstat_layout::model::limits::MAX_EXEMPLAR_CHARS;

use crate::Exemplar;

/// Those of one field, with names that Prometheus accepts.
pub fn of_field(all: &[Exemplar], field: usize) -> Vec<Exemplar> {
    all.iter().filter(|exemplar| exemplar.field == field).filter_map(exported).collect()
}

pub fn latest<'a>(all: impl IntoIterator<Item = &'a Exemplar>) -> Option<&'a Exemplar> {
    all.into_iter().max_by_key(|exemplar| exemplar.at)
}

/// Mending a name can lengthen it, or make it another's. Such a label is left out.
fn exported(exemplar: &Exemplar) -> Option<Exemplar> {
    let (mut labels, mut room) = (Vec::<(String, String)>::new(), MAX_EXEMPLAR_CHARS);
    for (name, value) in &exemplar.labels {
        let name = exported_identifier(name);
        if let Some(left) = room.checked_sub(name.len() + value.chars().count())
            && !name.is_empty()
            && labels.iter().all(|label| label.0 != name)
        {
            room = left;
            labels.push((name, value.clone()));
        }
    }
    (!labels.is_empty()).then_some(Exemplar { labels, ..*exemplar })
}
