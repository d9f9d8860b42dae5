//! An auditor at a terminal, beside a gate that seals.

use std::{fs, ops::Deref, path::PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::{cli::shell::Shell, gate::shop::Shop, support::World};

/// The commands block, so a test that uses this needs the multi-threaded runtime.
pub struct Desk {
    pub shop: Shop,
    pub shell: Shell,
    folder: TempDir,
    pub sealer: JoinSet<()>,
}

impl Deref for Desk {
    type Target = Shop;

    fn deref(&self) -> &Shop {
        &self.shop
    }
}

impl Desk {
    pub async fn open(contract: Value, more: Value) -> Self {
        Self::at(Shop::open(World::new().await, contract, more).await)
    }

    /// A shop whose calls need no consent, after this many of them.
    pub async fn after_calls(calls: u32) -> Self {
        let desk = Self::open(json!({"consent": "CONSENT_MODE_WAIVED"}), json!({})).await;
        for amount in 0..calls {
            desk.call(json!({"amount": amount})).await;
        }
        desk
    }

    pub fn at(shop: Shop) -> Self {
        let shell = (Shell::new().with("FINALGATE_URL", &shop.url))
            .with("FINALGATE_WORKER_TOKEN", &shop.tokens[1])
            .with("FINALGATE_AUDITOR_TOKEN", &shop.tokens[3]);
        let (service, mut sealer) = (shop.service.clone(), JoinSet::new());
        sealer.spawn(async move { service.keep_sealing().await });
        Self { shop, shell, folder: tempfile::tempdir().unwrap(), sealer }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Gives the file's path.
    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), text).unwrap();
        self.path(name).display().to_string()
    }

    /// A shell with the public key, and no server.
    pub fn offline(&self) -> Shell {
        Shell::new().with("FINALGATE_LOG_KEYS", self.shell.ok("audit keys"))
    }

    pub async fn tamper(&self, statements: &str) {
        super::made::tamper(&mut self.sql().await, statements).await;
    }
}
