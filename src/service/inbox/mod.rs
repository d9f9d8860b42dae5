//! The operations behind the pages and the notifications that are more than one command.

pub mod oidc;

use std::{sync::Arc, time::Duration};

use futures_util::{
    StreamExt,
    stream::{BoxStream, try_unfold},
};
use tokio::time::Instant;

use super::{Caller, Operation, Service, generate_key, operations::Grants};
use crate::{
    audit::{facets::kind, filter::Selection, query, tail::Follower},
    model::{Error, Result, limits},
    notify::{Notifier, message, outbound},
    pb::{self, EntryKind, Facet, Grant},
    rules::commands::{
        sessions::{CreateLink, CreateSession},
        timeline::Timeline,
        webhooks::CreateWebhook,
    },
};

const TIMELINE_ENTRIES: u32 = 300;
/// The least and the most time between two signs that a page may be out of date.
const CHANGES_APART: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(5));

/// Where people reach the pages, and who vouches for them.
#[derive(Default)]
pub struct Site {
    /// An origin, such as `https://gate.example.com`. If empty, links are paths.
    pub url: String,
    pub provider: Option<oidc::Provider>,
}

/// What an open page shows.
pub enum Subject {
    Inbox,
    Intent(String),
    Run(String),
}

impl Service {
    #[must_use]
    pub fn with_site(self, site: Site) -> Self {
        Self { site: Arc::new(site), ..self }
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    /// Delivers every tenant's notifications until it is dropped.
    pub async fn keep_notifying(&self) {
        if let Ok(audit) = self.audit() {
            Notifier::new(Arc::clone(&self.engine), audit.notifying.clone(), self.site.url.clone()).run().await;
        }
    }

    /// Signs, with no content, that a page may be out of date. The first comes at once. Some come with time alone,
    /// which also ends questions and leases.
    pub async fn changes(&self, caller: Caller, subject: Subject) -> Result<BoxStream<'static, Result<()>>> {
        let term = match subject {
            Subject::Inbox => self.authorize(&caller, &[Grant::Reviewer]).await.map(|_| kind(EntryKind::Question))?,
            Subject::Intent(id) => {
                pb::GetReviewRequest { intent_id: id.clone() }.perform(self, &caller).await?;
                (Facet::Intent, id)
            }
            Subject::Run(id) => {
                pb::GetTimelineRequest { run_id: id.clone(), cursor: String::new() }.perform(self, &caller).await?;
                (Facet::Run, id)
            }
        };
        let start = (self.clone(), caller, Selection::any_of(vec![term]), None);
        let signs = try_unfold(start, |(service, caller, selection, earlier)| async move {
            if let Some((mut follower, at)) = earlier {
                Follower::next(&mut follower, at + CHANGES_APART.1).await?;
                tokio::time::sleep_until(at + CHANGES_APART.0).await;
            }
            service.authorize(&caller, &[]).await?;
            // Starting again at the log's end skips a backlog, all of which this sign covers.
            let follower = service.audit()?.tails.follow(&caller.tenant, selection.clone(), None).await?;
            Ok(Some(((), (service, caller, selection, Some((follower, Instant::now()))))))
        });
        Ok(signs.boxed())
    }

    pub(super) async fn timeline(
        &self,
        caller: &Caller,
        grants: Grants,
        bytes: usize,
        request: pb::GetTimelineRequest,
    ) -> Result<pb::GetTimelineResponse> {
        let pb::GetTimelineRequest { run_id, mut cursor } = request;
        self.authorize(caller, grants).await?;
        limits::name("run_id", &run_id)?;
        loop {
            let filter = Some(pb::Filter { runs: vec![run_id.clone()], ..Default::default() });
            let query = pb::ListEntriesRequest { filter, limit: TIMELINE_ENTRIES, cursor, newest_first: true };
            let page = query::list(&self.audit()?.queries, &caller.tenant, query).await?;
            cursor = page.cursor;
            let timeline = Timeline::new(&run_id, page.entries.into_iter().rev());
            match self.execute(caller, grants, bytes, timeline).await? {
                Some((run, calls)) => return Ok(pb::GetTimelineResponse { run: Some(run), calls, cursor }),
                None if cursor.is_empty() => return Err(Error::not_entitled("the caller has no part in these calls")),
                None => {}
            }
        }
    }

    pub(super) async fn create_sign_in_link(
        &self,
        caller: &Caller,
        grants: Grants,
        bytes: usize,
        _: pb::CreateSignInLinkRequest,
    ) -> Result<pb::CreateSignInLinkResponse> {
        let code = self.execute(caller, grants, bytes, CreateLink(generate_key())).await?;
        let url = format!("{}/sign-in/link?code={}", self.site.url, code.secret);
        Ok(pb::CreateSignInLinkResponse { url, expires_at: code.token.and_then(|token| token.expires_at) })
    }

    pub(super) async fn create_session(
        &self,
        caller: &Caller,
        grants: Grants,
        bytes: usize,
        _: pb::CreateSessionRequest,
    ) -> Result<pb::CreateSessionResponse> {
        let session = self.execute(caller, grants, bytes, CreateSession(generate_key())).await?;
        Ok(pb::CreateSessionResponse { token: session.token, secret: session.secret })
    }

    pub(super) async fn list_budgets(
        &self,
        caller: &Caller,
        grants: Grants,
        bytes: usize,
        request: pb::ListBudgetsRequest,
    ) -> Result<pb::ListBudgetsResponse> {
        let mut budgets = Vec::new();
        for series in self.execute(caller, grants, bytes, request).await? {
            let (fullest, compared) = self.audit()?.queries.fullest_counters(&caller.tenant, &series.stem).await?;
            budgets.push(series.with(fullest, compared));
        }
        Ok(pb::ListBudgetsResponse { budgets })
    }

    pub(super) async fn create_webhook(
        &self,
        caller: &Caller,
        grants: Grants,
        bytes: usize,
        request: pb::CreateWebhookRequest,
    ) -> Result<pb::CreateWebhookResponse> {
        self.authorize(caller, grants).await?;
        let url = outbound::address("url", &request.url)?;
        let (host, key) = (url.host_str().unwrap_or_default().to_owned(), rand::random::<[u8; 32]>());
        let log_size = self.audit()?.notifying.bounds(&caller.tenant, None, None).await?.size;
        let request = pb::CreateWebhookRequest { url: url.into(), ..request };
        let webhook = self.execute(caller, grants, bytes, CreateWebhook { request, host, key, log_size }).await?;
        let secret =
            if webhook.format() == pb::WebhookFormat::Standard { message::secret(&key) } else { String::new() };
        Ok(pb::CreateWebhookResponse { webhook: Some(webhook), secret })
    }
}
