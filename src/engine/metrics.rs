//! What a gate counts. No label names a tenant, a principal or a tool, so the figures are safe to expose.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::{
    pb::{ErrorReason, Outcome, Reason},
    rules::state::{Changes, Tally},
};

type Labels<const N: usize> = [(&'static str, &'static str); N];
type Histograms = Family<Labels<1>, Histogram, fn() -> Histogram>;

pub struct Metrics {
    decisions: Family<Labels<2>, Counter>,
    denials: Family<Labels<3>, Counter>,
    call_age: Histograms,
    attempts: Family<Labels<2>, Counter>,
    latency: Histograms,
    errors: Family<Labels<2>, Counter>,
    batch_size: Histogram,
    commit_time: Histogram,
    pub(super) conflicts: Counter,
}

/// From a quarter of a millisecond to 8 s.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.000_25, 2.0, 16))
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            decisions: Family::default(),
            denials: Family::default(),
            call_age: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.1, 4.0, 11))),
            attempts: Family::default(),
            latency: Family::new_with_constructor(seconds),
            errors: Family::default(),
            batch_size: Histogram::new(exponential_buckets(1.0, 2.0, 8)),
            commit_time: seconds(),
            conflicts: Counter::default(),
        }
    }
}

/// Whether a denial is the ordinary result of others working at the same time, or of the call having waited too long.
fn cause(reason: Reason) -> &'static str {
    use Reason::*;
    match reason {
        Superseded | DispatchSpent | EffectCompleted | EffectInProgress | RevisionChanged | AliasChanged
        | ConflictReported => "concurrency",
        ConsentExpired | DelegationExpired => "waiting",
        _ => "other",
    }
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        registry.register("decisions", "Committed decisions", self.decisions.clone());
        registry.register("denials", "The reasons of denials, of which one can have several", self.denials.clone());
        let help = "The time from Prepare to a decision that may dispatch, by the cause of its denial";
        registry.register("call_age_seconds", help, self.call_age.clone());
        registry.register("attempts", "Attempts that ended or were suspended", self.attempts.clone());
        registry.register("request_seconds", "The time to answer a request", self.latency.clone());
        registry.register("errors", "Requests that failed or were shed", self.errors.clone());
        registry.register("batch_size", "Commands in a commit", self.batch_size.clone());
        registry.register("commit_seconds", "The time of a commit, with its wait", self.commit_time.clone());
        registry.register("conflicts", "Batches that were decided again", self.conflicts.clone());
    }

    pub fn answered(&self, method: &'static str, took: Duration, error: Option<ErrorReason>) {
        self.latency.get_or_create(&[("method", method)]).observe(took.as_secs_f64());
        if let Some(reason) = error {
            self.errors.get_or_create(&[("method", method), ("reason", reason.name())]).inc();
        }
    }

    pub(super) fn committed(&self, jobs: usize, changes: &Changes, took: Duration) {
        self.batch_size.observe(jobs as f64);
        self.commit_time.observe(took.as_secs_f64());
        changes.entries.iter().filter_map(|entry| entry.tally.as_ref()).for_each(|tally| self.count(tally));
    }

    fn count(&self, tally: &Tally) {
        match tally {
            Tally::Decision { stage, outcome, reasons, age } => {
                let at = ("stage", stage.as_str_name().trim_start_matches("STAGE_"));
                self.decisions
                    .get_or_create(&[at, ("outcome", outcome.as_str_name().trim_start_matches("OUTCOME_"))])
                    .inc();
                for reason in reasons.iter().filter(|_| *outcome == Outcome::Deny) {
                    let name = reason.as_str_name().trim_start_matches("REASON_");
                    self.denials.get_or_create(&[at, ("reason", name), ("cause", cause(*reason))]).inc();
                }
                if !stage.is_advisory() && *outcome != Outcome::Pending {
                    let cause = reasons.first().copied().map_or("none", cause);
                    self.call_age.get_or_create(&[("cause", cause)]).observe(Duration::from(*age).as_secs_f64());
                }
            }
            Tally::Attempt { state, overdue } => {
                let state = state.as_str_name().trim_start_matches("ATTEMPT_STATE_");
                let cause = if *overdue { "waiting" } else { "other" };
                self.attempts.get_or_create(&[("state", state), ("cause", cause)]).inc();
            }
        }
    }
}
