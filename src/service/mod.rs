//! The operations, each taking a caller. Every transport goes through here.

mod audit;
mod callers;
mod inbox;
mod operations;
mod status;
pub mod workloads;

use std::{any::TypeId, sync::Arc};

pub use audit::Streamed;
use futures_util::FutureExt;
pub use inbox::{Site, Subject, oidc};
pub use operations::Operation;
use tokio_util::sync::CancellationToken;

pub use crate::rules::commands::{caller::Caller, tenants::Founding};
use crate::{
    engine::{Engine, Metrics, Ticket},
    model::{Error, Result},
    pb::{Grant, Token},
    rules::{
        Command, Keys,
        commands::recovery,
        state::{Tx, Wants, keys},
    },
    store::Store,
};

/// A gate. Clones share it.
#[derive(Clone)]
pub struct Service {
    engine: Arc<Engine>,
    audit: Arc<Result<audit::Audit>>,
    site: Arc<Site>,
    callers: Arc<callers::Callers>,
    issuer: Option<Arc<workloads::Issuer>>,
}

/// 32 random bytes in hexadecimal: a key for [`Keys::parse`], or a token's secret.
pub fn generate_key() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

impl Service {
    pub fn new(store: Store, keys: Keys) -> Self {
        Self {
            audit: Arc::new(audit::Audit::new(&store, &keys)),
            site: Arc::default(),
            callers: Arc::default(),
            issuer: None,
            engine: Engine::new(store, keys),
        }
    }

    pub fn store(&self) -> &Store {
        &self.engine.store
    }

    pub fn keys(&self) -> &Keys {
        &self.engine.keys
    }

    pub fn metrics(&self) -> &Metrics {
        &self.engine.metrics
    }

    /// Gives the tokens of the tenant's first principals.
    pub async fn create_tenant(&self, founding: Founding) -> Result<Vec<String>> {
        founding.check()?;
        let (name, seed) = (founding.name.clone(), generate_key());
        self.engine.submit(&name, Wants::default(), Ticket::default(), move |tx| founding.run(tx, &seed)).await
    }

    /// Makes a database safe that has lost commits. Gives each tenant, and how many of its waiting rows became unknown.
    pub async fn recover(&self) -> Result<Vec<(String, usize)>> {
        let Store::Postgres(postgres) = self.store() else {
            return Err(Error::wrong_state("memory is never restored"));
        };
        let mut tenants = Vec::new();
        for (tenant, outboxes) in postgres.outboxes().await? {
            let stop = |tx: &mut Tx| {
                recovery::stop(tx);
                Ok(())
            };
            self.engine.submit(&tenant, Wants::default(), Ticket::default(), stop).await?;
            let mut doubted = 0;
            for outbox in outboxes {
                let doubt = move |tx: &mut Tx| recovery::doubt(tx, &outbox);
                while let rows @ 1.. =
                    self.engine.submit(&tenant, Wants::default(), Ticket::default(), doubt.clone()).await?
                {
                    doubted += rows;
                }
            }
            tenants.push((tenant, doubted));
        }
        Ok(tenants)
    }

    /// Does the gate's own work until `shutdown`.
    pub async fn run_background(&self, shutdown: CancellationToken) {
        shutdown
            .run_until_cancelled(async {
                tokio::join!(
                    self.engine.keep_sweeping(),
                    self.keep_sealing(),
                    self.keep_notifying(),
                    self.keep_issuer_current()
                )
            })
            .await;
    }

    /// Deals with all that is due in one tenant.
    pub async fn sweep(&self, tenant: &str) -> Result<()> {
        while self.engine.sweep_once(|name| name == tenant).await? {}
        Ok(())
    }

    /// The caller's token, if it is valid now and has one of `grants`.
    pub async fn authorize(&self, caller: &Caller, grants: &'static [Grant]) -> Result<Token> {
        self.read(caller, grants, Wants::default(), |_, token| Ok(token.clone())).await
    }

    /// Runs `read` on current state, for a caller with one of `grants`.
    pub async fn read<T: Send + 'static>(
        &self,
        caller: &Caller,
        grants: &'static [Grant],
        wants: Wants,
        read: impl Fn(&mut Tx, &Token) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.submit(caller, grants, wants, (TypeId::of::<T>(), 0), read).await
    }

    fn execute<C: Command>(
        &self,
        caller: &Caller,
        grants: &'static [Grant],
        bytes: usize,
        command: C,
    ) -> impl Future<Output = Result<C::Output>> + use<C> {
        let mut wants = Wants::default();
        command.wants(&caller.token_id, &mut wants);
        self.submit(caller, grants, wants, (TypeId::of::<C>(), bytes), move |tx, token| {
            let output = command.run(tx, token)?;
            if C::AFFIRMS {
                tx.affirm();
            }
            Ok(output)
        })
    }

    /// The token is checked in the command's own batch, so its revocation is guarded like any other.
    ///
    /// This is no `async fn`, so that the request is not copied through the future of each caller.
    fn submit<T: Send + 'static, F: Fn(&mut Tx, &Token) -> Result<T> + Send + 'static>(
        &self,
        caller: &Caller,
        grants: &'static [Grant],
        mut wants: Wants,
        (kind, bytes): (TypeId, usize),
        run: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        wants.row(keys::token(&caller.token_id));
        let (acting, visit) = (caller.clone(), self.callers.visit(caller, kind, bytes));
        let reply = self.engine.submit(&caller.tenant, wants, visit.ticket, move |tx| acting.act(tx, grants, &run));
        let callers = Arc::clone(&self.callers);
        reply.inspect(move |result| callers.note(&visit, result.as_ref().err()))
    }
}
