//! Gathers points into requests of a bounded size, and sends each as it fills.

use std::time::SystemTime;

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::metrics::v1::{Metric, ResourceMetrics, ScopeMetrics};
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;

use super::points::{Head, Point};
use super::receiver::Failure;

/// A request ends with the point that takes it past this. Proxies often refuse more than a megabyte.
const FULL_BYTES: usize = 512 << 10;
/// More than the tags and lengths around one metric and its scope.
const FRAMING_BYTES: usize = 32;

type Send<'a> = &'a mut dyn FnMut(Vec<u8>) -> Result<(), Failure>;

pub struct Batches<'a> {
    resource: &'a Resource,
    send: Send<'a>,
    scopes: Vec<ScopeMetrics>,
    bytes: usize,
}

impl<'a> Batches<'a> {
    pub fn new(resource: &'a Resource, send: Send<'a>) -> Self {
        Self { resource, send, scopes: Vec::new(), bytes: 0 }
    }

    pub fn add<'p>(
        &mut self,
        head: &Head,
        points: impl IntoIterator<Item = Point<'p>>,
        time: SystemTime,
    ) -> Result<(), Failure> {
        let scope = scope(head);
        let mut points = points.into_iter().peekable();
        while points.peek().is_some() {
            let mut metric = head.metric();
            self.bytes += metric.encoded_len() + scope.encoded_len() + FRAMING_BYTES;
            for point in points.by_ref() {
                self.bytes += point.add_to(&mut metric, time);
                if self.bytes >= FULL_BYTES {
                    break;
                }
            }
            self.place(&scope, metric);
            if self.bytes >= FULL_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn place(&mut self, scope: &InstrumentationScope, metric: Metric) {
        match self.scopes.iter_mut().find(|known| known.scope.as_ref() == Some(scope)) {
            Some(known) => known.metrics.push(metric),
            None => self.scopes.push(ScopeMetrics {
                scope: Some(scope.clone()),
                metrics: vec![metric],
                ..Default::default()
            }),
        }
    }

    pub fn flush(&mut self) -> Result<(), Failure> {
        if std::mem::take(&mut self.bytes) == 0 {
            return Ok(());
        }
        let resource_metrics = vec![ResourceMetrics {
            resource: Some(self.resource.clone()),
            scope_metrics: std::mem::take(&mut self.scopes),
            ..Default::default()
        }];
        let request = ExportMetricsServiceRequest { resource_metrics }.encode_to_vec();
        (self.send)(request)
    }
}

/// It has no version, since a receiver would begin new series with each upgrade of shmstat.
fn scope(head: &Head) -> InstrumentationScope {
    let name = head.scope.as_deref().unwrap_or("shmstat").into();
    InstrumentationScope { name, ..Default::default() }
}
