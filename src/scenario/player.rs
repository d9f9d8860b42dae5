//! Playing a scenario's steps through the API, as the people and programs that it names.

use std::{collections::BTreeMap, fmt};

use tonic::Status;

use super::{
    Clock, Scenario,
    action::Action,
    calls::Call,
    expect::{Expected, Seen},
};
use crate::{
    Client,
    manifest::{Manifest, Mistake, Node, Reader, SECTIONS, word},
    model::Error,
    model::text::printable,
    pb::{self, Grant},
};

/// Why a scenario did not pass.
#[derive(Debug)]
pub struct Failure {
    pub mistake: Mistake,
    /// What was expected and what was seen.
    pub lines: Vec<String>,
}

/// What ends a step early: the gate's refusal, which a step may expect, or a mistake in the scenario.
pub(super) enum Stop {
    Refused(Error),
    /// A refusal that concerns a place in a manifest.
    RefusedAt(Error, Mistake),
    Mistake(Mistake),
}

pub(super) struct Player<'a> {
    pub admin: Client,
    clock: &'a Clock,
    /// As the `apply` steps have left it.
    manifest: Node,
    /// By principal and grant: the token's id, and a client that presents it.
    tokens: BTreeMap<(String, Grant), (String, Client)>,
    /// The worker of each run.
    pub workers: BTreeMap<String, String>,
    pub runs: Names,
    pub calls: BTreeMap<String, Call>,
    pub call_names: Names,
    /// How many dispatches were handed out.
    pub invoked: usize,
}

/// The ids behind the names that steps give to runs or calls.
#[derive(Default)]
pub(super) struct Names {
    ids: BTreeMap<String, String>,
    latest: Option<String>,
}

/// Plays `scenario` in a tenant that is as `finalgate dev` makes it. `admin` must hold that tenant's admin token.
pub async fn play(scenario: &Scenario, admin: Client, clock: &Clock) -> Result<(), Failure> {
    let mut player = Player::new(scenario, admin, clock);
    player.configure().await?;
    player.perform(scenario).await
}

impl<'a> Player<'a> {
    pub fn new(scenario: &Scenario, admin: Client, clock: &'a Clock) -> Self {
        Self {
            admin,
            clock,
            manifest: Node::clone(&scenario.manifest),
            tokens: BTreeMap::new(),
            workers: BTreeMap::new(),
            runs: Names::default(),
            calls: BTreeMap::new(),
            call_names: Names::default(),
            invoked: 0,
        }
    }

    /// Applies the scenario's manifest.
    pub async fn configure(&mut self) -> Result<(), Mistake> {
        self.apply(self.manifest.clone(), false).await.map_err(|stop| match stop {
            Stop::RefusedAt(_, mistake) | Stop::Mistake(mistake) => mistake,
            Stop::Refused(error) => Mistake::new(error.to_string()),
        })
    }

    pub async fn perform(mut self, scenario: &Scenario) -> Result<(), Failure> {
        for step in scenario.setup.iter().chain(&scenario.steps) {
            self.step(step).await?;
        }
        Ok(())
    }

    async fn step(&mut self, step: &Node) -> Result<(), Failure> {
        let (action, expected) = (Action::read(step, self.clock.now())?, Expected::read(step)?);
        let (mut seen, mut place) = (Seen::default(), None);
        let refusal = match Box::pin(self.act(action, step, &mut seen)).await {
            Ok(()) => None,
            Err(Stop::Mistake(mistake)) => return Err(mistake.into()),
            Err(Stop::Refused(error)) => Some(error),
            Err(Stop::RefusedAt(error, mistake)) => {
                place = Some(mistake).filter(|_| !expected.mentions("error"));
                Some(error)
            }
        };
        if let Some(error) = refusal {
            seen.put("error", word::<pb::ErrorReason>(error.reason.into()));
            seen.notes.push(error.to_string());
        }
        seen.put("invoked", self.invoked);
        if expected.mentions("state") || expected.mentions("asks") {
            match self.view(step).await {
                Ok(view) => seen.intent(view),
                Err(Stop::Refused(error) | Stop::RefusedAt(error, _)) => seen.notes.push(error.to_string()),
                Err(Stop::Mistake(mistake)) => seen.notes.push(mistake.message),
            }
        }
        let Some(mut lines) = expected.difference(&seen) else { return Ok(()) };
        if let Some(decision) = self.subject(step).ok().and_then(|id| self.clock.latest_decision(&id)) {
            seen.grounds(&decision);
        }
        lines.extend(seen.notes.iter().map(|note| format!("  ({note})")));
        let verb = step.require("do")?.text()?;
        let mistake = place.unwrap_or_else(|| expected.spot().mistake(format!("`{verb}` did not go as expected")));
        Err(Failure { mistake, lines })
    }

    async fn act(&mut self, action: Action, step: &Node, seen: &mut Seen) -> Result<(), Stop> {
        let mut admin = self.admin.admin();
        match action {
            Action::Call(action) => self.act_on_call(action, step, seen).await?,
            Action::Prepare(proposal) => self.prepare(proposal, step, seen).await?,
            Action::Gate(request) => self.gate(request, step, seen).await?,
            Action::StartRun(request) => {
                let worker = self.actor(step, "worker", Grant::Worker).await?;
                let id = self.start_run(&worker, request).await?;
                self.runs.note(step, id)?;
            }
            Action::EndRun(request) => {
                let (run_id, worker) = self.run(step).await?;
                worker.gate().end_run(pb::EndRunRequest { run_id, ..request }).await?;
            }
            Action::Delegate(delegation) => {
                let worker = self.actor(step, "worker", Grant::Worker).await?;
                worker.gate().delegate(pb::DelegateRequest { delegation: Some(delegation) }).await?;
            }
            Action::Handoff(request) => {
                let (run_id, worker) = self.run(step).await?;
                let run = worker.gate().handoff(pb::HandoffRequest { run_id, ..request }).await?.into_inner().run;
                self.workers.extend(run.map(|run| (run.id, run.worker)));
            }
            Action::ListTools => {
                let (run_id, worker) = self.run(step).await?;
                let listed = worker.gate().list_allowed_tools(pb::ListAllowedToolsRequest { run_id }).await?;
                seen.put_set("tools", listed.into_inner().tools.into_iter().map(|tool| tool.name));
            }
            Action::Fact(fact) => {
                // A step is a new observation, even of the value that the gate already holds.
                let facts = vec![pb::Fact { observed_at: fact.observed_at.or(Some(self.clock.now())), ..fact }];
                self.client("admin", Grant::Source).await?.gate().set_facts(pb::SetFactsRequest { facts }).await?;
            }
            Action::Health(request) => drop(self.admin.gate().set_connection_health(request).await?),
            Action::Apply => {
                let reinstate = step.get("reinstate").map_or(Ok(false), Node::flag)?;
                self.apply(self.changed_manifest(step)?, reinstate).await?;
            }
            Action::Directory(request) => drop(admin.update_directory(request).await?),
            Action::RevokeTokens(principal) => {
                let held: Vec<_> = self.tokens.iter().filter(|((holder, _), _)| *holder == principal).collect();
                if held.is_empty() {
                    return Err(step.spot.mistake(format!("{principal:?} has not acted yet, and has no token")).into());
                }
                for (_, (id, _)) in held {
                    admin.revoke_token(pb::RevokeTokenRequest { id: id.clone() }).await?;
                }
            }
            Action::Disable(request) => drop(admin.disable(request).await?),
            Action::Restore(request) => {
                let configuration_digest =
                    admin.get_configuration(pb::GetConfigurationRequest {}).await?.into_inner().digest;
                admin.restore(pb::RestoreRequest { configuration_digest, ..request }).await?;
            }
            Action::AnswerBudget(choice) => {
                let open = admin.list_budget_increases(pb::ListBudgetIncreasesRequest::default()).await?.into_inner();
                if open.increases.is_empty() {
                    return Err(step.spot.mistake("no request for budget is open").into());
                }
                for pb::BudgetIncrease { id, .. } in open.increases {
                    admin.answer_budget_increase(pb::AnswerBudgetIncreaseRequest { id, choice: choice.into() }).await?;
                }
            }
            Action::Wait { length, sweep } => self.clock.wait(length, sweep).await.map_err(Stop::Refused)?,
        }
        Ok(())
    }

    fn changed_manifest(&self, step: &Node) -> Result<Node, Mistake> {
        let mut manifest = self.manifest.clone();
        for path in step.list("remove")? {
            if !manifest.remove(path.text()?) {
                return Err(path.spot.mistake("the manifest has nothing at this path"));
            }
        }
        for (given, other) in [("policy", "policy_file"), ("policy_file", "policy")] {
            if step.get(given).is_some() {
                manifest.remove(other);
            }
        }
        step.subset(&SECTIONS).entries()?.iter().for_each(|entry| manifest.merge(entry));
        Ok(manifest)
    }

    async fn apply(&mut self, node: Node, reinstate: bool) -> Result<(), Stop> {
        let manifest = Manifest::from_toml(&node, Reader { now: Some(self.clock.now()) })?;
        let request = pb::ApplyRequest { manifest: Some(manifest.message.clone()), dry_run: false, reinstate };
        self.admin.admin().apply(request).await.map_err(Error::from).map_err(|error| {
            let mistake = manifest.explain(&error);
            Stop::RefusedAt(error, mistake)
        })?;
        self.manifest = node;
        Ok(())
    }

    async fn start_run(&mut self, worker: &Client, request: pb::StartRunRequest) -> Result<String, Stop> {
        let started = worker.gate().start_run(request).await?.into_inner();
        self.workers.extend(started.run.map(|run| (run.id, run.worker)));
        Ok(started.run_id)
    }

    /// The step's run and who acts in it. The first step that needs a run starts one.
    pub async fn run(&mut self, step: &Node) -> Result<(String, Client), Stop> {
        if self.runs.latest.is_none() {
            let worker = self.actor(step, "worker", Grant::Worker).await?;
            self.runs.latest = Some(self.start_run(&worker, pb::StartRunRequest::default()).await?);
        }
        let id = self.runs.find(step, "run")?;
        Ok((id.clone(), self.worker(step, &id).await?))
    }

    pub async fn worker(&mut self, step: &Node, run_id: &str) -> Result<Client, Stop> {
        let worker = self.workers.get(run_id).cloned().unwrap_or_default();
        self.actor(step, &worker, Grant::Worker).await
    }

    /// Whoever the step names with `as`, or else `usual`.
    pub async fn actor(&mut self, step: &Node, usual: &str, grant: Grant) -> Result<Client, Stop> {
        self.client(step.get("as").map_or(Ok(usual), Node::text)?, grant).await
    }

    /// Each token also speaks for every source, so that any step can carry observations.
    pub async fn client(&mut self, principal: &str, grant: Grant) -> Result<Client, Stop> {
        let key = (principal.to_owned(), grant);
        if let Some((_, client)) = self.tokens.get(&key) {
            return Ok(client.clone());
        }
        let mut grants = vec![grant.into(), Grant::Source.into()];
        grants.dedup();
        let connections = Vec::from_iter((grant == Grant::Adapter).then(|| "*".to_owned()));
        let token = pb::Token {
            principal: key.0.clone(),
            grants,
            connections,
            sources: vec!["*".to_owned()],
            ..<_>::default()
        };
        let made = self.admin.admin().create_token(pb::CreateTokenRequest { token: Some(token) }).await?.into_inner();
        let client = self.admin.with_token(&made.secret).map_err(Stop::Refused)?;
        self.tokens.insert(key, (made.token.unwrap_or_default().id, client.clone()));
        Ok(client)
    }
}

impl Names {
    /// Makes `id` the latest, under the step's `name` if it has one.
    pub fn note(&mut self, step: &Node, id: String) -> Result<(), Mistake> {
        if let Some(name) = step.get("name") {
            self.ids.insert(name.text()?.to_owned(), id.clone());
        }
        self.latest = Some(id);
        Ok(())
    }

    /// What the step names under `key`, or else the latest.
    pub fn find(&self, step: &Node, key: &str) -> Result<String, Mistake> {
        match step.get(key) {
            Some(name) => {
                self.ids.get(name.text()?).cloned().ok_or_else(|| name.spot.mistake("no earlier step has this `name`"))
            }
            None => self.latest.clone().ok_or_else(|| step.spot.mistake(format!("there is no {key} yet"))),
        }
    }
}

impl From<Status> for Stop {
    fn from(status: Status) -> Self {
        Self::Refused(status.into())
    }
}

impl From<Mistake> for Stop {
    fn from(mistake: Mistake) -> Self {
        Self::Mistake(mistake)
    }
}

impl From<Mistake> for Failure {
    fn from(mistake: Mistake) -> Self {
        Self { mistake, lines: Vec::new() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.mistake)?;
        self.lines.iter().try_for_each(|line| write!(f, "\n{}", printable(line)))
    }
}
