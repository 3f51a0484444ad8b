//! What `metrics-exporter-prometheus` makes of a name and of a text, where we would do otherwise.

/// The name of a counter under its recommended naming. It looks for no `_` before the `total`.
pub fn with_total(name: String) -> String {
    if name.ends_with("total") { name } else { name + "_total" }
}

/// What Prometheus reads for a label's value. The exporter takes a backslash before another, or before
/// a quote, for an escape that the program has made.
pub fn label_value(text: &str) -> String {
    unescaped(text, &['\\', '"'])
}

/// The same for a description, in which a quote needs no escape.
pub fn help(text: &str) -> String {
    unescaped(text, &['\\'])
}

fn unescaped(text: &str, escapable: &[char]) -> String {
    let (mut read, mut held_back) = (String::with_capacity(text.len()), false);
    for c in text.chars() {
        match c {
            '\\' if !held_back => held_back = true,
            // A line feed overtakes the backslash before it.
            '\n' => read.push(c),
            _ => {
                let is_lone = std::mem::take(&mut held_back) && !escapable.contains(&c);
                read.extend(is_lone.then_some('\\').into_iter().chain([c]));
            }
        }
    }
    read.extend(held_back.then_some('\\'));
    read
}
