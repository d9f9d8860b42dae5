//! The operations, each taking a caller. Every transport goes through here.

mod audit;
mod inbox;
mod operations;

use std::sync::Arc;

pub use audit::Streamed;
pub use inbox::{Site, Subject, oidc};
pub use operations::Operation;
use tokio_util::sync::CancellationToken;

pub use crate::rules::commands::{tenants::Founding, tokens::Caller};
use crate::{
    engine::Engine,
    model::Result,
    pb::{Grant, Token},
    rules::{
        Command, Keys,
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
            engine: Engine::new(store, keys),
        }
    }

    pub fn store(&self) -> &Store {
        &self.engine.store
    }

    pub fn keys(&self) -> &Keys {
        &self.engine.keys
    }

    /// Gives the tokens of the tenant's first principals.
    pub async fn create_tenant(&self, founding: Founding) -> Result<Vec<String>> {
        founding.check()?;
        let (name, seed) = (founding.name.clone(), generate_key());
        self.engine.submit(&name, Wants::default(), 0, move |tx| founding.run(tx, &seed)).await
    }

    /// Does the gate's own work until `shutdown`.
    pub async fn run_background(&self, shutdown: CancellationToken) {
        shutdown
            .run_until_cancelled(async {
                tokio::join!(self.engine.keep_sweeping(), self.keep_sealing(), self.keep_notifying())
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
        self.submit(caller, grants, wants, 0, read).await
    }

    async fn execute<C: Command>(
        &self,
        caller: &Caller,
        grants: &'static [Grant],
        bytes: usize,
        command: C,
    ) -> Result<C::Output> {
        let mut wants = Wants::default();
        command.wants(&caller.token_id, &mut wants);
        self.submit(caller, grants, wants, bytes, move |tx, token| command.run(tx, token)).await
    }

    /// The token is checked in the command's own batch, so its revocation is guarded like any other.
    async fn submit<T: Send + 'static>(
        &self,
        caller: &Caller,
        grants: &'static [Grant],
        mut wants: Wants,
        bytes: usize,
        run: impl Fn(&mut Tx, &Token) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        wants.row(keys::token(&caller.token_id));
        let acting = caller.clone();
        self.engine.submit(&caller.tenant, wants, bytes, move |tx| acting.act(tx, grants, &run)).await
    }
}
