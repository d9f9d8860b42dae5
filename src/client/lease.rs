//! Executing one allowed attempt: the last checks, the heartbeats and the report.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    task::Poll,
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::Client;
use crate::{
    canonical::{Digest, consequence_digest},
    model::{Result, Time, limits},
    pb::{self, AttemptState},
};

/// Also how soon a kill switch is noticed.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a cancelled effect has to end by itself.
const GRACE: Duration = Duration::from_secs(2);

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// How an effect ended. The lease fills in which attempt it was. Notes go into the log, so keep secrets out.
pub type Report = pb::ReportRequest;

impl Report {
    pub fn succeeded(result: impl Into<String>) -> Self {
        Self { result: result.into(), ..Self::of(AttemptState::Succeeded, "") }
    }

    /// Only if it is certain that there was no effect.
    pub fn failed(note: &str) -> Self {
        Self::of(AttemptState::Failed, note)
    }

    pub fn unknown(note: &str) -> Self {
        Self::of(AttemptState::Unknown, note)
    }

    pub fn rate_limited(until: Time) -> Self {
        Self { retry_at: Some(until), ..Self::of(AttemptState::RateLimited, "") }
    }

    pub fn of(state: AttemptState, note: &str) -> Self {
        Self { state: state.into(), note: note.to_owned(), ..Self::default() }
    }
}

/// Finds the value of a credential by its name.
pub trait Credentials: Send + Sync {
    fn resolve(&self, name: &str) -> impl Future<Output = Result<String, BoxError>> + Send;
}

impl<F: Fn(&str) -> Option<String> + Send + Sync> Credentials for F {
    async fn resolve(&self, name: &str) -> Result<String, BoxError> {
        self(name).ok_or_else(|| "this executor doesn't have it".into())
    }
}

/// For an executor whose tools hold their own credentials, or need none.
pub struct Unresolved;

impl Credentials for Unresolved {
    async fn resolve(&self, _: &str) -> Result<String, BoxError> {
        Ok(String::new())
    }
}

/// What an effect is given. It has no `Debug`, since it holds credentials.
pub struct Job {
    /// Its arguments have been checked against its digest.
    pub dispatch: pb::Dispatch,
    /// Those that the mapping names, and no others.
    pub credentials: BTreeMap<String, String>,
    start_by: Instant,
    cancel: watch::Receiver<bool>,
}

impl Job {
    /// The pinned revision of the fact that the contract calls `name`, for a conditional write.
    pub fn expected_revision(&self, name: &str) -> Option<&str> {
        let pins = &self.dispatch.consequence.as_ref()?.pins;
        pins.iter().find(|pin| pin.name == name).map(|pin| pin.revision.as_str())
    }

    /// Whether it is too late to start. Ask again after any slow preparation of your own.
    pub fn is_late(&self) -> bool {
        Instant::now() >= self.start_by
    }

    /// Completes when a kill switch is thrown, the run is cancelled or the lease is lost. The effect then has two
    /// seconds to say how it ended; after that it is dropped, and unknown.
    pub async fn cancelled(&self) {
        let _ = self.cancel.clone().wait_for(|cancel| *cancel).await;
    }
}

/// What became of a lease.
#[derive(Debug)]
pub struct Executed {
    pub report: Report,
    /// The effect's own error, or why it never started. It is not sent to the gate.
    pub error: Option<BoxError>,
    /// An error if the gate did not take the report. The attempt then lapses into unknown, unless
    /// [`Client::report`] delivers it later.
    pub recorded: Result<pb::ReportResponse>,
}

/// Permission to execute one attempt, now. One that is dropped lapses into unknown.
#[derive(Debug)]
#[must_use]
pub struct Lease {
    client: Client,
    dispatch: pb::Dispatch,
    start_by: Instant,
}

impl Lease {
    /// `sent` is no later than the moment at which the gate made the dispatch.
    pub(super) fn new(client: Client, dispatch: pb::Dispatch, sent: Instant) -> Self {
        let start_by = sent + dispatch.start_within.map_or(Duration::ZERO, Duration::from);
        Self { client, dispatch, start_by }
    }

    pub fn dispatch(&self) -> &pb::Dispatch {
        &self.dispatch
    }

    /// Runs `effect` at most once, and reports. An error or a panic in it is unknown: it may have got half way.
    pub async fn execute<F>(self, credentials: &impl Credentials, effect: impl FnOnce(Job) -> F) -> Executed
    where
        F: Future<Output = Result<Report, BoxError>>,
    {
        let pb::Dispatch { intent_id, attempt, fence, .. } = &self.dispatch;
        let held = pb::HeartbeatRequest { intent_id: intent_id.clone(), attempt: *attempt, fence: *fence };
        let client = self.client.clone();
        let (report, error) = match self.admit(credentials).await {
            Ok(credentials) => self.perform(&held, credentials, effect).await,
            Err((note, cause)) => {
                let error = cause.map_or_else(|| note.clone(), |cause| format!("{note}: {cause}"));
                (Report::failed(&note), Some(error.into()))
            }
        };
        let report = Report { intent_id: held.intent_id, attempt: held.attempt, fence: held.fence, ..fitted(report) };
        Executed { recorded: client.report(&report).await, report, error }
    }

    async fn admit(&self, source: &impl Credentials) -> Result<BTreeMap<String, String>, (String, Option<BoxError>)> {
        let late = || ("the time to start had passed".to_owned(), None);
        if !is_intact(&self.dispatch) {
            return Err(("the dispatch doesn't have its digest".to_owned(), None));
        }
        let mut credentials = BTreeMap::new();
        for name in &self.dispatch.credentials {
            let value = timeout_at(self.start_by, source.resolve(name)).await.map_err(|_| late())?;
            let value =
                value.map_err(|cause| (format!("the credential {name:?} could not be resolved"), Some(cause)))?;
            credentials.insert(name.clone(), value);
        }
        if Instant::now() < self.start_by { Ok(credentials) } else { Err(late()) }
    }

    async fn perform<F: Future<Output = Result<Report, BoxError>>>(
        self,
        held: &pb::HeartbeatRequest,
        credentials: BTreeMap<String, String>,
        effect: impl FnOnce(Job) -> F,
    ) -> (Report, Option<BoxError>) {
        let Self { client, dispatch, start_by } = self;
        let gate_start_by = dispatch.start_by.unwrap_or_default();
        // The gate's times, on this machine's clock.
        let local = |time: Option<Time>| start_by + Duration::from(time.unwrap_or_default() - gate_start_by);
        let mut lease_until = local(dispatch.lease_until);
        let (tell, cancel) = watch::channel(false);
        let mut effect = pin!(async { effect(Job { dispatch, credentials, start_by, cancel }).await });
        let mut effect = poll_fn(|context| {
            let polled = catch_unwind(AssertUnwindSafe(|| effect.as_mut().poll(context)));
            polled.unwrap_or_else(|_| Poll::Ready(Err("the effect panicked".into())))
        });
        let keep_lease = async {
            let pause = ((lease_until - start_by) / 3).clamp(HEARTBEAT / 100, HEARTBEAT);
            while Instant::now() < lease_until {
                sleep(pause).await;
                match timeout_at(lease_until, client.gate().heartbeat(held.clone())).await {
                    Ok(Ok(beat)) if beat.get_ref().cancel => break,
                    Ok(Ok(beat)) => lease_until = local(beat.get_ref().lease_until),
                    Ok(Err(_)) | Err(_) => {}
                }
            }
        };
        let ended = tokio::select! {
            biased;
            ended = &mut effect => ended,
            () = keep_lease => {
                tell.send_replace(true);
                timeout(GRACE, effect).await.unwrap_or_else(|_| Err("the effect was cancelled".into()))
            }
        };
        // An error's text can quote an address or a credential, so the log gets none of it.
        let note = if *tell.borrow() { "cancelled in the middle" } else { "the executor failed in the middle" };
        ended.map_or_else(|error| (Report::unknown(note), Some(error)), |report| (report, None))
    }
}

impl Client {
    pub async fn report(&self, report: &Report) -> Result<pb::ReportResponse> {
        self.send(report, |it| async move { self.gate().report(it).await }).await
    }
}

fn is_intact(dispatch: &pb::Dispatch) -> bool {
    dispatch.consequence.as_ref().is_some_and(|it| {
        (&it.intent_id, &it.tool) == (&dispatch.intent_id, &dispatch.tool)
            && it.arguments_digest == Digest::of(&dispatch.arguments).to_string()
            && consequence_digest(it).to_string() == dispatch.digest
    })
}

/// The gate must hear of an effect even if it can't keep all that is said of it.
fn fitted(mut report: Report) -> Report {
    if report.result.len() > limits::PAYLOAD_BYTES {
        report.output_bytes = report.output_bytes.or(i64::try_from(report.result.len()).ok());
        report.result = String::new();
    }
    report.note.truncate(report.note.floor_char_boundary(limits::NOTE_BYTES));
    report
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dispatch_with_any_part_altered_is_not_intact() {
        let arguments_digest = Digest::of("{}").to_string();
        let consequence = pb::Consequence { arguments_digest, ..Default::default() };
        let digest = consequence_digest(&consequence).to_string();
        let whole =
            pb::Dispatch { arguments: "{}".into(), digest, consequence: Some(consequence), ..Default::default() };
        assert!(is_intact(&whole));
        let alterations: [fn(&mut pb::Dispatch); 5] = [
            |it| it.arguments.push(' '),
            |it| it.tool.push('x'),
            |it| it.intent_id.push('x'),
            |it| it.consequence = None,
            |it| it.consequence.as_mut().unwrap().pins.push(pb::Pin::default()),
        ];
        for alter in alterations {
            let mut altered = whole.clone();
            alter(&mut altered);
            assert!(!is_intact(&altered), "{altered:?}");
        }
    }
}
