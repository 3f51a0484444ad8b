//! What `/` keeps: the rows that have every word, in any case, and no word that follows a `!`.

pub struct Filter {
    words: Vec<String>,
    /// A bit for each word that must be there.
    required: u64,
}

impl Filter {
    pub fn new(text: &str) -> Self {
        let mut filter = Self { words: Vec::new(), required: 0 };
        let words = text.split_whitespace().filter(|word| *word != "!");
        for (word, bit) in words.zip(0..u64::BITS) {
            let unwanted = word.strip_prefix('!');
            filter.required |= u64::from(unwanted.is_none()) << bit;
            filter.words.push(unwanted.unwrap_or(word).to_lowercase());
        }
        filter
    }

    /// A bit for each word that the text has. Those of a row's parts can be joined with `|`.
    pub fn found_in(&self, text: impl FnOnce() -> String) -> u64 {
        if self.words.is_empty() {
            return 0;
        }
        let text = text().to_lowercase();
        let bits = self.words.iter().enumerate();
        bits.map(|(bit, word)| u64::from(text.contains(word)) << bit).sum()
    }

    pub fn accepts(&self, found: u64) -> bool {
        found == self.required
    }

    pub fn matches(&self, text: impl FnOnce() -> String) -> bool {
        self.accepts(self.found_in(text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_word_must_be_there_except_those_after_a_mark() {
        let matches = |filter| Filter::new(filter).matches(|| "GET /Café 200".into());
        assert_eq!(["", "!", "cafÉ get", "get !404"].map(matches), [true; 4]);
        assert_eq!(["post", "get 404", "get !200"].map(matches), [false; 3]);
    }
}
