//! Finding one series, whatever the order in which its labels are given.

use shmstat_layout::counts::totals::Query;
use shmstat_layout::model::definition::sorted_pairs;

use crate::{Definition, Error, KindSnapshot, Reader, SeriesReading, SeriesSnapshot};

/// Trying the 24 orders of this many labels is far quicker than reading a large kind.
const MOST_PAIRS_TO_TRY: usize = 4;

impl Reader {
    /// As [`series`](Self::series), with each label as its name and value, in any order. It is `None`
    /// unless these are all of the series' labels, including the role if that is one.
    ///
    /// ```no_run
    /// let reader = shmstat_reader::Reader::open("shop")?;
    /// let cart = reader.series_by_name("http", &[("status", "200"), ("route", "/cart")])?;
    /// # Ok::<(), shmstat_reader::Error>(())
    /// ```
    pub fn series_by_name(
        &self,
        kind: &str,
        labels: &[(&str, &str)],
    ) -> Result<Option<SeriesReading>, Error> {
        // One series at most is read for the definition.
        let query = Query { labels: Some(&[&[]]), ..Query::default() };
        let Some(KindSnapshot { definition, .. }) = self.query(kind, query)? else {
            return Ok(None);
        };
        let Some(values) = in_order(&definition, labels) else { return Ok(None) };
        // A redeploy between the two readings may have given the values other names.
        let is_named_alike = |found: &SeriesReading| {
            (&found.definition.labels, found.definition.free_labels)
                == (&definition.labels, definition.free_labels)
        };
        Ok(self.series(kind, &values)?.filter(is_named_alike))
    }

    pub(crate) fn one_series(
        &self,
        kind: &str,
        labels: &[&str],
        shares: bool,
    ) -> Result<Option<SeriesReading>, Error> {
        let read = |labels: Option<&[&str]>| {
            self.query(
                kind,
                Query {
                    labels: labels.as_ref().map(std::slice::from_ref),
                    shares,
                    ..Query::default()
                },
            )
        };
        let is_missed = |found: &Option<KindSnapshot>| {
            found.as_ref().is_some_and(|kind| kind.definition.free_labels && kind.series.is_empty())
        };
        let mut found = read(Some(labels))?;
        if is_missed(&found)
            && let Some(sorted) = sorted_pairs(labels).filter(|pairs| pairs.len() > 1)
        {
            // The sorted order comes first. It is the one that the recorder for `metrics` uses.
            let is_short = sorted.len() <= MOST_PAIRS_TO_TRY;
            for order in if is_short { orders(&sorted) } else { vec![sorted] } {
                if is_missed(&found) && order.as_flattened() != labels {
                    found = read(Some(order.as_flattened()))?;
                }
            }
            if is_missed(&found) && !is_short {
                found = read(None)?;
            }
        }
        Ok(found.and_then(|kind| {
            Some(SeriesReading { series: kind.get(labels)?.clone(), definition: kind.definition })
        }))
    }
}

impl KindSnapshot {
    /// As [`get`](Self::get), with each label as its name and value, in any order. It is `None` unless
    /// these are all of the series' labels, including the role if that is one.
    pub fn get_by_name(&self, labels: &[(&str, &str)]) -> Option<&SeriesSnapshot> {
        self.get(&in_order(&self.definition, labels)?)
    }
}

/// `labels` as a series of `definition` lists them, if they are its labels.
fn in_order<'a>(definition: &Definition, labels: &[(&'a str, &'a str)]) -> Option<Vec<&'a str>> {
    if definition.free_labels {
        return Some(labels.iter().flat_map(|&(name, value)| [name, value]).collect());
    }
    let value = |wanted: &String| Some(labels.iter().find(|(name, _)| name == wanted)?.1);
    let values: Vec<_> = definition.labels.iter().map(value).collect::<Option<_>>()?;
    (values.len() == labels.len()).then_some(values)
}

/// Every order of `items`, starting with the one that they have.
fn orders<T: Copy>(items: &[T]) -> Vec<Vec<T>> {
    if items.len() < 2 {
        return vec![items.to_vec()];
    }
    let starting_with = |at: usize| {
        let rests = orders(&[&items[..at], &items[at + 1..]].concat());
        rests.into_iter().map(move |rest| [&items[at..=at], &rest].concat())
    };
    (0..items.len()).flat_map(starting_with).collect()
}
