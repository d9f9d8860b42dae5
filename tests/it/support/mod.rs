//! A gate to test against, on a real Postgres or in memory, reached over gRPC.

mod lock;
pub mod node;
mod process;
pub mod switchboard;

use std::sync::LazyLock;

use finalgate::{
    Client,
    devdb::Postgres,
    grpc,
    model::{Span, Time},
    pb::{self, Grant},
    rules::Keys,
    service::{Founding, Service, generate_key},
    store::{Memory, Store},
};
pub use lock::Lock;
pub use process::Process;
use sqlx::{Connection, PgConnection};
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

pub const TENANT: &str = "test";

/// One server for the whole test binary. It stops when the binary ends.
pub fn postgres() -> &'static Postgres {
    static SERVER: LazyLock<Postgres> = LazyLock::new(|| Postgres::temporary(false).unwrap());
    &SERVER
}

/// A tenant as `finalgate dev` makes it, behind a gate in this process. Nothing sweeps unless a test asks.
pub struct World {
    pub service: Service,
    pub url: String,
    pub keys: String,
    /// Of the admin, the worker, the reviewer and the auditor.
    pub tokens: Vec<String>,
    pub admin: Client,
    pub worker: Client,
    pub reviewer: Client,
    pub auditor: Client,
    _serving: DropGuard,
}

impl World {
    /// On a database of its own.
    pub async fn new() -> Self {
        Self::on(Store::connect(&postgres().create_database().unwrap()).await.unwrap()).await
    }

    pub async fn in_memory() -> Self {
        Self::on(Store::Memory(Memory::new(Time::seconds(1_800_000_000)))).await
    }

    pub async fn on(store: Store) -> Self {
        let keys = generate_key();
        let service = Service::new(store, Keys::parse(&keys).unwrap());
        let tokens = service.create_tenant(Founding::dev(TENANT)).await.unwrap();
        Self::serving(service, keys, tokens).await
    }

    /// Another gate in this process on the same store, with an engine of its own and the given keys.
    pub async fn replica(&self, keys: &str) -> Self {
        let service = Service::new(self.service.store().clone(), Keys::parse(keys).unwrap());
        Self::serving(service, keys.to_owned(), self.tokens.clone()).await
    }

    async fn serving(service: Service, keys: String, tokens: Vec<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shutdown = CancellationToken::new();
        tokio::spawn(grpc::serve(service.clone(), listener, shutdown.clone()));
        let admin = Client::new(&url, &tokens[0]).unwrap();
        let [worker, reviewer, auditor] = [1, 2, 3].map(|index| admin.with_token(&tokens[index]).unwrap());
        Self { service, url, keys, tokens, admin, worker, reviewer, auditor, _serving: shutdown.drop_guard() }
    }

    pub fn database_url(&self) -> &str {
        match self.service.store() {
            Store::Postgres(postgres) => postgres.url(),
            Store::Memory(_) => panic!("this world is in memory"),
        }
    }

    /// A superuser's connection to the gate's database.
    pub async fn sql(&self) -> PgConnection {
        PgConnection::connect(self.database_url()).await.unwrap()
    }

    /// The tenant's clock.
    pub async fn now(&self) -> Time {
        let mut session = self.service.store().session().await.unwrap();
        session.load(TENANT, &Default::default()).await.unwrap().now
    }

    /// Moves the tenant's clock on. On Postgres it then stands still until the real clock catches up.
    pub async fn advance(&self, by: Span) {
        if let Store::Memory(memory) = self.service.store() {
            return memory.advance(by);
        }
        let advance =
            "update tenants set committed_at = greatest(committed_at, clock_timestamp()) + $1 * interval '1 us'";
        sqlx::query(advance).bind(by.as_micros()).execute(&mut self.sql().await).await.unwrap();
    }

    /// A token for a principal that exists. An adapter's covers every connection, and a source's every source.
    pub async fn token(&self, principal: &str, grants: &[Grant]) -> pb::CreateTokenResponse {
        let all = |grant| if grants.contains(&grant) { vec!["*".to_owned()] } else { Vec::new() };
        let token = pb::Token {
            principal: principal.to_owned(),
            grants: grants.iter().map(|grant| (*grant).into()).collect(),
            connections: all(Grant::Adapter),
            sources: all(Grant::Source),
            ..Default::default()
        };
        self.admin.admin().create_token(pb::CreateTokenRequest { token: Some(token) }).await.unwrap().into_inner()
    }

    pub async fn client(&self, principal: &str, grants: &[Grant]) -> Client {
        self.admin.with_token(&self.token(principal, grants).await.secret).unwrap()
    }

    /// Every entry of the tenant's log, read from the store.
    pub async fn log(&self) -> Vec<pb::LogEntry> {
        let entries: Vec<Vec<u8>> = match self.service.store() {
            Store::Memory(memory) => memory.log(TENANT),
            Store::Postgres(_) => {
                let query = sqlx::query_scalar("select entry from log where tenant = $1 order by seq").bind(TENANT);
                query.fetch_all(&mut self.sql().await).await.unwrap()
            }
        };
        entries.iter().map(|bytes| prost::Message::decode(bytes.as_slice()).unwrap()).collect()
    }
}

/// A message written as proto JSON.
macro_rules! message {
    ($($json:tt)*) => { serde_json::from_value(serde_json::json!({ $($json)* })).unwrap() };
}
pub(crate) use message;
