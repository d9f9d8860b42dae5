//! `audit replay`, and the walk that it shares with `policy diff`.

use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::{
    super::render::noted,
    bulk::{in_parallel, read_log},
    describe::findings,
    filters::Filters,
};
use crate::{
    Client,
    audit::replay::{Lack, Replayer},
    cli::{Context, Exit, context::printable, render::words},
    pb::{self, Decision},
    policy::Policy,
    rules::Evaluation,
};

/// The decisions to derive again.
#[derive(clap::Args)]
pub struct Scope {
    /// The most cases to list. All are counted
    #[arg(long, value_name = "N", default_value_t = 100)]
    pub show: usize,
    #[command(flatten)]
    filters: Filters,
}

/// How many decisions were met, and how many of them could not be checked.
#[derive(Default, Serialize)]
pub struct Tally {
    pub decisions: u64,
    pub erased: u64,
}

impl Tally {
    pub fn erasures(&self) -> String {
        match self.erased {
            0 => String::new(),
            erased => format!("{erased} could not be checked, because their arguments were erased.\n"),
        }
    }
}

impl Scope {
    /// Gives `take`, in the order of the log, whatever `compare` makes of each decision whose arguments are kept.
    pub async fn walk<T: Send + 'static>(
        self,
        client: &Client,
        candidate: Option<Policy>,
        compare: fn(u64, &Decision, Result<Evaluation, Lack>) -> Option<T>,
        mut take: impl FnMut(T),
    ) -> Result<Tally> {
        let request = pb::ReadLogRequest { filter: Some(self.filters.into()), tree_size: None };
        let (replayer, mut total) = (Arc::new(Replayer::new(client.clone(), candidate)), Tally::default());
        let work = |part: pb::ReadLogResponse| {
            let replayer = Arc::clone(&replayer);
            async move {
                let (mut tally, mut found) = (Tally::default(), Vec::new());
                let each = |seq, decision: &Decision, derived| {
                    tally.decisions += 1;
                    match derived {
                        Err(Lack::Erased) => tally.erased += 1,
                        derived => found.extend(compare(seq, decision, derived).map(|item| (seq, item))),
                    }
                };
                replayer.replay(&part.entries, each).await?;
                found.sort_by_key(|(seq, _)| *seq);
                Ok((tally, found))
            }
        };
        in_parallel(read_log(client, request, "replaying").await?, work, |(tally, found)| {
            total = Tally { decisions: total.decisions + tally.decisions, erased: total.erased + tally.erased };
            found.into_iter().for_each(|(_, item)| take(item));
            Ok(())
        })
        .await?;
        Ok(total)
    }
}

#[derive(clap::Args)]
pub struct Replay {
    #[command(flatten)]
    scope: Scope,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Difference {
    seq: u64,
    decision_id: String,
    /// The version of the gate that decided.
    engine: String,
    difference: String,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    tally: Tally,
    different: u64,
    differences: Vec<Difference>,
}

impl Replay {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let (show, mut different, mut differences) = (self.scope.show, 0, Vec::new());
        let take = |difference| {
            different += 1;
            if differences.len() < show {
                differences.push(difference);
            }
        };
        let tally = self.scope.walk(&context.client("AUDITOR")?, None, compare, take).await?;
        context.print(&Report { tally, different, differences }, |Report { tally, different, differences }| {
            let line = |it: &Difference| printable(&format!("entry {}: {}", it.seq, it.difference)) + "\n";
            let (lines, checked) = (differences.iter().map(line).collect::<String>(), tally.decisions - tally.erased);
            format!(
                "{lines}Replayed {checked} of {} decisions: {different} differ.\n{}",
                tally.decisions,
                tally.erasures()
            )
        })?;
        Ok(if different == 0 { Exit::Done } else { Exit::Failed })
    }
}

fn compare(seq: u64, recorded: &Decision, derived: Result<Evaluation, Lack>) -> Option<Difference> {
    let difference = match derived {
        Err(lack) => lack.to_string(),
        Ok(now) if (now.outcome, &now.findings) != (recorded.outcome(), &recorded.findings) => format!(
            "recorded as {}, derived as {}",
            noted(words(recorded.outcome()), &findings(&recorded.findings)),
            noted(words(now.outcome), &findings(&now.findings))
        ),
        Ok(now) if now.judgement == *recorded.judgement() => return None,
        Ok(now) => {
            let json = |judgement: &pb::Judgement| serde_json::to_string(judgement).unwrap_or_default();
            format!(
                "policy's judgement is recorded as {}, derived as {}",
                json(recorded.judgement()),
                json(&now.judgement)
            )
        }
    };
    Some(Difference { seq, decision_id: recorded.id.clone(), engine: recorded.engine.clone(), difference })
}
