//! Compiled mappings and policies. They are immutable and named by digest, so no entry is ever out of date.

use std::sync::Arc;

use quick_cache::sync::Cache;

use crate::policy::{Policy, Tool};

pub struct Library {
    pub(super) tools: Cache<String, Arc<Tool>>,
    pub(super) policies: Cache<String, Arc<Policy>>,
    /// The revision last seen for a tenant's tool. Only a guess, with which to draft a call ahead of its batch.
    guesses: Cache<(String, String), Arc<Tool>>,
}

impl Default for Library {
    fn default() -> Self {
        Self { tools: Cache::new(8192), policies: Cache::new(1024), guesses: Cache::new(8192) }
    }
}

impl Library {
    pub fn guess(&self, tenant: &str, tool: &str) -> Option<Arc<Tool>> {
        self.guesses.get(&(tenant.to_owned(), tool.to_owned()))
    }

    pub fn correct_guess(&self, tenant: &str, tool: &Arc<Tool>) {
        self.guesses.insert((tenant.to_owned(), tool.mapping.tool.clone()), Arc::clone(tool));
    }
}
