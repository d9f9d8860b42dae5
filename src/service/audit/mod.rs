//! The operations on the log.

mod streams;

use std::sync::Arc;

pub use streams::Streamed;

use super::{Caller, Operation, Service};
use crate::{
    audit::{checkpoint::Signers, explain, proofs, query, sealer::Sealer, tail::Tails, tree::Claim},
    model::{Error, Result},
    pb::{self, Grant},
    rules::Keys,
    store::{Store, audit::Log},
};

/// The log's connections. Each use has its own, so that none can starve another, or the gate.
#[derive(Clone)]
pub(super) struct Audit {
    pub queries: Log,
    sealing: Log,
    pub notifying: Log,
    pub tails: Tails,
    signers: Arc<Signers>,
}

const QUERY_CONNECTIONS: u32 = 4;

impl Audit {
    pub(super) fn new(store: &Store, keys: &Keys) -> Result<Self> {
        let Store::Postgres(postgres) = store else {
            return Err(Error::wrong_state("a gate that keeps its state in memory has no audit service"));
        };
        Ok(Self {
            queries: Log::open(postgres.url(), QUERY_CONNECTIONS)?,
            // One is used. The other takes over from one that hangs on a server that has vanished.
            sealing: Log::open(postgres.url(), 2)?,
            notifying: Log::open(postgres.url(), 2)?,
            tails: Tails::new(Log::open(postgres.url(), 3)?),
            signers: Arc::new(Signers(keys.log_signers())),
        })
    }
}

impl Service {
    /// Sends queries, exports and proofs to a read replica.
    pub fn with_audit_database(mut self, url: &str) -> Result<Self> {
        self.audit = Arc::new(Ok(Audit { queries: Log::on_replica(url, QUERY_CONNECTIONS)?, ..self.audit()?.clone() }));
        Ok(self)
    }

    /// Seals every tenant's log until it is dropped.
    pub async fn keep_sealing(&self) {
        if let Ok(audit) = self.audit() {
            Sealer::new(audit.sealing.clone(), Arc::clone(&audit.signers), Arc::clone(&self.engine.fresh)).run().await;
        }
    }

    pub(super) fn audit(&self) -> Result<&Audit> {
        Result::as_ref(&self.audit).map_err(Error::clone)
    }

    /// The log, for an auditor.
    async fn log_for(&self, caller: &Caller) -> Result<&Log> {
        self.authorize(caller, &[Grant::Auditor]).await?;
        Ok(&self.audit()?.queries)
    }
}

impl Operation for pb::ListEntriesRequest {
    type Response = pb::ListEntriesResponse;

    async fn perform(self, service: &Service, caller: &Caller) -> Result<Self::Response> {
        query::list(service.log_for(caller).await?, &caller.tenant, self).await
    }
}

impl Operation for pb::CountEntriesRequest {
    type Response = pb::CountEntriesResponse;

    async fn perform(self, service: &Service, caller: &Caller) -> Result<Self::Response> {
        query::count(service.log_for(caller).await?, &caller.tenant, self).await
    }
}

impl Operation for pb::ExplainRequest {
    type Response = pb::ExplainResponse;

    async fn perform(self, service: &Service, caller: &Caller) -> Result<Self::Response> {
        explain::explain(service.log_for(caller).await?, &caller.tenant, &self.id).await
    }
}

impl Operation for pb::GetArgumentsRequest {
    type Response = pb::GetArgumentsResponse;

    async fn perform(self, service: &Service, caller: &Caller) -> Result<Self::Response> {
        let arguments = explain::arguments(service.log_for(caller).await?, &caller.tenant, &self.intent_ids).await?;
        Ok(pb::GetArgumentsResponse { arguments })
    }
}

impl Operation for pb::GetRevisionRequest {
    type Response = pb::GetRevisionResponse;

    async fn perform(self, service: &Service, caller: &Caller) -> Result<Self::Response> {
        let revision = explain::revision(service.log_for(caller).await?, &caller.tenant, self.revision).await?;
        Ok(pb::GetRevisionResponse { revision: Some(revision) })
    }
}

impl Operation for pb::GetCheckpointRequest {
    type Response = pb::GetCheckpointResponse;

    async fn perform(self, service: &Service, caller: &Caller) -> Result<Self::Response> {
        let head = service.log_for(caller).await?.head(&caller.tenant).await?;
        let keys = service.audit()?.signers.verifier_keys(&caller.tenant);
        Ok(pb::GetCheckpointResponse {
            checkpoint: head.checkpoint,
            tree_size: head.size,
            log_size: head.log_size,
            keys,
        })
    }
}

impl Operation for pb::ProveInclusionRequest {
    type Response = pb::ProveInclusionResponse;

    async fn perform(self, service: &Service, caller: &Caller) -> Result<Self::Response> {
        let log = service.log_for(caller).await?;
        let hashes =
            proofs::prove(log, &caller.tenant, Claim::Includes { seq: self.seq, size: self.tree_size }).await?;
        Ok(pb::ProveInclusionResponse { entry: log.picks(&caller.tenant, &[self.seq]).await?.entries.pop(), hashes })
    }
}

impl Operation for pb::ProveConsistencyRequest {
    type Response = pb::ProveConsistencyResponse;

    async fn perform(self, service: &Service, caller: &Caller) -> Result<Self::Response> {
        let claim = Claim::Extends { old_size: self.old_size, size: self.tree_size };
        Ok(pb::ProveConsistencyResponse {
            hashes: proofs::prove(service.log_for(caller).await?, &caller.tenant, claim).await?,
        })
    }
}
