//! The receiver's URL. Any part of it but the host may hold a secret, so no error repeats it.

use anyhow::{Result, anyhow, ensure};
use percent_encoding::percent_decode_str;
use ureq::http::Uri;

const METRICS_PATH: &str = "/v1/metrics";

/// What becomes of a URL's path.
#[derive(Clone, Copy)]
pub enum Path {
    Whole,
    Base,
    /// Whole if it ends as a whole one does.
    Either,
}

pub struct Endpoint {
    /// Without a user and a password.
    pub uri: Uri,
    /// The scheme, the host and the port.
    pub shown: String,
    /// `user:password`.
    pub credentials: Option<String>,
}

impl Endpoint {
    /// `origin` is the flag or the variable that gave `url`.
    pub fn parse(url: &str, path: Path, origin: &str) -> Result<Self> {
        let bad = || anyhow!("{origin} must be a URL such as http://localhost:4318");
        let uri: Uri = url.parse().map_err(|_| bad())?;
        let scheme =
            uri.scheme_str().filter(|it| ["http", "https"].contains(it)).ok_or_else(bad)?;
        let authority = uri.authority().ok_or_else(bad)?.as_str();
        // Otherwise the start of a password with a slash in it would pass for the host.
        ensure!(
            url.matches('@').count() == authority.matches('@').count(),
            "{origin} has an @ after its host; percent-encode that, or the password"
        );
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let name = uri.host().filter(|name| !name.is_empty()).ok_or_else(bad)?;
        ensure!(uri.port_u16().is_some() || host.trim_end_matches(':') == name, bad());

        let base = uri.path().trim_end_matches('/');
        let path = match path {
            Path::Whole => uri.path().into(),
            Path::Either if base.ends_with(METRICS_PATH) => uri.path().into(),
            Path::Base | Path::Either => format!("{base}{METRICS_PATH}"),
        };
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let shown = format!("{scheme}://{host}");
        let credentials = (!user.is_empty()).then(|| {
            let colon = if user.contains(':') { "" } else { ":" };
            format!("{}{colon}", percent_decode_str(user).decode_utf8_lossy())
        });
        let uri = format!("{shown}{path}{query}").parse().map_err(|_| bad())?;
        Ok(Self { uri, shown, credentials })
    }

    pub fn is_secure(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }

    /// The parts that a receiver's message may not repeat.
    pub fn secrets(&self) -> Vec<String> {
        let path = self.uri.path().trim_end_matches('/').trim_end_matches(METRICS_PATH);
        let query = self.uri.query().unwrap_or_default().split('&');
        let values = query.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        let written = path.split('/').chain(values);
        let both = written.flat_map(|it| [it.into(), percent_decode_str(it).decode_utf8_lossy()]);
        let credentials = self.credentials.iter().flat_map(|both| both.splitn(2, ':'));
        both.map(String::from).chain(credentials.map(String::from)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_base_gets_the_path_of_metrics() {
        for (url, path, whole) in [
            ("http://h:1", Path::Whole, "http://h:1/"),
            ("https://h/a/", Path::Whole, "https://h/a/"),
            ("http://h/a/?k=v", Path::Base, "http://h/a/v1/metrics?k=v"),
            ("http://h/v1/metrics", Path::Base, "http://h/v1/metrics/v1/metrics"),
            ("http://u:p@[::1]:1", Path::Either, "http://[::1]:1/v1/metrics"),
            ("http://h/a/v1/metrics", Path::Either, "http://h/a/v1/metrics"),
        ] {
            assert_eq!(Endpoint::parse(url, path, "it").unwrap().uri, whole);
        }
    }

    #[test]
    fn a_bad_url_is_not_repeated() {
        let urls = ["h:4318", "grpc://h", "http://", "http://h:99999", "http://u:1/x@h", "a b"];
        for url in urls {
            let error = Endpoint::parse(url, Path::Base, "it").err().expect(url).to_string();
            assert!(error.starts_with("it must be a URL") || error.starts_with("it has an @"));
        }
    }
}
