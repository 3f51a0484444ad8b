//! A view in which each series stays as it was first read.

use std::collections::HashMap;

use crate::{Error, Reader, SeriesReading};

/// Fetches each series once, so that a query which asks for the same one twice gets the same
/// answer, and pays only for the series that it asks for. A missing series stays missing.
#[derive(Debug)]
pub struct CachedView<'r> {
    reader: &'r Reader,
    read: HashMap<(String, Vec<String>), Option<SeriesReading>>,
}

impl<'r> CachedView<'r> {
    pub(crate) fn new(reader: &'r Reader) -> Self {
        Self { reader, read: HashMap::new() }
    }

    /// See [`Reader::series`]. An error is not remembered.
    pub fn series(&mut self, kind: &str, labels: &[&str]) -> Result<Option<&SeriesReading>, Error> {
        let key = (kind.to_owned(), labels.iter().map(|&label| label.to_owned()).collect());
        if !self.read.contains_key(&key) {
            let mut reading = self.reader.series(kind, labels)?;
            // It may have been read before, with its free labels in another order.
            if let Some(stored) = reading.as_ref().map(|found| found.series.labels.clone())
                && stored != key.1
            {
                reading = self.read.entry((kind.into(), stored)).or_insert(reading).clone();
            }
            self.read.insert(key.clone(), reading);
        }
        Ok(self.read[&key].as_ref())
    }

    /// Forgets what has been read, as at the end of a transaction.
    pub fn clear(&mut self) {
        self.read.clear();
    }
}
