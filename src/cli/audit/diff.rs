//! `policy diff`: what a candidate policy would have made of the recorded calls.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::PathBuf,
};

use anyhow::{Context as _, Result, ensure};
use serde::Serialize;

use super::replay::{Scope, Tally};
use crate::{
    Client,
    audit::replay::{Lack, Replayer},
    cli::{
        Context, Exit,
        render::{requirement, table},
    },
    manifest::Manifest,
    model::Error,
    pb::{self, Check, Decision, Finding, Judgement},
    policy::Policy,
    rules::Evaluation,
};

#[derive(clap::Args)]
pub struct Diff {
    /// The candidate Cedar file
    file: PathBuf,
    #[command(flatten)]
    scope: Scope,
}

/// One way in which policy's answer changes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Change {
    tool: String,
    from: String,
    to: String,
    /// The rules that make the difference.
    rules: Vec<String>,
}

/// The first decision on a call that the candidate answers otherwise.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Flip {
    seq: u64,
    intent_id: String,
    #[serde(flatten)]
    change: Change,
}

#[derive(Serialize)]
struct Group {
    #[serde(flatten)]
    change: Change,
    calls: u64,
}

#[derive(Default, Serialize)]
struct Report {
    #[serde(flatten)]
    tally: Tally,
    /// The decisions whose inputs are damaged.
    damaged: u64,
    flipped: usize,
    groups: Vec<Group>,
    flips: Vec<Flip>,
}

impl Diff {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let client = context.client("AUDITOR")?;
        let candidate = self.candidate(&client).await?;
        let (mut report, mut groups, mut calls) = (Report::default(), BTreeMap::new(), HashSet::new());
        let show = self.scope.show;
        let take = |flip: Option<Flip>| match flip {
            None => report.damaged += 1,
            Some(flip) if calls.insert(u128::from_str_radix(&flip.intent_id, 16).unwrap_or(flip.seq.into())) => {
                *groups.entry(flip.change.clone()).or_insert(0) += 1;
                report.flips.extend((report.flips.len() < show).then_some(flip));
            }
            Some(_) => {}
        };
        report.tally = self.scope.walk(&client, Some(candidate), compare, take).await?;
        report.flipped = calls.len();
        report.groups = groups.into_iter().map(|(change, calls)| Group { change, calls }).collect();
        context.print(&report, Report::text)?;
        ensure!(report.damaged == 0, "{} decisions have damaged inputs; run `finalgate audit replay`", report.damaged);
        Ok(Exit::Done)
    }

    /// The file as it would be published: with the active attributes, and valid for the active tools.
    async fn candidate(&self, client: &Client) -> Result<Policy> {
        let file = Manifest::of_policy(&self.file)?;
        let active = client.admin().get_configuration(pb::GetConfigurationRequest {}).await?.into_inner();
        let active = active.configuration.unwrap_or_default();
        let (source, mut tools) = (Replayer::new(client.clone(), None), Vec::new());
        for (name, revision) in &active.revisions {
            tools.push(source.tool(revision).await?.with_context(|| format!("the mapping of {name} is damaged"))?);
        }
        let source = pb::Policy { text: file.message.policy().to_owned(), ..active.policy.unwrap_or_default() };
        let policy = Policy::compile(source).and_then(|policy| policy.validate(&tools).map(|_| policy));
        Ok(policy.map_err(|error| file.explain(&Error { field: "manifest.policy".into(), ..error }))?)
    }
}

/// What policy says of a call, whatever the other checks say: they depend on answers that people gave to the
/// questions of the recorded policy.
#[derive(PartialEq)]
enum Answer {
    Deny,
    Ask(BTreeSet<String>),
    Allow,
}

impl Answer {
    fn of(findings: &[Finding], judgement: &Judgement) -> Self {
        let refused = !judgement.forbids.is_empty() || !judgement.errors.is_empty();
        if refused || findings.iter().any(|finding| finding.reason().check() == Check::Policy) {
            return Self::Deny;
        }
        let reviewers: BTreeSet<_> = judgement.requirements.iter().map(requirement).collect();
        if reviewers.is_empty() { Self::Allow } else { Self::Ask(reviewers) }
    }

    fn text(&self) -> String {
        match self {
            Self::Deny => "deny".to_owned(),
            Self::Ask(reviewers) => format!("ask {}", Vec::from_iter(reviewers.iter().cloned()).join(" and ")),
            Self::Allow => "allow".to_owned(),
        }
    }
}

/// Gives nothing for a decision that stands, and no flip for one that can't be derived.
fn compare(seq: u64, recorded: &Decision, derived: Result<Evaluation, Lack>) -> Option<Option<Flip>> {
    let Ok(derived) = derived else { return Some(None) };
    let (old, new) = (recorded.judgement(), &derived.judgement);
    let (from, to) = (Answer::of(&recorded.findings, old), Answer::of(&derived.findings, new));
    let rules: BTreeSet<_> = match (&from, &to) {
        _ if from == to => return None,
        (_, Answer::Deny) if new.refusers().next().is_some() => new.refusers().collect(),
        (Answer::Deny, _) if old.refusers().next().is_some() => old.refusers().collect(),
        (Answer::Deny, _) | (_, Answer::Deny) => old.permits.iter().chain(&new.permits).map(String::as_str).collect(),
        _ => old.asks.iter().chain(&new.asks).map(String::as_str).collect(),
    };
    let (intent, rules) = (recorded.case().intent(), rules.into_iter().map(String::from).collect());
    let change = Change { tool: intent.consequence().tool.clone(), from: from.text(), to: to.text(), rules };
    Some(Some(Flip { seq, intent_id: intent.id().to_owned(), change }))
}

impl Report {
    fn text(&self) -> String {
        let flip = |Flip { seq, intent_id, change: it }: &Flip| {
            [seq.to_string(), intent_id.clone(), it.tool.clone(), it.from.clone(), it.to.clone()]
        };
        let group = |Group { change: it, calls }: &Group| {
            [calls.to_string(), it.tool.clone(), it.from.clone(), it.to.clone(), it.rules.join(", ")]
        };
        let flips = table(["ENTRY", "INTENT", "TOOL", "FROM", "TO"], self.flips.iter().map(flip), "");
        let groups = table(["CALLS", "TOOL", "FROM", "TO", "RULES"], self.groups.iter().map(group), "");
        let (flipped, decisions, erasures) = (self.flipped, self.tally.decisions, self.tally.erasures());
        let checked = decisions - self.tally.erased - self.damaged;
        let total = format!(
            "Checked {checked} of {decisions} decisions. Calls that would be answered otherwise: {flipped}.\n{erasures}"
        );
        [flips, groups, total].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
    }
}
