//! The Rust client: calls that retry, leases that run an effect safely, and the generated stubs beneath them.

mod adapter;
mod calls;
mod lease;
mod retry;
mod words;

use std::time::Duration;

pub use adapter::Adapter;
pub use calls::{Answer, Stopped};
pub use lease::{BoxError, Credentials, Executed, Job, Lease, Report, Unresolved};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};

use crate::{
    model::{Error, Result},
    pb::{
        admin_service_client::AdminServiceClient, audit_service_client::AuditServiceClient,
        gate_service_client::GateServiceClient, review_service_client::ReviewServiceClient,
    },
};

/// A channel that sends a token with each call.
pub type Transport = InterceptedService<Channel, Bearer>;

/// Adds the `authorization` header.
#[derive(Clone, Debug)]
pub struct Bearer(AsciiMetadataValue);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

/// A connection to a gate. Clones share it. A failed call's `Status` converts into an [`Error`].
#[derive(Clone, Debug)]
pub struct Client {
    channel: Channel,
    bearer: Bearer,
    deadline: Duration,
}

impl Client {
    /// Connects at the first call, and again whenever the connection is lost.
    pub fn new(url: &str, token: &str) -> Result<Self> {
        let endpoint = Endpoint::from_shared(url.to_owned())
            .ok()
            .filter(|endpoint| endpoint.uri().scheme_str() == Some("http"))
            .ok_or_else(|| Error::invalid("url", format!("{url:?} is not of the form http://HOST:PORT")))?;
        Self::on(endpoint.connect_timeout(Duration::from_secs(5)).connect_lazy(), token)
    }

    /// Uses a channel that the caller has set up.
    pub fn on(channel: Channel, token: &str) -> Result<Self> {
        let mut header: AsciiMetadataValue = (format!("Bearer {}", token.trim()).parse())
            .map_err(|_| Error::invalid("token", "has a character that no token has"))?;
        header.set_sensitive(true);
        Ok(Self { channel, bearer: Bearer(header), deadline: Duration::from_secs(10) })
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
