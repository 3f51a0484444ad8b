//! A receiver of OTLP on loopback. The test answers each request itself, so the command stands still
//! until it does.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use flate2::read::GzDecoder;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::{Metric, NumberDataPoint, number_data_point};
use prost::Message;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use shmstat_test_support::eventually;

use crate::support::{Running, command};

/// Runs the command with no variables but these, so that it can reach no other receiver.
pub fn start_with(args: &[&str], variables: &[(&str, &str)]) -> Running {
    Running::spawn(command(args), |command| {
        command.env_clear().env("OTEL_EXPORTER_OTLP_TIMEOUT", "60000").envs(variables.to_vec());
    })
}

pub struct Mock {
    listener: TcpListener,
    pub url: String,
    tls: Option<Arc<ServerConfig>>,
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

impl Mock {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { url: format!("http://{}", listener.local_addr().unwrap()), listener, tls: None }
    }

    pub fn secure(config: ServerConfig) -> Self {
        let plain = Self::new();
        Self { url: plain.url.replace("http", "https"), tls: Some(config.into()), ..plain }
    }

    pub fn push(&self, segment: &str, args: &[&str], variables: &[(&str, &str)]) -> Running {
        start_with(&[&["push", segment, "--otlp", &self.url], args].concat(), variables)
    }

    /// What one successful push sends in its one request.
    pub fn once(&self, segment: &str, args: &[&str]) -> Request {
        let pusher = self.push(segment, &[args, &["--once"]].concat(), &[]);
        let request = self.next().accept();
        assert_eq!(pusher.wait().success(), "");
        request
    }

    pub fn is_unused(&self) -> bool {
        self.listener.accept().is_err()
    }

    #[track_caller]
    pub fn next(&self) -> Request {
        self.try_next().unwrap()
    }

    #[track_caller]
    pub fn try_next(&self) -> io::Result<Request> {
        let (socket, _) = eventually("a request comes", || self.listener.accept().ok());
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        let stream: Box<dyn Stream> = match self.tls.clone() {
            Some(config) => {
                let connection = ServerConnection::new(config).unwrap();
                Box::new(StreamOwned::new(connection, socket.try_clone()?))
            }
            None => Box::new(socket.try_clone()?),
        };
        let mut stream = BufReader::new(stream);
        let mut lines = stream.by_ref().lines();
        let line = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        let headers = lines.map_while(|line| {
            let line = line.unwrap();
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        });
        let headers: HashMap<_, _> = headers.collect();
        assert_eq!(headers["content-type"], "application/x-protobuf");
        let mut body = vec![0; headers["content-length"].parse().unwrap()];
        stream.read_exact(&mut body)?;
        if headers.get("content-encoding").is_some_and(|it| it == "gzip") {
            GzDecoder::new(&*std::mem::take(&mut body)).read_to_end(&mut body)?;
        }
        let message = ExportMetricsServiceRequest::decode(&*body).unwrap();
        assert_eq!(message.resource_metrics.len(), 1);
        Ok(Request { socket, stream: stream.into_inner(), line, headers, message })
    }
}

pub struct Request {
    socket: TcpStream,
    stream: Box<dyn Stream>,
    pub line: String,
    pub headers: HashMap<String, String>,
    pub message: ExportMetricsServiceRequest,
}

impl Request {
    pub fn accept(self) -> Self {
        self.answer(200, "", &[])
    }

    pub fn answer(mut self, status: u16, headers: &str, body: &[u8]) -> Self {
        let head = format!(
            "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\
             Content-Type: application/x-protobuf\r\n{headers}\r\n",
            body.len()
        );
        // The command may have given up.
        let _ = self.stream.write_all(&[head.as_bytes(), body].concat());
        let _ = self.stream.flush();
        self
    }

    /// Dropping it would not do: a child that another test forks holds the socket open.
    pub fn hang_up(self) -> Self {
        self.socket.shutdown(Shutdown::Both).unwrap();
        self
    }

    pub fn resource(&self) -> String {
        spelled(&self.message.resource_metrics[0].resource.as_ref().unwrap().attributes)
    }

    /// Each with the name of its scope.
    pub fn metrics(&self) -> impl Iterator<Item = (&str, &Metric)> {
        self.message.resource_metrics[0].scope_metrics.iter().flat_map(|scoped| {
            scoped.metrics.iter().map(|metric| (&*scoped.scope.as_ref().unwrap().name, metric))
        })
    }

    pub fn has(&self, name: &str) -> bool {
        self.metrics().any(|(_, metric)| metric.name == name)
    }

    #[track_caller]
    pub fn metric(&self, name: &str) -> &Metric {
        let found = Vec::from_iter(self.metrics().filter(|(_, metric)| metric.name == name));
        assert_eq!(found.len(), 1, "{name}");
        found[0].1
    }

    #[track_caller]
    pub fn data(&self, name: &str) -> &Data {
        self.metric(name).data.as_ref().unwrap()
    }

    #[track_caller]
    pub fn points(&self, name: &str) -> &[NumberDataPoint] {
        match self.data(name) {
            Data::Sum(sum) => &sum.data_points,
            Data::Gauge(gauge) => &gauge.data_points,
            other => panic!("{other:?}"),
        }
    }

    /// Such as `counter [By] route=/ 3; route=/a 4`.
    #[track_caller]
    pub fn numbers(&self, name: &str) -> String {
        let sort = match self.data(name) {
            Data::Sum(sum) if sum.aggregation_temporality != 2 => "delta",
            Data::Sum(sum) if sum.is_monotonic => "counter",
            Data::Sum(_) => "sum",
            _ => "gauge",
        };
        let points = self.points(name).iter();
        let points = points.map(|it| format!("{} {}", spelled(&it.attributes), number(it)));
        let points = Vec::from_iter(points).join("; ");
        format!("{sort} [{}] {}", self.metric(name).unit, points.trim_start())
    }
}

pub fn number(point: &NumberDataPoint) -> f64 {
    match point.value.unwrap() {
        number_data_point::Value::AsInt(value) => value as f64,
        number_data_point::Value::AsDouble(value) => value,
    }
}

pub fn spelled(attributes: &[KeyValue]) -> String {
    let one = |it: &KeyValue| match it.value.clone().unwrap().value.unwrap() {
        any_value::Value::StringValue(text) => format!("{}={text}", it.key),
        other => format!("{}={other:?}", it.key),
    };
    Vec::from_iter(attributes.iter().map(one)).join(",")
}
