//! Where a scenario is played: a gate of its own on virtual time, or a real one.

use std::{future, io, path::PathBuf, sync::Arc, time::SystemTime};

use hyper_util::rt::TokioIo;
use prost::Message;
use tokio_stream::StreamExt;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::transport::{Channel, Endpoint};

use super::{Failure, Scenario, player::Player};
use crate::{
    Client, grpc,
    manifest::Mistake,
    model::{Error, Result, Span, Time},
    pb::{self, log_entry::Event},
    rules::Keys,
    service::{Founding, Service, generate_key},
    store::{Memory, Store, World},
};

const TENANT: &str = "scenario";

pub enum Clock {
    Virtual(Arc<Memory>, Service),
    /// This machine's, which the gate's database must share. The gate sweeps when it likes.
    Real,
}

impl Clock {
    pub(super) fn now(&self) -> Time {
        match self {
            Self::Virtual(memory, _) => memory.now(),
            Self::Real => Time::seconds(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().into(),
        }
    }

    /// Only on virtual time: a real gate's log is read with `finalgate explain`.
    pub(super) fn latest_decision(&self, intent_id: &str) -> Option<Box<pb::Decision>> {
        let Self::Virtual(memory, _) = self else { return None };
        memory.log(TENANT).iter().rev().find_map(|bytes| match pb::LogEntry::decode(bytes.as_slice()).ok()?.event? {
            Event::Decision(decision) if decision.case().intent().id() == intent_id => Some(decision),
            _ => None,
        })
    }

    pub(super) async fn wait(&self, length: Span, sweep: bool) -> Result<()> {
        match self {
            Self::Virtual(memory, service) => {
                memory.advance(length);
                if sweep {
                    service.sweep(TENANT).await?;
                }
            }
            Self::Real => tokio::time::sleep(length.into()).await,
        }
        Ok(())
    }
}

/// Plays scenarios against a gate in memory, through a pipe: no database, no socket and no waiting.
///
/// Neighbours that share a manifest and a start share the work of applying it, and nothing else.
#[derive(Default)]
pub struct Simulator(Option<Stage>);

/// A gate with a manifest applied.
struct Stage {
    manifest: PathBuf,
    start: Time,
    memory: Arc<Memory>,
    configured: World,
    clock: Clock,
    admin: Client,
    _serving: DropGuard,
}

impl Simulator {
    pub async fn play(&mut self, scenario: &Scenario) -> Result<(), Failure> {
        let fits = |stage: &Stage| stage.manifest == scenario.manifest_path() && stage.start == scenario.start;
        let stage = match self.0.take().filter(fits) {
            Some(stage) => stage,
            None => Stage::set(scenario).await?,
        };
        let stage = self.0.insert(stage);
        stage.memory.restore(&stage.configured);
        Player::new(scenario, stage.admin.clone(), &stage.clock).perform(scenario).await
    }
}

impl Stage {
    async fn set(scenario: &Scenario) -> Result<Self, Mistake> {
        let failed = |error: Error| Mistake::new(format!("the gate did not start: {error}"));
        let memory = Memory::new(scenario.start);
        let service = Service::new(Store::Memory(memory.clone()), Keys::parse(&generate_key()).map_err(failed)?);
        let tokens = service.create_tenant(Founding::dev(TENANT)).await.map_err(failed)?;
        let (channel, _serving) = pipe_to(service.clone());
        let admin = Client::on(channel, tokens.first().map_or("", String::as_str)).map_err(failed)?;

        let clock = Clock::Virtual(memory.clone(), service);
        Player::new(scenario, admin.clone(), &clock).configure().await?;
        let (manifest, configured) = (scenario.manifest_path().to_owned(), memory.back_up());
        Ok(Self { manifest, start: scenario.start, memory, configured, clock, admin, _serving })
    }
}

/// The service is served until the guard is dropped.
fn pipe_to(service: Service) -> (Channel, DropGuard) {
    let (near, far) = tokio::io::duplex(64 << 10);
    let shutdown = CancellationToken::new();
    let incoming = tokio_stream::once(Ok(far)).chain(tokio_stream::pending());
    tokio::spawn(grpc::serve_on(service, incoming, shutdown.clone()));
    let mut near = Some(TokioIo::new(near));
    let connector = tower::service_fn(move |_| future::ready(near.take().ok_or(io::Error::other("the pipe closed"))));
    (Endpoint::from_static("http://scenario").connect_with_connector_lazy(connector), shutdown.drop_guard())
}
