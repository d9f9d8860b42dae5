//! A tenant that holds the workload, and the calls that are made in it.

use std::{cell::Cell, rc::Rc};

use anyhow::{Result, ensure};
use finalgate::{Client, client::request_id, model::limits, pb};
use tonic::transport::Channel;

use super::{
    life::{self, Intent, Planned, Seat, expect},
    load::{IN_FLIGHT, Load},
    workload::{self, Call, Shape},
};

#[derive(Clone)]
pub struct Tenant {
    pub admin: Client,
    shape: Shape,
    /// The worker's, the reviewer's and the source's.
    tokens: [String; 3],
    /// One for each connection.
    pub seats: Vec<Rc<Seat>>,
    /// One for each principal.
    runs: Rc<[String]>,
    /// How many of the workload's calls have been handed out.
    planned: Rc<Cell<usize>>,
}

/// A token for one of the workload's principals: `agent`, `approver` or `records`.
pub async fn token(admin: &Client, principal: &str, grants: &[pb::Grant]) -> Result<String> {
    let all_if = |grant| Vec::from_iter(grants.contains(&grant).then(|| "*".to_owned()));
    let token = pb::Token {
        principal: principal.into(),
        grants: grants.iter().map(|grant| (*grant).into()).collect(),
        sources: all_if(pb::Grant::Source),
        connections: all_if(pb::Grant::Adapter),
        ..Default::default()
    };
    Ok(admin.admin().create_token(pb::CreateTokenRequest { token: Some(token) }).await?.into_inner().secret)
}

impl Tenant {
    pub async fn found(admin: Client, shape: Shape, channels: &[Channel]) -> Result<Self> {
        let apply = pb::ApplyRequest { manifest: Some(shape.manifest()?), ..Default::default() };
        let warnings = admin.admin().apply(apply).await?.into_inner().warnings;
        ensure!(warnings.is_empty(), "the workload's manifest has warnings: {warnings:?}");
        let tokens = [
            token(&admin, "agent", &[pb::Grant::Worker, pb::Grant::Adapter]).await?,
            token(&admin, "approver", &[pb::Grant::Reviewer]).await?,
            token(&admin, "records", &[pb::Grant::Source]).await?,
        ];
        let (seats, runs, planned) = Default::default();
        let tenant = Self { admin, shape, tokens, seats, runs, planned }.through(channels)?;
        for facts in shape.facts().chunks(limits::FACTS) {
            tenant.seat(0).source.gate().set_facts(pb::SetFactsRequest { facts: facts.to_vec() }).await?;
        }
        let seats = Vec::from_iter((0..shape.principals).map(|n| (n, tenant.seat(n))));
        let (mut runs, _) = Load::closed(IN_FLIGHT)
            .run(seats, async |(n, seat)| {
                let request = pb::StartRunRequest { requester: workload::user(n), ..Default::default() };
                Ok((n, seat.worker.gate().start_run(request).await?.into_inner().run_id))
            })
            .await?;
        runs.sort();
        Ok(Self { runs: runs.into_iter().map(|(_, id)| id).collect(), ..tenant })
    }

    /// The same tenant, reached over these connections.
    pub fn through(&self, channels: &[Channel]) -> Result<Self> {
        let seat = |channel: &Channel| {
            let [worker, reviewer, source] = self.tokens.each_ref().map(|token| Client::on(channel.clone(), token));
            Ok(Rc::new(Seat { worker: worker?, reviewer: reviewer?, source: source? }))
        };
        Ok(Self { seats: channels.iter().map(seat).collect::<Result<_>>()?, ..self.clone() })
    }

    #[expect(clippy::indexing_slicing, reason = "there is a seat, and the index is within them")]
    pub fn seat(&self, n: usize) -> Rc<Seat> {
        Rc::clone(&self.seats[n % self.seats.len()])
    }

    /// Has the intents go on through this tenant's connections.
    pub fn adopt(&self, intents: Vec<Intent>) -> Vec<Intent> {
        intents.into_iter().enumerate().map(|(n, intent)| Intent { seat: self.seat(n), ..intent }).collect()
    }

    fn proposal(&self, call: Call) -> pb::Proposal {
        pb::Proposal {
            run_id: self.runs.get(call.principal).cloned().unwrap_or_default(),
            tool: workload::tool(call.tool),
            arguments: call.arguments().to_string(),
            ..Default::default()
        }
    }

    /// The workload's next calls.
    pub fn plan(&self, count: usize) -> Vec<Planned> {
        let first = self.planned.replace(self.planned.get() + count);
        (first..first + count).map(|n| (self.seat(n), self.proposal(self.shape.call(n)))).collect()
    }

    /// The next calls, prepared and confirmed.
    pub async fn confirmed(&self, count: usize) -> Result<Vec<Intent>> {
        life::confirmed(self.plan(count)).await
    }

    /// Fails unless the gate denies each call that the policy forbids.
    pub async fn check_denials(&self) -> Result<()> {
        for call in Call::forbidden() {
            let proposal = Some(self.proposal(call));
            let request = pb::FinalGateRequest { request_id: request_id(), proposal, ..Default::default() };
            let response = self.seat(0).worker.gate().final_gate(request).await?;
            expect(response.get_ref().decision.as_ref(), pb::Outcome::Deny)?;
        }
        Ok(())
    }
}
