//! A page as Prometheus understands it.

use std::collections::BTreeMap;

/// A sample's name, and its labels that are not empty.
pub type Identity = (String, BTreeMap<String, String>);

#[derive(Debug, Default)]
pub struct Scraped {
    /// Each value as `Debug` spells it, so that NaN equals NaN.
    pub samples: BTreeMap<Identity, String>,
    pub types: BTreeMap<String, String>,
    pub helps: BTreeMap<String, String>,
}

impl Scraped {
    /// Fails on a series or a label that is there twice, or on a label without a name.
    pub fn parse(page: &str) -> Result<Self, String> {
        let mut this = Self::default();
        for line in page.lines().filter(|line| !line.is_empty()) {
            match Vec::from_iter(line.splitn(4, ' '))[..] {
                ["#", "TYPE", name, word] => drop(this.types.insert(name.into(), word.into())),
                ["#", "HELP", name, text] => {
                    this.helps.insert(name.into(), unescape(&mut text.chars(), None));
                }
                ["#", ..] => {}
                _ => {
                    let (identity, value) = sample(line).ok_or(format!("malformed: {line}"))?;
                    if this.samples.insert(identity, format!("{value:?}")).is_some() {
                        return Err(format!("twice: {line}"));
                    }
                }
            }
        }
        Ok(this)
    }
}

fn sample(line: &str) -> Option<(Identity, f64)> {
    let (series, value) = line.rsplit_once(' ')?;
    let (name, mut rest) = series.split_once('{').unwrap_or((series, ""));
    let mut labels = BTreeMap::new();
    while let Some((label, after)) = rest.split_once("=\"") {
        let mut after = after.chars();
        let value = unescape(&mut after, Some('"'));
        if label.is_empty() || labels.insert(label.to_owned(), value).is_some() {
            return None;
        }
        rest = after.as_str().get(1..)?;
    }
    labels.retain(|_, value| !value.is_empty());
    Some(((name.into(), labels), value.parse().ok()?))
}

fn unescape(text: &mut std::str::Chars, end: Option<char>) -> String {
    let mut read = String::new();
    while let Some(c) = text.next().filter(|&c| Some(c) != end) {
        read.push(match (c == '\\').then(|| text.next().expect("an escape")) {
            Some('n') => '\n',
            escaped => escaped.unwrap_or(c),
        });
    }
    read
}
