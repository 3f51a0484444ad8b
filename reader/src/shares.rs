//! Reading each process's share of one series.

use shmstat_layout::kind::Kind;
use shmstat_layout::totals::Query;

use crate::{Error, Reader, SeriesReading};

impl Reader {
    /// As [`series`](Self::series), with each live process's share.
    pub fn series_with_shares(
        &self,
        kind: &str,
        labels: &[&str],
    ) -> Result<Option<SeriesReading>, Error> {
        let query = Query { labels: Some(labels), shares: true, ..Query::default() };
        let kind = self.read(|session| {
            Kind::find(session.view, kind)?.map_or(Ok(None), |kind| session.kind(kind, query))
        })?;
        Ok(kind.and_then(|mut kind| {
            Some(SeriesReading { series: kind.series.pop()?, definition: kind.definition })
        }))
    }
}
