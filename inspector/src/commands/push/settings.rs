//! The standard `OTEL_*` variables.
//!
//! As the specification says, an empty one is unset, and a number or a choice that makes no sense is
//! ignored with a warning. What would send data to the wrong place or under the wrong name is an error.

use std::collections::BTreeMap;
use std::env;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use opentelemetry_proto::tonic::resource::v1::Resource;
use percent_encoding::percent_decode_str;
use ureq::http::{HeaderMap, HeaderName, HeaderValue};

use super::endpoint::{Endpoint, Path};
use super::points::text_attribute;
use crate::text;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// What stands for a timeout of 0, which means none.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

pub struct Variable {
    pub name: String,
    pub value: String,
}

impl Variable {
    fn get(name: &str) -> Option<Self> {
        let value = env::var_os(name)?.to_string_lossy().trim().to_owned();
        (!value.is_empty()).then(|| Self { name: name.into(), value })
    }

    /// The one for metrics, or else the one for every signal.
    pub fn of_exporter(option: &str) -> Option<Self> {
        Self::get(&format!("OTEL_EXPORTER_OTLP_METRICS_{option}"))
            .or_else(|| Self::get(&format!("OTEL_EXPORTER_OTLP_{option}")))
    }

    fn ignore(&self, why: &str) {
        text::warn(format_args!("{}={} is ignored: {why}", self.name, self.value));
    }

    fn one_of(&self, choices: &[&'static str], why_not: &str) -> Option<&'static str> {
        let choice = choices.iter().find(|choice| self.value.eq_ignore_ascii_case(choice));
        if choice.is_none() {
            self.ignore(why_not);
        }
        choice.copied()
    }

    fn milliseconds(&self, least: u32) -> Option<Duration> {
        let number = self.value.parse::<u32>().ok().filter(|&number| number >= least);
        if number.is_none() {
            self.ignore(&format!("it must be a whole number of milliseconds, from {least}"));
        }
        Some(Duration::from_millis(number?.into()))
    }

    /// A list such as `a=1,b=two%20words`. An error gives only the position, since it may be secret.
    fn pairs<T>(&self, make: impl Fn(&str, &str) -> Option<T>) -> Result<Vec<T>> {
        let entries = self.value.split(',').zip(1..).filter(|(it, _)| !it.trim().is_empty());
        let pair = |entry: &str| {
            let (key, value) = entry.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
            let [key, value] = [key, value].map(|it| percent_decode_str(it.trim()).decode_utf8());
            make(&key.ok()?, &value.ok()?)
        };
        let bad = |at| anyhow!("entry {at} of {} is not a valid NAME=VALUE", self.name);
        entries.map(|(entry, at)| pair(entry).ok_or_else(|| bad(at))).collect()
    }
}

pub fn is_disabled() -> bool {
    let choice = |it: Variable| it.one_of(&["true", "false"], "it must be true or false");
    Variable::get("OTEL_SDK_DISABLED").and_then(choice) == Some("true")
}

pub fn interval() -> Duration {
    let given = Variable::get("OTEL_METRIC_EXPORT_INTERVAL").and_then(|it| it.milliseconds(1));
    given.unwrap_or(DEFAULT_INTERVAL)
}

pub fn wants_exemplars() -> bool {
    let choices = ["always_on", "always_off", "trace_based"];
    let choice = |it: Variable| it.one_of(&choices, "there is no such filter");
    Variable::get("OTEL_METRICS_EXEMPLAR_FILTER").and_then(choice) != Some("always_off")
}

pub struct Connection {
    pub endpoint: Endpoint,
    pub headers: HeaderMap,
    pub timeout: Duration,
    pub gzip: bool,
}

pub fn connection(flag: Option<&str>) -> Result<Connection> {
    let endpoint = match (flag, Variable::of_exporter("ENDPOINT")) {
        (Some(url), _) => Endpoint::parse(url, Path::Either, "--otlp")?,
        (None, Some(Variable { name, value })) => {
            let path = if name.contains("METRICS") { Path::Whole } else { Path::Base };
            Endpoint::parse(&value, path, &name)?
        }
        (None, None) => bail!("name a receiver, with --otlp URL or OTEL_EXPORTER_OTLP_ENDPOINT"),
    };
    if let Some(protocol) = Variable::of_exporter("PROTOCOL") {
        let why = "shmstat sends only http/protobuf, for which the usual port is 4318";
        // The variables' endpoint is then one that speaks gRPC.
        if flag.is_none() && protocol.value.eq_ignore_ascii_case("grpc") {
            bail!("{} is grpc, but {why}; name that with --otlp", protocol.name);
        }
        protocol.one_of(&["http/protobuf"], why);
    }
    warn_of_the_unsupported();
    let header = |name: &str, value: &str| {
        Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
    };
    let headers = Variable::of_exporter("HEADERS").map(|it| it.pairs(header)).transpose()?;
    let timeout = match Variable::of_exporter("TIMEOUT").and_then(|it| it.milliseconds(0)) {
        Some(Duration::ZERO) => LONGEST_TIMEOUT,
        given => given.unwrap_or(DEFAULT_TIMEOUT),
    };
    let compression = Variable::of_exporter("COMPRESSION")
        .and_then(|it| it.one_of(&["gzip", "none"], "it must be gzip or none"));
    let headers = headers.into_iter().flatten().collect();
    Ok(Connection { endpoint, headers, timeout, gzip: compression == Some("gzip") })
}

fn warn_of_the_unsupported() {
    const NO_FILE: &str = "shmstat reads no configuration file";
    let unsupported: [(&str, &[&str], &str); 6] = [
        (
            "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE",
            &["cumulative"],
            "shmstat sends only cumulative totals; a collector can make deltas of them",
        ),
        (
            "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION",
            &[],
            "each histogram is sent as the server recorded it",
        ),
        ("OTEL_METRICS_EXPORTER", &["otlp"], "this command always sends OTLP"),
        ("OTEL_METRIC_EXPORT_TIMEOUT", &[], "set OTEL_EXPORTER_OTLP_TIMEOUT instead"),
        ("OTEL_CONFIG_FILE", &[], NO_FILE),
        ("OTEL_EXPERIMENTAL_CONFIG_FILE", &[], NO_FILE),
    ];
    for (name, harmless, why) in unsupported {
        if let Some(variable) = Variable::get(name) {
            variable.one_of(harmless, why);
        }
    }
}

/// The whole server. Nothing in it changes when the server restarts.
pub fn resource(segment: &str) -> Result<Resource> {
    let host = nix::unistd::gethostname().context("cannot get this host's name")?;
    let host = host.to_string_lossy();
    let defaults = [
        ("service.name", segment),
        ("service.instance.id", &format!("{host}:{segment}")),
        ("host.name", &host),
        ("telemetry.sdk.name", "shmstat"),
    ];
    let mut all = BTreeMap::from(defaults.map(|(key, value)| (key.to_owned(), value.to_owned())));
    if let Some(given) = Variable::get("OTEL_RESOURCE_ATTRIBUTES") {
        all.extend(given.pairs(|key, value| Some((key.into(), value.into())))?);
    }
    all.extend(Variable::get("OTEL_SERVICE_NAME").map(|it| ("service.name".into(), it.value)));
    let attributes = all.iter().map(|(key, value)| text_attribute(key, value)).collect();
    Ok(Resource { attributes, ..Default::default() })
}
