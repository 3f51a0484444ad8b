//! The forms of a page, and which of them a client wants.

/// The form of a page that is text. [`Page::respond`](super::Page::respond) also knows protobuf.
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
        Wishes::of(accept).best_text()
    }

    /// The `Content-Type` of a page in this format.
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Text => "text/plain; version=0.0.4; charset=utf-8",
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
        }
    }
}

/// Any form of a page. It is not [`Format`], whose callers take every page for a string.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Wire {
    /// One of the two that are text.
    Text(Format),
    /// Prometheus's protobuf messages, each after its length.
    #[cfg(feature = "protobuf")]
    Protobuf(Spelling),
}

/// What a client would do with the `le` of a text page.
#[cfg(feature = "protobuf")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Spelling {
    /// Prometheus 2 stores it as it is written.
    Kept,
    /// Prometheus 3 writes the number anew.
    Respelled,
}

impl Wire {
    /// The form that an `Accept` header prefers.
    pub fn negotiate(accept: &str) -> Self {
        let wishes = Wishes::of(accept);
        #[cfg(feature = "protobuf")]
        if wishes.protobuf > 0.0 && wishes.protobuf >= wishes.text.max(wishes.openmetrics) {
            let le = if wishes.is_prometheus_3 { Spelling::Respelled } else { Spelling::Kept };
            return Self::Protobuf(le);
        }
        Self::Text(wishes.best_text())
    }

    /// The `Content-Type` of a page in this form.
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Text(format) => format.content_type(),
            #[cfg(feature = "protobuf")]
            Self::Protobuf(_) => {
                "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited"
            }
        }
    }
}

/// The weight that an `Accept` header gives each form.
#[derive(Default)]
struct Wishes {
    text: f32,
    openmetrics: f32,
    protobuf: f32,
    /// Whether it asks for what came with that version: text 1.0.0, or a way to escape names.
    is_prometheus_3: bool,
}

impl Wishes {
    fn of(accept: &str) -> Self {
        let mut this = Self::default();
        for range in accept.to_ascii_lowercase().split(',') {
            let parameter = |name| {
                let mut parameters = range.split(';').filter_map(|part| part.split_once('='));
                let found = parameters.find(|(key, _)| key.trim() == name);
                found.map(|(_, value)| value.trim().trim_matches('"'))
            };
            let named = (range.split(';').next().unwrap_or_default().trim(), parameter("version"));
            this.is_prometheus_3 |=
                named == ("text/plain", Some("1.0.0")) || parameter("escaping").is_some();
            let weight = match named {
                ("application/openmetrics-text", None | Some("1.0.0")) => &mut this.openmetrics,
                ("text/plain" | "text/*" | "*/*", _) => &mut this.text,
                ("application/vnd.google.protobuf", _)
                    if parameter("proto") == Some("io.prometheus.client.metricfamily")
                        && parameter("encoding") == Some("delimited") =>
                {
                    &mut this.protobuf
                }
                _ => continue,
            };
            *weight = weight.max(parameter("q").map_or(1.0, |q| q.parse().unwrap_or(0.0)));
        }
        this
    }

    fn best_text(&self) -> Format {
        let is_open = self.openmetrics > 0.0 && self.openmetrics >= self.text;
        if is_open { Format::OpenMetrics } else { Format::Text }
    }
}
