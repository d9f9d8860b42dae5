//! The Rust client: calls that retry, leases that run an effect safely, and the generated stubs beneath them.

mod adapter;
mod batcher;
mod calls;
mod connect;
mod lease;
mod retry;
mod words;

use std::{sync::Arc, time::Duration};

pub use adapter::Adapter;
pub use calls::{Answer, Stopped};
#[cfg(feature = "server")]
pub(crate) use connect::read_credential;
pub use connect::{Bearer, Security};
pub use lease::{BoxError, Credentials, Executed, Job, Lease, Report, Unresolved};
#[cfg(feature = "server")]
pub(crate) use retry::unreachable_gate;
use tonic::{service::interceptor::InterceptedService, transport::Channel};

use crate::{
    model::Result,
    pb::{
        admin_service_client::AdminServiceClient, audit_service_client::AuditServiceClient,
        gate_service_client::GateServiceClient, review_service_client::ReviewServiceClient,
    },
};

/// A channel that sends a token with each call.
pub type Transport = InterceptedService<Channel, Bearer>;

/// A connection to a gate. Clones share it. A failed call's `Status` converts into an [`Error`](crate::model::Error).
#[derive(Clone, Debug)]
pub struct Client {
    channel: Channel,
    bearer: Bearer,
    deadline: Duration,
    batcher: Arc<batcher::Batcher>,
}

impl Client {
    /// For `http://HOST:PORT`, `https://HOST:PORT` or `unix:PATH`. It connects at the first call, and again whenever
    /// the connection is lost.
    pub fn new(url: &str, token: &str) -> Result<Self> {
        Self::secured(url, token, &Security::default())
    }

    /// With a private authority, a client certificate or a workload's JWT.
    pub fn secured(url: &str, token: &str, security: &Security) -> Result<Self> {
        let client = Self::on(security.channel(url)?, token)?;
        Ok(Self { bearer: Bearer::new(token, security.jwt_file.as_deref())?, ..client })
    }

    /// Uses a channel that the caller has set up.
    pub fn on(channel: Channel, token: &str) -> Result<Self> {
        Ok(Self {
            channel,
            bearer: Bearer::new(token, None)?,
            deadline: Duration::from_secs(10),
            batcher: Arc::default(),
        })
    }

    /// Makes its calls, and their decisions, part of the trace that this W3C `traceparent` names. Empty is none.
    #[must_use]
    pub fn in_trace(mut self, traceparent: &str) -> Self {
        self.bearer.traceparent = Some(traceparent).filter(|it| !it.is_empty()).and_then(|it| it.parse().ok());
        self
    }

    /// The same connection under another token.
    pub fn with_token(&self, token: &str) -> Result<Self> {
        Ok(Self::on(self.channel.clone(), token)?.with_deadline(self.deadline))
    }

    /// How long a request may take, with its retries. The stubs have neither a deadline nor retries.
    #[must_use]
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    pub fn transport(&self) -> Transport {
        InterceptedService::new(self.channel.clone(), self.bearer.clone())
    }

    pub fn gate(&self) -> GateServiceClient<Transport> {
        GateServiceClient::new(self.transport())
    }

    pub fn review(&self) -> ReviewServiceClient<Transport> {
        ReviewServiceClient::new(self.transport())
    }

    pub fn admin(&self) -> AdminServiceClient<Transport> {
        AdminServiceClient::new(self.transport())
    }

    pub fn audit(&self) -> AuditServiceClient<Transport> {
        AuditServiceClient::new(self.transport())
    }
}

/// A request id for one FinalGate call. Ids sort by time, which keeps the gate's index of them compact.
pub fn request_id() -> String {
    uuid::Uuid::now_v7().simple().to_string()
}
