//! The receivers of notifications, and each one's place in the log. A row's address and key leave it only to be used.

use super::Command;
use crate::{
    model::{Error, Result, Span, limits},
    pb::{
        Applied, Change, ChangeAction, CreateWebhookRequest, DeleteWebhookRequest, DeleteWebhookResponse, ErrorReason,
        ListWebhooksRequest, ListWebhooksResponse, Token, Topic, Webhook, WebhookFormat, WebhookRow, log_entry::Event,
    },
    rules::state::{Key, Scan, Tx, keys, queues},
};

const MOST_WEBHOOKS: usize = 16;
/// How long a replica has a webhook to itself. After that another takes over from the same position.
pub const LEASE: Span = Span::seconds(60);
const LONGEST_PAUSE_SECONDS: i64 = 600;
const TOPICS: [Topic; 4] = [Topic::QuestionOpened, Topic::QuestionAnswered, Topic::RunCancelled, Topic::OutcomeUnknown];

fn all(tx: &mut Tx) -> Vec<Webhook> {
    let keys = tx.scan(&Scan { queue: queues::WEBHOOKS.to_owned(), limit: 1000, ..Scan::default() });
    keys.into_iter().filter_map(|(_, key)| tx.copy(&Key::<WebhookRow>::stored(key))?.webhook).collect()
}

fn log(tx: &mut Tx, action: ChangeAction, name: &str) {
    let tenant = tx.tenant_row();
    let change =
        Change { action: action.into(), kind: "webhook".to_owned(), name: name.to_owned(), ..Change::default() };
    tx.log(Event::Applied(Applied {
        changes: vec![change],
        policy_revision: tenant.policy_revision.clone(),
        configuration_digest: tenant.configuration_digest.clone(),
        ..Applied::default()
    }));
}

pub struct CreateWebhook {
    /// Its address has been checked.
    pub request: CreateWebhookRequest,
    pub host: String,
    pub key: [u8; 32],
    pub log_size: u64,
}

impl Command for CreateWebhook {
    type Output = Webhook;

    fn run(&self, tx: &mut Tx, _: &Token) -> Result<Webhook> {
        let CreateWebhookRequest { name, url, format, topics } = &self.request;
        limits::name("name", name)?;
        if name.contains('/') {
            return Err(Error::invalid("name", "has a slash; the address goes in `url`"));
        }
        let format = WebhookFormat::try_from(*format).map_err(|_| Error::invalid("format", "is not a known format"))?;
        let known = TOPICS.map(i32::from);
        if !topics.iter().all(|topic| known.contains(topic)) {
            return Err(Error::invalid("topics", "has one that is not known"));
        }
        if tx.get(&keys::webhook(name)).is_some() {
            return Err(Error::new(ErrorReason::KeyReused, "is that of another webhook").at("name"));
        }
        limits::at_most("the tenant", all(tx).len() + 1, MOST_WEBHOOKS, "webhooks")?;
        let webhook = Webhook {
            name: name.clone(),
            format: format.max(WebhookFormat::Standard).into(),
            topics: known.into_iter().filter(|topic| topics.is_empty() || topics.contains(topic)).collect(),
            host: self.host.clone(),
            next: self.log_size,
            ..Webhook::default()
        };
        let (id, url, key) = (tx.new_id(), url.clone(), self.key.to_vec());
        tx.put(&keys::webhook(name), WebhookRow { webhook: Some(webhook.clone()), id, url, key, lease: String::new() });
        log(tx, ChangeAction::Add, name);
        Ok(webhook)
    }
}

impl Command for DeleteWebhookRequest {
    type Output = DeleteWebhookResponse;

    fn run(&self, tx: &mut Tx, _: &Token) -> Result<DeleteWebhookResponse> {
        let key = keys::webhook(&self.name);
        // The name is not echoed: it may be an address, pasted by mistake.
        tx.get(&key).ok_or_else(|| Error::new(ErrorReason::NotFound, "there is no such webhook").at("name"))?;
        tx.delete(&key);
        log(tx, ChangeAction::Remove, &self.name);
        Ok(DeleteWebhookResponse {})
    }
}

impl Command for ListWebhooksRequest {
    type Output = ListWebhooksResponse;

    fn run(&self, tx: &mut Tx, _: &Token) -> Result<ListWebhooksResponse> {
        let mut webhooks = all(tx);
        webhooks.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(ListWebhooksResponse { webhooks })
    }
}

/// Takes a webhook for one round of deliveries, unless another replica has it or it is backing off.
pub fn lease(tx: &mut Tx, name: &str) -> Option<WebhookRow> {
    let key = keys::webhook(name);
    let mut row = tx.copy(&key).filter(|row| row.webhook().idle_until <= Some(tx.now()))?;
    row.lease = tx.new_id();
    row.webhook.as_mut()?.idle_until = Some(tx.now() + LEASE);
    tx.put(&key, row.clone());
    Some(row)
}

/// Records how far a round came, and why it stopped short if it did. The pause doubles while nothing gets through.
pub fn settle(tx: &mut Tx, leased: &WebhookRow, next: u64, error: Option<&str>) {
    let (old, key) = (leased.webhook(), keys::webhook(&leased.webhook().name));
    if tx.get(&key).is_none_or(|row| row.lease != leased.lease) {
        return;
    }
    let earlier = if next > old.next { 0 } else { old.failures };
    let pause = Span::seconds(2_i64.saturating_pow(earlier).min(LONGEST_PAUSE_SECONDS));
    let webhook = Webhook {
        next,
        failures: error.map_or(0, |_| earlier.saturating_add(1)),
        error: error.unwrap_or_default().to_owned(),
        idle_until: error.map(|_| tx.now() + pause),
        ..old.clone()
    };
    tx.put(&key, WebhookRow { webhook: Some(webhook), lease: String::new(), ..leased.clone() });
}
