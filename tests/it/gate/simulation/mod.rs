//! Random commands through two gates on one store, with every answer predicted by a small model.
//!
//! `FINALGATE_SEEDS=5000 cargo test simulation` runs it for longer.

mod model;

use std::collections::BTreeMap;

use model::{Consent, Model, Says, Try};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::prelude::*;

const STEPS: usize = 250;

struct Simulation {
    shop: Shop,
    other_gate: World,
    manager: finalgate::Client,
    random: StdRng,
    model: Model,
    version: u32,
    intents: Vec<pb::PrepareResponse>,
    /// The requests that were given a dispatch, with its call.
    allowed: Vec<(usize, pb::FinalGateRequest, pb::Dispatch)>,
    unsettled: Vec<(usize, pb::Dispatch)>,
    seen: BTreeMap<(&'static str, Says), usize>,
}

impl Simulation {
    async fn new(world: World, seed: u64) -> Self {
        let shop = Shop::open(world, json!({}), json!({})).await;
        // On Postgres this stops the clock.
        shop.wait(3600).await;
        let simulation = Self {
            other_gate: shop.replica(&shop.keys).await,
            manager: shop.person("ann", &["manager"]).await,
            random: StdRng::seed_from_u64(seed),
            model: Model { idempotent: seed.is_multiple_of(2), most: 9, limit: 40, manager: true, ..Model::default() },
            version: 0,
            intents: Vec::new(),
            allowed: Vec::new(),
            unsettled: Vec::new(),
            seen: BTreeMap::new(),
            shop,
        };
        simulation.configure().await;
        simulation.observe().await;
        simulation
    }

    async fn configure(&self) {
        let contract = json!({
            "consent": "CONSENT_MODE_WAIVED",
            "adapterVersion": self.version.to_string(),
            "idempotencyKeys": self.model.idempotent,
            "queueTimeout": "86400s",
            "effectKey": "args.order",
            "costs": {"coins": "args.amount"},
            "facts": {"stock": {"source": "shop", "pin": "PIN_KIND_REVISION", "maxAge": format!("{}s", model::FACT_LIFE)}},
        });
        let policy = format!(
            r#"permit (principal, action, resource) when {{ context.args.amount <= {} }};
            @ask("manager") @expires("{}s") forbid (principal, action, resource) when {{ context.args.amount >= {} }};"#,
            self.model.most,
            model::QUESTION_LIFE,
            model::ASK_FROM,
        );
        let budgets = json!([{"name": "coins", "measure": "MEASURE_COST", "unit": "coins", "limit": self.model.limit}]);
        self.shop
            .configure(contract, json!({"policy": policy, "budgets": budgets, "settings": {"stopAfter": 0}}))
            .await;
    }

    async fn observe(&self) {
        let (revision, now) = (self.model.revision.to_string(), self.shop.now().await);
        self.shop.observe(json!({"source": "shop", "resource": "pay", "revision": revision, "observedAt": now})).await;
    }

    #[track_caller]
    fn check(&mut self, step: &'static str, index: usize, expected: Says, got: &impl Judged) {
        let outcome = [Outcome::Allow, Outcome::Pending, Outcome::Deny][expected as usize];
        assert_eq!(
            got.outcome(),
            outcome,
            "{step} of {:?} at {}: {:?}",
            self.model.calls[index],
            self.model.now,
            got.reasons()
        );
        *self.seen.entry((step, expected)).or_default() += 1;
    }

    fn take(&mut self, index: usize, dispatch: pb::Dispatch) {
        let call = &self.model.calls[index];
        assert_eq!(dispatch.arguments, format!(r#"{{"amount":{},"order":"{}"}}"#, call.amount, call.order));
        assert_eq!(dispatch.attempt as usize, call.tries.len());
        assert!(self.model.spent() <= self.model.limit);
        self.unsettled.push((index, dispatch));
    }

    /// One of the latest calls, since older ones are mostly finished or dead.
    fn recent(&mut self) -> usize {
        self.random.random_range(self.intents.len().saturating_sub(4)..self.intents.len())
    }

    async fn prepare(&mut self) {
        let (amount, order) =
            (self.random.random_range(1..10), self.intents.len() as u32 / 2 + self.random.random_range(0..2));
        let intent = self.shop.prepare(json!({"order": order.to_string(), "amount": amount})).await;
        let expected = self.model.prepare(amount, order);
        self.check("prepare", self.intents.len(), expected, &intent);
        self.intents.push(intent);
    }

    async fn answer(&mut self) {
        let (index, confirm) = (self.recent(), self.random.random_bool(0.9));
        // Answering twice is a repeat, and has its own tests.
        if matches!(self.model.calls[index].consent, Consent::Given { .. } | Consent::Dead) {
            return;
        }
        let request = answer_request(&self.intents[index], if confirm { Choice::Confirm } else { Choice::Decline });
        match (self.model.answer(index, confirm), answer(self.manager.review().answer(request).await)) {
            (Some(expected), Ok(answered)) => self.check("answer", index, expected, &answered),
            (None, Err(_)) => {}
            differ => panic!("answer of {:?}: {differ:?}", self.model.calls[index]),
        }
    }

    async fn gate(&mut self) {
        let (index, enqueue, sound) = (self.recent(), self.random.random_bool(0.4), self.random.random_bool(0.95));
        let mut request = pb::FinalGateRequest { enqueue, ..gate_request(&self.intents[index]) };
        if !sound {
            request.digest = "0".repeat(64);
        }
        let expected = if sound { self.model.gate(index, enqueue) } else { self.model.evaluate(index, None, false) };
        let response = self.shop.send(request.clone()).await;
        self.check("gate", index, expected, &response);
        if let Some(dispatch) = response.dispatch {
            self.allowed.push((index, request, dispatch.clone()));
            self.take(index, dispatch);
        }
    }

    async fn repeat(&mut self) {
        let Some((index, request, first)) = self.allowed.last().cloned() else { return };
        let expected = self.model.repeat(index, first.attempt as usize - 1);
        let response = self.shop.send(request).await;
        self.check("repeat", index, expected, &response);
        assert!(response.dispatch.is_none_or(|again| (again.attempt, again.fence) == (first.attempt, first.fence)));
    }

    async fn claim(&mut self) {
        let queued = |(index, call): (usize, &model::Call)| match call.tries.last()? {
            Try::Queued { since } => Some((*since, self.intents[index].intent_id.clone(), index, call.tries.len() - 1)),
            _ => None,
        };
        let mut waiting: Vec<_> = self.model.calls.iter().enumerate().filter_map(queued).collect();
        waiting.sort();
        let mut dispatches = self.shop.claim().await.dispatches.into_iter();
        for (_, intent_id, index, number) in waiting {
            let allowed = self.model.claim(index, number);
            *self.seen.entry(("claim", if allowed { Says::Allow } else { Says::Deny })).or_default() += 1;
            if allowed {
                let dispatch = dispatches.next().filter(|dispatch| dispatch.intent_id == intent_id);
                self.take(index, dispatch.unwrap_or_else(|| panic!("no dispatch for {:?}", self.model.calls[index])));
            }
        }
        assert_eq!(dispatches.next(), None);
    }

    async fn report(&mut self) {
        if self.unsettled.is_empty() {
            return;
        }
        let position = self.random.random_range(0..self.unsettled.len());
        let (index, dispatch) = self.unsettled[position].clone();
        use AttemptState::{Conflict, Failed, Succeeded, Unknown};
        let endings = [
            (Succeeded, Try::Done),
            (Failed, Try::NoEffect),
            (Failed, Try::NoEffect),
            (Unknown, Try::Unknown),
            (Conflict, Try::NoEffect),
        ];
        let (state, ending) = *endings.choose(&mut self.random).unwrap();
        self.shop.report(&dispatch, state).await;
        let call = &mut self.model.calls[index];
        call.tries[dispatch.attempt as usize - 1] = ending;
        call.conflicted |= state == Conflict;
        if state != Unknown {
            self.unsettled.swap_remove(position);
        }
    }

    async fn change(&mut self) {
        let model = &mut self.model;
        match self.random.random_range(0..8) {
            0 => {
                (model.revoked, model.revocations) = (true, model.revocations + u32::from(!model.revoked));
                self.shop.directory(message!("revoke": ["reviewer:worker"])).await;
            }
            1 => {
                (model.disabled, model.meaning) = (true, model.meaning + u32::from(!model.disabled));
                self.shop.disable(pb::SwitchScope::Tool, "pay").await;
            }
            2 => {
                model.manager = false;
                self.shop.directory(message!("principals": [{"id": "ann"}])).await;
            }
            3 => {
                (model.revision, model.observed) = (model.revision + 1, model.now);
                self.observe().await;
            }
            4 => (model.meaning, self.version) = (model.meaning + 1, self.version + 1),
            5 => model.most = self.random.random_range(3..10),
            6 => model.limit = (model.spent() + self.random.random_range(-3..6)).max(0),
            _ => {
                let index = self.recent();
                if matches!(self.model.calls[index].consent, Consent::Given { .. }) {
                    let request = pb::RevokeReceiptRequest { intent_id: self.intents[index].intent_id.clone() };
                    ok(self.shop.admin.review().revoke_receipt(request).await);
                    self.model.calls[index].consent = Consent::Dead;
                }
            }
        }
        self.configure().await;
    }

    /// Puts right all that `change` and time can spoil.
    async fn mend(&mut self) {
        if self.model.disabled {
            self.shop.restore(pb::SwitchScope::Tool, "pay").await;
        }
        self.shop
            .directory(message!("principals": [{"id": "ann", "roles": ["manager"]}], "reinstate": ["reviewer:worker"]))
            .await;
        let model = &mut self.model;
        (model.revoked, model.disabled, model.manager, model.most) = (false, false, true, 9);
        (model.limit, model.observed) = (model.spent() + 30, model.now);
        self.configure().await;
        self.observe().await;
    }

    async fn step(&mut self) {
        if self.random.random_bool(0.5) {
            std::mem::swap(&mut self.shop.world.worker, &mut self.other_gate.worker);
        }
        match self.random.random_range(0..100) {
            roll if roll < 13 || self.intents.is_empty() => self.prepare().await,
            13..28 => self.answer().await,
            28..56 => self.gate().await,
            56..62 => self.repeat().await,
            62..69 => self.claim().await,
            69..80 => self.report().await,
            80..87 => self.change().await,
            87..93 => self.mend().await,
            _ => {
                let seconds = *[1, 10, 70, 200].choose(&mut self.random).unwrap();
                self.model.now += seconds;
                self.shop.wait(seconds).await;
            }
        }
    }
}

async fn simulate(world: World, seed: u64) -> BTreeMap<(&'static str, Says), usize> {
    println!("seed {seed}");
    let mut simulation = Simulation::new(world, seed).await;
    for _ in 0..STEPS {
        simulation.step().await;
    }
    assert_eq!(simulation.shop.decisions().await.len(), simulation.model.decisions);
    simulation.seen
}

#[tokio::test]
async fn in_memory_the_gate_answers_as_the_model_does() {
    let seeds = std::env::var("FINALGATE_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    let mut seen = BTreeMap::new();
    for seed in 0..seeds {
        seen.extend(simulate(World::in_memory().await, seed).await);
    }
    for step in ["prepare", "answer", "gate", "repeat", "claim"] {
        assert!(seen.contains_key(&(step, Says::Allow)) && seen.contains_key(&(step, Says::Deny)), "{seen:?}");
    }
}

#[tokio::test]
async fn on_postgres_the_gate_answers_as_the_model_does() {
    for seed in [100, 101] {
        assert!(simulate(World::new().await, seed).await.contains_key(&("gate", Says::Allow)));
    }
}
