//! `finalgate serve` as it is shipped, on a private Postgres with fsync on, holding the workload's tenant.

use std::{
    net::SocketAddr,
    ops::Range,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use finalgate::{Client, client::request_id, devdb::Postgres, model::limits, pb};
use serde_json::Value;

use super::{
    load::{self, IN_FLIGHT, Timing, drive},
    process::{Process, free_address, output},
    workload::{self, Call},
};

pub const TENANT: &str = "benchmark";

pub struct Gate {
    pub process: Process,
    pub postgres: Postgres,
    pub address: SocketAddr,
    pub database_url: String,
    pub keys: String,
    pub admin: Client,
    /// Resident MiB once it listens, before any call.
    pub idle_memory: f64,
    workers: Vec<Client>,
    reviewers: Vec<Client>,
    /// One for each principal.
    runs: Vec<String>,
}

pub struct Intent {
    id: String,
    digest: String,
    arguments: String,
}

/// The `finalgate` binary, with none of this process's settings.
pub fn finalgate(database_url: &str, keys: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_finalgate"));
    command.env_clear().env("DATABASE_URL", database_url).env("FINALGATE_KEYS", keys);
    command
}

fn printed(command: &mut Command, field: &str) -> Result<String> {
    let json: Value = serde_json::from_str(&output(command.arg("--json"))?)?;
    Ok(json.get(field).and_then(Value::as_str).with_context(|| format!("no {field} was printed"))?.to_owned())
}

/// A token for one of the workload's principals: `agent`, `approver` or `records`.
pub async fn token(admin: &Client, principal: &str, grant: pb::Grant) -> Result<String> {
    let sources = if grant == pb::Grant::Source { vec!["records".into()] } else { Vec::new() };
    let token = pb::Token { principal: principal.into(), grants: vec![grant.into()], sources, ..Default::default() };
    Ok(admin.admin().create_token(pb::CreateTokenRequest { token: Some(token) }).await?.into_inner().secret)
}

fn expect(verdict: Option<&pb::Verdict>, outcome: pb::Outcome) -> Result<()> {
    ensure!(verdict.is_some_and(|verdict| verdict.outcome() == outcome), "expected {outcome:?}, and got {verdict:?}");
    Ok(())
}

impl Gate {
    pub async fn start() -> Result<Self> {
        let postgres = Postgres::temporary(true)?;
        let database_url = postgres.create_database()?;
        let keys = printed(finalgate("", "").args(["keys", "generate"]), "key")?;
        let secret = printed(finalgate(&database_url, &keys).args(["tenant", "create", TENANT]), "secret")?;
        let address = free_address()?;
        let mut serve = finalgate(&database_url, &keys);
        let mut process =
            Process::spawn(serve.args(["serve", "--listen", &address.to_string()]).stdout(Stdio::null()))?;
        process.wait_for(address).await?;

        let url = format!("http://{address}");
        let admin = Client::new(&url, &secret)?;
        admin.admin().get_configuration(pb::GetConfigurationRequest {}).await?;
        let idle_memory = process.memory("VmRSS")?;

        let apply = pb::ApplyRequest { manifest: Some(workload::manifest()?), ..Default::default() };
        let warnings = admin.admin().apply(apply).await?.into_inner().warnings;
        ensure!(warnings.is_empty(), "the workload's manifest has warnings: {warnings:?}");
        let source = admin.with_token(&token(&admin, "records", pb::Grant::Source).await?)?;
        for facts in workload::facts().chunks(limits::FACTS) {
            source.gate().set_facts(pb::SetFactsRequest { facts: facts.to_vec() }).await?;
        }

        let channels = load::channels(&url).await?;
        let clients = |token: String| -> Result<Vec<_>> {
            channels.iter().map(|channel| Ok(Client::on(channel.clone(), &token)?)).collect()
        };
        let workers = clients(token(&admin, "agent", pb::Grant::Worker).await?)?;
        let reviewers = clients(token(&admin, "approver", pb::Grant::Reviewer).await?)?;
        let lanes = lanes(&workers, IN_FLIGHT, Client::gate);
        let (mut runs, _) = drive(lanes, 0..workload::PRINCIPALS, async |gate, n| {
            let request = pb::StartRunRequest { requester: workload::user(n), ..Default::default() };
            Ok((n, gate.start_run(request).await?.into_inner().run_id))
        })
        .await?;
        runs.sort();
        let runs = runs.into_iter().map(|(_, id)| id).collect();
        Ok(Self { process, postgres, address, database_url, keys, admin, idle_memory, workers, reviewers, runs })
    }

    fn proposal(&self, call: Call) -> pb::Proposal {
        pb::Proposal {
            run_id: self.runs.get(call.principal).cloned().unwrap_or_default(),
            tool: workload::tool(call.tool),
            arguments: call.arguments().to_string(),
            ..Default::default()
        }
    }

    /// Fails unless the gate denies each call that the policy forbids.
    pub async fn check_denials(&self) -> Result<()> {
        let proposals = Call::forbidden().map(|call| self.proposal(call));
        let denied = drive(lanes(&self.workers, 1, Client::gate), proposals, async |gate, proposal| {
            let request =
                pb::FinalGateRequest { request_id: request_id(), proposal: Some(proposal), ..Default::default() };
            expect(gate.final_gate(request).await?.get_ref().decision.as_ref(), pb::Outcome::Deny)
        });
        denied.await.map(drop)
    }

    /// Prepares these calls of the workload. Each raises a question.
    pub async fn prepare(&self, calls: Range<usize>) -> Result<(Vec<Intent>, Timing)> {
        let proposals: Vec<_> = calls.map(|n| self.proposal(Call::nth(n))).collect();
        drive(lanes(&self.workers, IN_FLIGHT, Client::gate), proposals, async |gate, proposal| {
            let arguments = proposal.arguments.clone();
            let response = gate.prepare(pb::PrepareRequest { proposal: Some(proposal) }).await?.into_inner();
            expect(response.decision.as_ref(), pb::Outcome::Pending)?;
            Ok(Intent { id: response.intent_id, digest: response.digest, arguments })
        })
        .await
    }

    pub async fn answer(&self, intents: Vec<Intent>) -> Result<(Vec<Intent>, Timing)> {
        drive(lanes(&self.reviewers, IN_FLIGHT, Client::review), intents, async |review, intent| {
            let request = pb::AnswerRequest {
                intent_id: intent.id.clone(),
                digest: intent.digest.clone(),
                choice: pb::Choice::Confirm.into(),
                ..Default::default()
            };
            let question = review.answer(request).await?.into_inner().question.unwrap_or_default();
            ensure!(question.state() == pb::QuestionState::Confirmed, "not confirmed: {question:?}");
            Ok(intent)
        })
        .await
    }

    /// Takes each intent through FinalGate, and gives the reports that are then due.
    pub async fn final_gate(&self, intents: Vec<Intent>, in_flight: usize) -> Result<(Vec<pb::ReportRequest>, Timing)> {
        drive(lanes(&self.workers, in_flight, Client::gate), intents, async |gate, Intent { id, digest, arguments }| {
            let request =
                pb::FinalGateRequest { request_id: request_id(), intent_id: id, digest, ..Default::default() };
            let response = gate.final_gate(request).await?.into_inner();
            expect(response.decision.as_ref(), pb::Outcome::Allow)?;
            let dispatch = response.dispatch.context("an allow has no dispatch")?;
            ensure!(dispatch.arguments == arguments && dispatch.attempt == 1, "a wrong dispatch: {dispatch:?}");
            let pb::Dispatch { intent_id, attempt, fence, .. } = dispatch;
            let state = pb::AttemptState::Succeeded.into();
            Ok(pb::ReportRequest { intent_id, attempt, fence, state, result: "done".into(), ..Default::default() })
        })
        .await
    }

    pub async fn report(&self, reports: Vec<pb::ReportRequest>) -> Result<(Vec<()>, Timing)> {
        drive(lanes(&self.workers, IN_FLIGHT, Client::gate), reports, async |gate, report| {
            let state = gate.report(report).await?.into_inner().state();
            ensure!(state == pb::IntentState::Succeeded, "a reported call is {state:?}");
            Ok(())
        })
        .await
    }

    /// Runs SQL in one of this Postgres's databases, and gives the rows.
    pub fn psql(&self, url: &str, sql: &str) -> Result<String> {
        let mut psql = Command::new(self.postgres.bin_dir().join("psql"));
        Ok(output(psql.env_clear().args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-c", sql, url]))?.trim().to_owned())
    }
}

fn lanes<T>(clients: &[Client], count: usize, service: fn(&Client) -> T) -> Vec<T> {
    clients.iter().cycle().take(count).map(service).collect()
}
