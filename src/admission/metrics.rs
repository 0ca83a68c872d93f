//! Prometheus metrics. No label names an image, so their number is fixed.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Counters<const N: usize> = Family<[(&'static str, &'static str); N], Counter>;

pub struct Metrics {
    registry: Registry,
    reviews: Counters<2>,
    pushes: Counters<1>,
    fixes: Family<[(&'static str, String); 1], Counter>,
    pub refused: Counter,
    pub reads: Counter,
    pub review_seconds: Histogram,
    queued: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("imglint"),
            reviews: Family::default(),
            pushes: Family::default(),
            fixes: Family::default(),
            refused: Counter::default(),
            reads: Counter::default(),
            review_seconds: Histogram::new(exponential_buckets(0.001, 2.5, 11)),
            queued: Gauge::default(),
        };
        let registry = &mut metrics.registry;
        registry.register("reviews", "Admission reviews, without dry runs", metrics.reviews.clone());
        registry.register("review_seconds", "Time to answer a review", metrics.review_seconds.clone());
        registry.register("fixes", "Findings that /mutate mended, without dry runs", metrics.fixes.clone());
        registry.register("pushes", "Verdicts on pushed images", metrics.pushes.clone());
        registry.register(
            "refused_requests",
            "Requests that were malformed, too big or not authorised",
            metrics.refused.clone(),
        );
        registry.register("reads", "Jobs that were allowed to read layers", metrics.reads.clone());
        registry.register("queued", "Verdicts and push events that are not finished", metrics.queued.clone());
        metrics
    }
}

impl Metrics {
    pub fn count_review(&self, verdict: &'static str, allowed: bool) {
        self.reviews.get_or_create(&[("verdict", verdict), ("allowed", if allowed { "true" } else { "false" })]).inc();
    }

    pub fn count_fix(&self, rule: &str) {
        self.fixes.get_or_create(&[("rule", rule.to_owned())]).inc();
    }

    pub fn count_push(&self, verdict: &'static str) {
        self.pushes.get_or_create(&[("verdict", verdict)]).inc();
    }

    pub fn text(&self, queued: usize) -> String {
        self.queued.set(queued as i64);
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
