//! The operations that last. A stream makes a message only when its reader asks for one, and checks the caller
//! between reading the entries and giving them, so nothing that commits after a revocation is ever sent.

use std::time::Duration;

use futures_util::{
    StreamExt,
    stream::{BoxStream, try_unfold},
};
use tokio::time::Instant;

use super::{Caller, Operation, Service};
use crate::{
    audit::{facets::kind, filter::Selection, proofs::Reader, query, scan::BATCH, tail::Follower},
    model::{Error, Result, Span, facets::record, limits},
    pb::{self, EntryKind, Facet, Grant},
    rules::{
        commands::watching::{Audience, Look},
        state::{Wants, keys},
    },
};

/// How long a stream or a wait goes without checking its caller.
const RECHECK: Duration = Duration::from_secs(5);

/// A request that is answered by a stream.
pub trait Streamed: Sized {
    type Response;

    fn open(
        self,
        service: Service,
        caller: Caller,
    ) -> impl Future<Output = Result<BoxStream<'static, Result<Self::Response>>>> + Send;
}

impl Streamed for pb::TraceRunRequest {
    type Response = pb::TraceRunResponse;

    async fn open(self, service: Service, caller: Caller) -> Result<BoxStream<'static, Result<Self::Response>>> {
        let scan = query::trace(service.log_for(&caller).await?, &caller.tenant, &self.run_id).await?;
        let parts = try_unfold((service, caller, scan), |(service, caller, mut scan)| async move {
            let mut entries = Vec::new();
            while entries.is_empty() && scan.position().is_some() {
                entries = scan.next(BATCH).await?;
            }
            service.log_for(&caller).await?;
            Ok((!entries.is_empty()).then_some((pb::TraceRunResponse { entries }, (service, caller, scan))))
        });
        Ok(parts.boxed())
    }
}

impl Streamed for pb::ReadLogRequest {
    type Response = pb::ReadLogResponse;

    async fn open(self, service: Service, caller: Caller) -> Result<BoxStream<'static, Result<Self::Response>>> {
        let reader = Reader::new(service.log_for(&caller).await?, &caller.tenant, self).await?;
        let parts = try_unfold((service, caller, reader), |(service, caller, mut reader)| async move {
            // All that it reads was committed before the stream opened, so the two can overlap.
            let (part, _) = tokio::try_join!(reader.next(), service.log_for(&caller))?;
            Ok(part.map(|part| (part, (service, caller, reader))))
        });
        Ok(parts.boxed())
    }
}

/// A follower whose first message comes at once, to tell its reader where it stands.
struct Watcher {
    service: Service,
    caller: Caller,
    follower: Follower,
    greeted: bool,
}

impl Watcher {
    async fn start(service: Service, caller: Caller, selection: Selection, from: Option<u64>) -> Result<Self> {
        let follower = service.audit()?.tails.follow(&caller.tenant, selection, from).await?;
        Ok(Self { service, caller, follower, greeted: false })
    }

    async fn next(&mut self) -> Result<Vec<pb::Entry>> {
        if !std::mem::replace(&mut self.greeted, true) {
            return Ok(Vec::new());
        }
        self.follower.next(Instant::now() + RECHECK).await
    }
}

impl Streamed for pb::WatchRequest {
    type Response = pb::WatchResponse;

    async fn open(self, service: Service, caller: Caller) -> Result<BoxStream<'static, Result<Self::Response>>> {
        service.log_for(&caller).await?;
        let filter = self.filter.unwrap_or_default();
        if filter.since.or(filter.until).is_some() {
            return Err(Error::invalid("filter", "can't have times in a watch; give `from`"));
        }
        let watcher = Watcher::start(service, caller, Selection::new(&filter)?, self.from).await?;
        let parts = try_unfold(watcher, |mut watcher| async move {
            let entries = watcher.next().await?;
            watcher.service.log_for(&watcher.caller).await?;
            Ok(Some((pb::WatchResponse { entries, next: watcher.follower.position() }, watcher)))
        });
        Ok(parts.boxed())
    }
}

impl Service {
    async fn audience(&self, caller: &Caller, run_ids: Vec<String>) -> Result<Audience> {
        let mut wants = Wants::default();
        run_ids.iter().for_each(|id| wants.row(keys::run(id)));
        self.read(caller, &[Grant::Worker], wants, move |tx, token| Audience::of(tx, token, &run_ids)).await
    }
}

impl Streamed for pb::WatchRunsRequest {
    type Response = pb::WatchRunsResponse;

    async fn open(self, service: Service, caller: Caller) -> Result<BoxStream<'static, Result<Self::Response>>> {
        limits::names("run_ids", &self.run_ids)?;
        service.audience(&caller, self.run_ids.clone()).await?;
        let runs = self.run_ids.iter().map(|id| (Facet::Run, id.clone()));
        let selection = Selection::any_of(runs.chain([kind(EntryKind::Switch)]).collect());
        let watcher = Watcher::start(service, caller, selection, self.from).await?;
        let parts = try_unfold((watcher, self.run_ids), |(mut watcher, run_ids)| async move {
            let entries = watcher.next().await?;
            let audience = watcher.service.audience(&watcher.caller, run_ids.clone()).await?;
            let notices = entries.iter().filter_map(|entry| audience.notice(entry)).collect();
            Ok(Some((pb::WatchRunsResponse { notices, next: watcher.follower.position() }, (watcher, run_ids))))
        });
        Ok(parts.boxed())
    }
}

impl Operation for pb::WaitIntentRequest {
    type Response = pb::WaitIntentResponse;

    async fn perform(self, service: &Service, caller: &Caller) -> Result<Self::Response> {
        limits::name("intent_id", &self.intent_id)?;
        limits::span("timeout", self.timeout, Span::seconds(3600))?;
        let end = Instant::now() + self.timeout.unwrap_or(Span::seconds(60)).into();
        let mut follower: Option<Follower> = None;
        loop {
            let look = Look(pb::GetIntentRequest { intent_id: self.intent_id.clone() });
            let grants = &[Grant::Worker, Grant::Adapter, Grant::Reviewer, Grant::Auditor];
            let (response, changes_in) = service.execute(caller, grants, 0, look).await?;
            if !response.timed_out || Instant::now() >= end {
                return Ok(response);
            }
            if let Some(follower) = &mut follower {
                follower
                    .next(end.min(Instant::now() + changes_in.map_or(RECHECK, Duration::from).min(RECHECK)))
                    .await?;
                continue;
            }
            // The next look covers whatever commits before this is following.
            let run = (Facet::Record, record("run", &response.intent.unwrap_or_default().run_id));
            let news = Selection::any_of(vec![(Facet::Intent, self.intent_id.clone()), run, kind(EntryKind::Switch)]);
            follower = Some(service.audit()?.tails.follow(&caller.tenant, news, None).await?);
        }
    }
}
