//! `watch` and `wait`. Once they have reached the gate, both ride out its restarts.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{
    super::render::noted,
    describe::{line, print_item, reason, switch},
    filters::Filters,
};
use crate::{
    Client,
    cli::{
        Context, Exit,
        context::printable,
        render::{self, Fields, time, words},
        values,
    },
    model::{Error, Span},
    pb::{self, ErrorReason, IntentState, notice::Event},
};

const RETRY: Duration = Duration::from_millis(500);

/// A connection that breaks in the middle of a call gives a status that the transport made, with any code.
fn passes(status: &tonic::Status) -> bool {
    std::error::Error::source(status).is_some() || Error::from(status.clone()).reason.is_transient()
}

#[derive(clap::Args)]
pub struct Watch {
    /// The first position to show [default: the end of the log]
    #[arg(long, value_name = "SEQ")]
    from: Option<u64>,
    /// Exit after this many
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    #[command(flatten)]
    filters: Filters,
}

/// How far a watch has come.
struct Place {
    from: Option<u64>,
    left: u64,
    connected: bool,
}

impl Watch {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let (client, filter) =
            (context.client("AUDITOR").or_else(|_| context.client("WORKER"))?, pb::Filter::from(self.filters));
        let only_runs = filter == pb::Filter { runs: filter.runs.clone(), ..Default::default() };
        let mut place = Place { from: self.from, left: self.limit.unwrap_or(u64::MAX), connected: false };
        let mut as_worker = false;
        while place.left > 0 {
            let ended = match as_worker {
                true => place.follow_runs(context, &client, &filter.runs).await,
                false => place.follow_log(context, &client, &filter).await,
            };
            let Err(error) = ended else { continue };
            match error.downcast_ref::<tonic::Status>() {
                Some(status) if place.connected && passes(status) => tokio::time::sleep(RETRY).await,
                Some(status)
                    if only_runs && !as_worker && Error::from(status.clone()).reason == ErrorReason::GrantMissing =>
                {
                    as_worker = true;
                }
                _ => return Err(error),
            }
        }
        Ok(Exit::Done)
    }
}

impl Place {
    async fn follow_log(&mut self, context: &Context, client: &Client, filter: &pb::Filter) -> Result<()> {
        let request = pb::WatchRequest { filter: Some(filter.clone()), from: self.from };
        let mut parts = client.audit().watch(request).await?.into_inner();
        while self.left > 0
            && let Some(part) = parts.message().await?
        {
            self.show(context, &part.entries, part.next, line)?;
        }
        Ok(())
    }

    async fn follow_runs(&mut self, context: &Context, client: &Client, run_ids: &[String]) -> Result<()> {
        let request = pb::WatchRunsRequest { run_ids: run_ids.to_vec(), from: self.from };
        let mut parts = client.audit().watch_runs(request).await?.into_inner();
        while self.left > 0
            && let Some(part) = parts.message().await?
        {
            self.show(context, &part.notices, part.next, notice)?;
        }
        Ok(())
    }

    fn show<T: serde::Serialize>(
        &mut self,
        context: &Context,
        items: &[T],
        next: u64,
        line: fn(&T) -> String,
    ) -> Result<()> {
        for item in items.iter().take(self.left.try_into().unwrap_or(usize::MAX)) {
            print_item(context, item, line)?;
            self.left -= 1;
        }
        (self.from, self.connected) = (Some(next), true);
        Ok(())
    }
}

fn notice(notice: &pb::Notice) -> String {
    fn named<E: TryFrom<i32> + Default + std::fmt::Debug>(number: &i32) -> String {
        words(E::try_from(*number).unwrap_or_default())
    }
    let what = match &notice.event {
        Some(Event::Decision(verdict)) => {
            let reasons: Vec<_> = verdict.reasons.iter().map(|obstacle| reason(obstacle.reason())).collect();
            noted(words(verdict.outcome()), &reasons.join(", "))
        }
        Some(Event::Question(state)) => format!("question {}", named::<pb::QuestionState>(state)),
        Some(Event::Attempt(state)) => format!("attempt {}", named::<pb::AttemptState>(state)),
        Some(Event::Run(state)) => format!("run {} {}", notice.run_id, named::<pb::RunState>(state)),
        Some(Event::Switch(it)) => switch(it),
        None => String::new(),
    };
    let intent = if notice.intent_id.is_empty() { String::new() } else { format!("  intent {}", notice.intent_id) };
    printable(&format!("{}  {what}{intent}", time(notice.at)))
}

#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 ready for the gate, or succeeded; 3 denied; 4 still waiting; 1 any other end.")]
pub struct Wait {
    intent: String,
    /// Give up after this long [default: never]
    #[arg(long, value_name = "DURATION", value_parser = values::span)]
    timeout: Option<Span>,
}

impl Wait {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let (mut audit, started) = (context.client("WORKER")?.audit(), Instant::now());
        let left = || self.timeout.map_or(Duration::MAX, Duration::from).saturating_sub(started.elapsed());
        let mut ask = async |longest: Duration| {
            let timeout = Some(longest.clamp(Duration::from_millis(1), Duration::from_secs(60)).into());
            audit.wait_intent(pb::WaitIntentRequest { intent_id: self.intent.clone(), timeout }).await
        };
        let mut response = ask(Duration::ZERO).await?.into_inner();
        while response.timed_out && !left().is_zero() {
            match ask(left()).await {
                Ok(next) => response = next.into_inner(),
                Err(status) if passes(&status) => tokio::time::sleep(RETRY.min(left())).await,
                Err(status) => return Err(status.into()),
            }
        }
        let intent = response.intent.clone().unwrap_or_default();
        context.print(&response, |it| render::intent(&intent) + &Fields::default().obstacles(&it.reasons).text())?;
        Ok(match intent.state() {
            _ if response.timed_out => Exit::Pending,
            _ if !response.reasons.is_empty() => Exit::Denied,
            IntentState::Ready | IntentState::Succeeded => Exit::Done,
            IntentState::Denied | IntentState::Superseded => Exit::Denied,
            _ => Exit::Failed,
        })
    }
}
