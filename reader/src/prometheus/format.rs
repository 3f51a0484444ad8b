//! The two forms of a page, and which of them a client wants.

/// The form of a page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Prometheus text, version 0.0.4, which every scraper reads.
    #[default]
    Text,
    /// OpenMetrics 1.0, which adds units, and the types info and state set.
    OpenMetrics,
}

impl Format {
    /// The format that an `Accept` header prefers; text, unless it names OpenMetrics 1.0.
    ///
    /// ```
    /// use shmstat_reader::prometheus::Format;
    /// assert_eq!(Format::negotiate("application/openmetrics-text, */*;q=0.1"), Format::OpenMetrics);
    /// assert_eq!(Format::negotiate("*/*"), Format::Text);
    /// ```
    pub fn negotiate(accept: &str) -> Self {
        let (mut text, mut openmetrics) = (0.0, 0.0);
        for range in accept.to_ascii_lowercase().split(',') {
            let parameter = |name| {
                let mut parameters = range.split(';').filter_map(|part| part.split_once('='));
                let found = parameters.find(|(key, _)| key.trim() == name);
                found.map(|(_, value)| value.trim().trim_matches('"'))
            };
            let weight = parameter("q").map_or(1.0, |q| q.parse().unwrap_or(0.0));
            match (range.split(';').next().unwrap_or_default().trim(), parameter("version")) {
                ("application/openmetrics-text", None | Some("1.0.0")) => {
                    openmetrics = f32::max(openmetrics, weight);
                }
                ("text/plain" | "text/*" | "*/*", _) => text = f32::max(text, weight),
                _ => {}
            }
        }
        if openmetrics > 0.0 && openmetrics >= text { Self::OpenMetrics } else { Self::Text }
    }

    /// The `Content-Type` of a page in this format.
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Text => "text/plain; version=0.0.4; charset=utf-8",
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
        }
    }
}
