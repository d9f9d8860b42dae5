//! Delivering notifications from the log: in order, at least once, and off the path of any decision.
//!
//! A replica leases a webhook's row, sends what the log holds past the row's position, and then moves the position.

pub mod message;
pub mod outbound;

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use message::Message;
use prost::Message as _;
use tokio::{sync::OnceCell, task::JoinSet};

use crate::{
    audit::{
        facets::kind,
        filter::Selection,
        scan::{BATCH, Scan},
    },
    engine::Engine,
    model::{Error, Result},
    pb::{EntryKind, ErrorReason, Intent, WebhookFormat, WebhookRow},
    rules::{
        commands::webhooks,
        state::{Tx, Wants, keys},
    },
    store::audit::Log,
};

const POLL: Duration = Duration::from_millis(500);
/// No delivery begins after this much of a round, so that the last ends well within the lease, and a webhook that
/// was removed hears little more.
const ROUND: Duration = Duration::from_secs(5);

pub struct Notifier {
    engine: Arc<Engine>,
    log: Log,
    /// The address of the pages.
    site: String,
    /// Made at the first delivery, since that reads the system's certificates.
    client: OnceCell<reqwest::Client>,
}

impl Notifier {
    pub fn new(engine: Arc<Engine>, log: Log, site: String) -> Arc<Self> {
        Arc::new(Self { engine, log, site, client: OnceCell::new() })
    }

    /// Serves every tenant's webhooks until it is dropped. Any number of replicas may.
    pub async fn run(self: Arc<Self>) {
        let mut rounds = JoinSet::new();
        loop {
            // The store has logged a failure, and the next poll tries again.
            for (tenant, row, log_size) in self.log.idle_webhooks().await.unwrap_or_default() {
                if row.webhook().next < log_size {
                    rounds.spawn(Arc::clone(&self).round(tenant, row.webhook().name.clone()));
                }
            }
            tokio::time::sleep(POLL).await;
            while let Some(ended) = rounds.try_join_next() {
                if let Ok(Err(error)) = ended {
                    tracing::warn!(%error, "a round of notifications failed");
                }
            }
        }
    }

    async fn round(self: Arc<Self>, tenant: String, name: String) -> Result<()> {
        let mut wants = Wants::default();
        wants.row(keys::webhook(&name));
        let lease = move |tx: &mut Tx| Ok(webhooks::lease(tx, &name));
        let Some(row) = self.engine.submit(&tenant, wants.clone(), Default::default(), lease).await? else {
            return Ok(());
        };

        let mut next = row.webhook().next;
        let error = self.deliver(&tenant, &row, &mut next).await.err().map(|error| error.message);
        if let Some(error) = &error {
            tracing::warn!(tenant, webhook = row.webhook().name, error, "a notification was not delivered");
        }
        let settle = move |tx: &mut Tx| {
            webhooks::settle(tx, &row, next, error.as_deref());
            Ok(())
        };
        self.engine.submit(&tenant, wants, Default::default(), settle).await
    }

    /// Moves `next` past each entry that needs nothing more.
    async fn deliver(&self, tenant: &str, row: &WebhookRow, next: &mut u64) -> Result<()> {
        let (started, bounds) = (Instant::now(), self.log.bounds(tenant, None, None).await?);
        let selection = Selection::any_of([EntryKind::Question, EntryKind::Run, EntryKind::Attempt].map(kind).into());
        let mut scan = Scan::new(&self.log, tenant, selection, *next..bounds.size, bounds.sealed, false);
        while scan.position().is_some() && started.elapsed() < ROUND {
            let entries = scan.next(BATCH).await?;
            let wanted = |message: &Message| row.webhook().topics.contains(&message.topic.into());
            for mut message in entries.iter().filter_map(Message::of).filter(wanted) {
                *next = message.seq;
                if started.elapsed() >= ROUND {
                    return Ok(());
                }
                message.tool = self.tool(tenant, &message.intent_id).await?;
                self.send(tenant, row, &message).await?;
                *next = message.seq + 1;
            }
            *next = scan.position().unwrap_or(bounds.size);
        }
        Ok(())
    }

    async fn tool(&self, tenant: &str, intent_id: &str) -> Result<String> {
        let stored = self.log.values(tenant, &[keys::intent(intent_id).into()]).await?.pop().flatten();
        let intent = stored.and_then(|bytes| Intent::decode(bytes.as_slice()).ok()).unwrap_or_default();
        Ok(intent.consequence().tool.clone())
    }

    async fn send(&self, tenant: &str, row: &WebhookRow, message: &Message) -> Result<()> {
        let client = self.client.get_or_try_init(async || outbound::client()).await?;
        let body = message.body(row.webhook().format(), tenant, &self.site);
        let mut request = client.post(&row.url).header("content-type", "application/json");
        if row.webhook().format() == WebhookFormat::Standard {
            let id = format!("msg_{}_{}", row.id, message.seq);
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
            let signature = message::signature(&row.key, &id, now, &body)?;
            request = request.header("webhook-id", id).header("webhook-timestamp", now);
            request = request.header("webhook-signature", signature);
        }
        let failed = |cause: &str| Error::new(ErrorReason::Unavailable, cause);
        let status = request.body(body).send().await.map_err(|error| failed(outbound::cause(&error)))?.status();
        if status.is_success() { Ok(()) } else { Err(failed(&format!("the receiver answered {status}"))) }
    }
}
