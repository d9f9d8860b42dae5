//! A fleet of adapters in front of a local HTTP provider. With `finalgate dev --dir D` running:
//!
//!     set -a; . D/env; set +a
//!     cargo run --example fleet

mod fleet;
mod provider;

use finalgate::{Client, client::BoxError};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let variable = |name| std::env::var(name).map_err(|_| format!("{name} is not set"));
    let admin = Client::new(&variable("FINALGATE_URL")?, &variable("FINALGATE_ADMIN_TOKEN")?)?;
    let worker = admin.with_token(&variable("FINALGATE_WORKER_TOKEN")?)?;
    let provider = provider::Provider::start().await?;
    fleet::story(&admin, &worker, &provider).await?;
    let store = provider.store();
    println!("{} requests made {} writes", store.requests, store.documents.values().flatten().count());
    Ok(())
}
