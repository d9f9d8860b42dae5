//! `explain`.

use anyhow::Result;

use super::describe::reason;
use crate::{
    cli::{
        Context, Exit,
        context::printable,
        render::{Fields, noted, pin, time, words},
    },
    pb::{self, ExplainResponse},
};

#[derive(clap::Args)]
pub struct Explain {
    /// A decision's id, its position in the log, or an intent's id for its latest decision
    id: String,
}

impl Explain {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        context.done(context.client("AUDITOR")?.audit().explain(pb::ExplainRequest { id: self.id }).await, text)
    }
}

fn text(response: &ExplainResponse) -> String {
    let Some((entry, decision)) = response.entry.as_ref().and_then(|entry| Some((entry, entry.decision()?))) else {
        return String::new();
    };
    let (case, judgement) = (decision.case(), decision.judgement());
    let (intent, run) = (case.intent(), case.run());
    let finding = |it: &pb::Finding| {
        format!("{}: {}", noted(reason(it.reason()).to_owned(), &it.subject), it.reason().obstacle("").message)
    };
    let principal = |it: &pb::Principal| {
        noted(format!("{} {} {}", it.id, words(it.status()), it.attributes).trim().to_owned(), &it.roles.join(", "))
    };
    let link = |it: &pb::Delegation| {
        let scope =
            noted(format!("{} lets {} use {}", it.grantor, it.grantee, it.tools.join(", ")), &it.resources.join(", "));
        let end = it.expires_at.map(|_| format!(", until {}", time(it.expires_at))).unwrap_or_default();
        format!("{scope}{end}{}", if it.revoked { ", revoked" } else { "" })
    };
    let fact = |it: &pb::Fact| {
        format!(
            "{} at {:?}, seen by {} at {} {}",
            it.resource,
            it.revision,
            it.source,
            time(it.observed_at),
            it.attributes
        )
    };
    let budget = |it: &pb::BudgetLine| {
        format!("{}: needs {}, with {} of {} used", it.budget, it.charge().amount, it.used, it.limit)
    };

    let fields = (Fields::default().with("decision", format!("{} (entry {})", decision.id, entry.seq)))
        .with("outcome", format!("{} at {}, {}", words(decision.outcome()), words(decision.stage()), time(case.now)))
        .each("reason", decision.findings.iter().map(finding))
        .each("forbidden by", &judgement.forbids)
        .each("rule failed", &judgement.errors)
        .each("asked by", &judgement.asks)
        .each("permitted by", &judgement.permits)
        .with("intent", intent.id())
        .with("digest", &intent.digest)
        .with("tool", &intent.consequence().tool)
        .with("resource", &intent.evaluated().resource)
        .with("arguments", response.arguments.as_deref().unwrap_or("(erased)"))
        .each("not computed", &intent.evaluated().failed)
        .with("run", noted(format!("{} {}, for {}", run.id, words(run.state()), run.requester), &run.purpose))
        .with("caller", noted(case.presented().principal.clone(), &case.presented().token_id))
        .each("principal", case.principals.iter().map(principal))
        .each("delegation", case.chain.iter().map(link))
        .question(intent.question.as_ref())
        .each("pin", intent.consequence().pins.iter().map(pin))
        .each("fact", case.facts.iter().map(fact))
        .each("budget", case.budgets.iter().map(budget))
        .with("mapping", &intent.consequence().mapping_revision)
        .with("policy", &case.policy_revision)
        .with("advised in", &intent.advisory_decision_id)
        .with("first denial", &decision.first_denial_id)
        .with("repeats", &decision.repeats_decision_id)
        .with("trace", &decision.trace_id);
    let rule = |rule: &pb::RuleText| {
        let lines = rule.text.lines().map(|line| format!("    {}\n", printable(&line.replace('\t', "    "))));
        format!("\n{}:\n{}", printable(&rule.id), lines.collect::<String>())
    };
    fields.text() + &response.rules.iter().map(rule).collect::<String>()
}
