//! A series' labels. Those of a whole kind lie in one text, since a page has them by the thousand.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

/// Names and values, one after another.
#[derive(Debug, Default)]
pub struct Sheet {
    text: String,
    /// Where each label's name starts, where its value starts, and where that ends.
    labels: Vec<[usize; 3]>,
}

impl Sheet {
    /// Adds the labels of one series, and says where they are.
    pub fn add(
        &mut self,
        first: &Labels,
        more: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Range<usize> {
        let start = self.labels.len();
        first.pairs().for_each(|(name, value)| self.push(name, value));
        more.into_iter().for_each(|(name, value)| self.push(name.as_ref(), value.as_ref()));
        start..self.labels.len()
    }

    fn push(&mut self, name: &str, value: &str) {
        let start = self.text.len();
        self.text.extend([name, value]);
        self.labels.push([start, start + name.len(), self.text.len()]);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Labels(pub Arc<Sheet>, pub Range<usize>);

impl Labels {
    /// These labels, and then `more`.
    pub fn with(&self, more: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Self {
        let mut sheet = Sheet::default();
        let range = sheet.add(self, more);
        Self(Arc::new(sheet), range)
    }

    fn spans(&self) -> impl Iterator<Item = &[usize; 3]> {
        self.0.labels[self.1.clone()].iter()
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let text = &self.0.text;
        self.spans().map(|&[name, value, end]| (&text[name..value], &text[value..end]))
    }

    /// Equal for what Prometheus takes for one series: to it, an empty label is no label.
    pub fn compare(&self, other: &Self) -> Ordering {
        self.keys().cmp(other.keys())
    }

    /// For each label that is set: its name and value as one text, and the length of the name.
    fn keys(&self) -> impl Iterator<Item = (&[u8], usize)> {
        let set = self.spans().filter(|[_, value, end]| value < end);
        set.map(|&[name, value, end]| (&self.0.text.as_bytes()[name..end], value - name))
    }
}
