//! Prometheus's text format, one family of series at a time. The library does the escaping.

use prometheus::TextEncoder;
use prometheus::proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType};

pub use prometheus::proto::MetricType::{COUNTER, GAUGE};

#[derive(Default)]
pub struct Exposition(pub String);

/// A series of a counter or of a gauge.
pub struct Sample {
    labels: Vec<LabelPair>,
    value: f64,
}

pub fn sample(labels: &[(&str, &str)], value: f64) -> Sample {
    Sample { labels: label_pairs(labels), value }
}

fn label_pairs(labels: &[(&str, &str)]) -> Vec<LabelPair> {
    let pairs = labels.iter().map(|&(name, value)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.to_owned());
        pair.set_value(value.to_owned());
        pair
    });
    pairs.collect()
}

impl Exposition {
    pub fn add(&mut self, kind: MetricType, name: &str, help: &str, samples: impl IntoIterator<Item = Sample>) {
        let metrics = samples.into_iter().map(|Sample { labels, value }| {
            let mut metric = Metric::from_label(labels);
            if kind == COUNTER {
                let mut counter = Counter::default();
                counter.set_value(value);
                metric.set_counter(counter);
            } else {
                let mut gauge = Gauge::default();
                gauge.set_value(value);
                metric.set_gauge(gauge);
            }
            metric
        });
        self.encode(kind, name, help, metrics.collect());
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: impl Into<Option<u64>>) {
        self.add(GAUGE, name, help, value.into().map(|value| sample(&[], value as f64)));
    }

    pub fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.add(COUNTER, name, help, [sample(&[], value as f64)]);
    }

    /// `counts` are not cumulative, and there is one more of them than of `bounds`.
    pub fn histogram(&mut self, name: &str, help: &str, bounds: &[f64], counts: &[u64], sum: f64) {
        let mut so_far = 0;
        let buckets = bounds.iter().zip(counts).map(|(bound, count)| {
            so_far += count;
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(*bound);
            bucket.set_cumulative_count(so_far);
            bucket
        });
        let mut histogram = Histogram::default();
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(counts.iter().sum());
        histogram.set_sample_sum(sum);
        let mut metric = Metric::default();
        metric.set_histogram(histogram);
        self.encode(MetricType::HISTOGRAM, name, help, vec![metric]);
    }

    fn encode(&mut self, kind: MetricType, name: &str, help: &str, metrics: Vec<Metric>) {
        if metrics.is_empty() {
            return;
        }
        let mut family = MetricFamily::default();
        family.set_name(name.to_owned());
        family.set_help(help.to_owned());
        family.set_field_type(kind);
        family.set_metric(metrics);
        TextEncoder.encode_utf8(&[family], &mut self.0).expect("a family with a name and a series can be written");
    }
}
