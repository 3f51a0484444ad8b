//! A view in which each series stays as it was first read.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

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
        let reading = match self.read.entry(key) {
            Entry::Occupied(read) => read.into_mut(),
            Entry::Vacant(unread) => unread.insert(self.reader.series(kind, labels)?),
        };
        Ok(reading.as_ref())
    }

    /// Forgets what has been read, as at the end of a transaction.
    pub fn clear(&mut self) {
        self.read.clear();
    }
}
