//! A family in the very bytes that `prometheus_client` gives it, which a team's tests look for.
//! Its names must need no escaping.

use shmstat::reader::prometheus::spelling::as_python;

use crate::family::{Exemplar, Family};

pub fn write(text: &mut String, mut family: Family, openmetrics: bool) {
    let (name, metric_type) = (&*family.name, family.metric_type);
    let suffix = match metric_type {
        "counter" => "_total",
        "info" => "_info",
        _ => "",
    };
    let (title, shown_type) = match metric_type {
        _ if openmetrics => ("", metric_type),
        "info" | "stateset" => (suffix, "gauge"),
        _ => (suffix, metric_type),
    };
    text.extend(["# HELP ", name, title, " "]);
    escape(text, family.help, openmetrics);
    text.extend(["\n# TYPE ", name, title, " ", shown_type, "\n"]);
    if openmetrics && name.ends_with(&format!("_{}", family.unit)) && !family.unit.is_empty() {
        text.extend(["# UNIT ", name, " ", family.unit, "\n"]);
    }

    let bounds = family.bounds.iter().chain(&[f64::INFINITY]);
    let bounds = Vec::from_iter(bounds.map(|&bound| as_python(bound)));
    // OpenMetrics takes a sum for a counter, so it allows none beside a negative bucket.
    let has_sum = !openmetrics || family.bounds.iter().all(|&bound| bound >= 0.0);
    for (labels, value, counts, exemplars) in &mut family.series {
        let exemplar = |bucket: usize| exemplars.get(&bucket).filter(|_| openmetrics);
        labels.sort();
        if metric_type == "histogram" {
            let at = labels.partition_point(|&(name, _)| name < "le");
            labels.insert(at, ("le", String::new()));
            let mut below = 0.0;
            for (bucket, (bound, &count)) in bounds.iter().zip(counts.iter()).enumerate() {
                below += count as f64;
                labels[at].1.clone_from(bound);
                sample(text, [name, "_bucket"], labels, below, exemplar(bucket));
            }
            labels.remove(at);
        }
        if counts.is_empty() {
            sample(text, [name, suffix], labels, *value, exemplar(0));
        } else if has_sum {
            let count = counts.iter().map(|&count| count as f64).sum();
            sample(text, [name, "_count"], labels, count, None);
            sample(text, [name, "_sum"], labels, *value, None);
        }
    }
}

fn sample(
    text: &mut String,
    name: [&str; 2],
    labels: &[(&str, String)],
    value: f64,
    exemplar: Option<&Exemplar>,
) {
    text.extend(name);
    labelled(text, labels, value);
    if let Some(&(labels, value, time)) = exemplar {
        let mut labels = labels.to_vec();
        labels.sort();
        text.push_str(" # ");
        labelled(text, &labels, value);
        text.extend([" ", &format!("{time:?}")]);
    }
    text.push('\n');
}

fn labelled(text: &mut String, labels: &[(impl AsRef<str>, String)], value: f64) {
    for (at, (name, value)) in labels.iter().enumerate() {
        text.extend([if at == 0 { "{" } else { "," }, name.as_ref(), "=\""]);
        escape(text, value, true);
        text.push('"');
    }
    text.extend([if labels.is_empty() { " " } else { "} " }, &as_python(value)]);
}

fn escape(text: &mut String, plain: &str, quotes: bool) {
    for character in plain.chars() {
        match character {
            '\\' => text.push_str(r"\\"),
            '\n' => text.push_str(r"\n"),
            '"' if quotes => text.push_str("\\\""),
            _ => text.push(character),
        }
    }
}
