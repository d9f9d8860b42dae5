//! `finalgate serve` as it is shipped, on a private Postgres with fsync on.

use std::{
    net::SocketAddr,
    ops::Deref,
    process::{Command, Stdio},
};

use anyhow::Result;
use finalgate::{Client, devdb::Postgres, pb};

use super::{
    load,
    process::{FINALGATE, Process, free_address, output, printed},
    tenant::Tenant,
    workload::Shape,
};

pub const TENANT: &str = "benchmark";

pub struct Gate {
    pub process: Process,
    pub postgres: Postgres,
    pub address: SocketAddr,
    pub database_url: String,
    pub keys: String,
    /// Resident MiB once it listens, before any call.
    pub idle_memory: f64,
    tenant: Tenant,
}

/// A gate stands for its first tenant.
impl Deref for Gate {
    type Target = Tenant;

    fn deref(&self) -> &Tenant {
        &self.tenant
    }
}

/// The `finalgate` binary, with none of this process's settings.
pub fn finalgate(database_url: &str, keys: &str) -> Command {
    let mut command = Command::new(FINALGATE);
    command.env_clear().env("DATABASE_URL", database_url).env("FINALGATE_KEYS", keys);
    command
}

/// Starts `command` as a server with these further arguments.
pub async fn serve(mut command: Command, arguments: &[&str]) -> Result<(Process, SocketAddr)> {
    let address = free_address()?;
    command.args(["serve", "--metrics", "127.0.0.1:0", "--listen", &address.to_string()]).args(arguments);
    let mut process = Process::spawn(command.env("RUST_LOG", "error").stdout(Stdio::null()))?;
    process.wait_for(address).await?;
    Ok((process, address))
}

impl Gate {
    pub async fn start() -> Result<Self> {
        Self::with(Shape::BASE).await
    }

    pub async fn with(shape: Shape) -> Result<Self> {
        let postgres = Postgres::temporary(true)?;
        let database_url = postgres.create_database()?;
        let keys = printed(finalgate("", "").args(["keys", "generate"]), "key")?;
        let secret = printed(finalgate(&database_url, &keys).args(["tenant", "create", TENANT]), "secret")?;
        let (process, address) = serve(finalgate(&database_url, &keys), &[]).await?;

        let admin = Client::new(&format!("http://{address}"), &secret)?;
        admin.admin().get_configuration(pb::GetConfigurationRequest {}).await?;
        let idle_memory = process.memory("VmRSS")?;
        let tenant = Tenant::found(admin, shape, &load::channels(&[address]).await?).await?;
        Ok(Self { process, postgres, address, database_url, keys, idle_memory, tenant })
    }

    /// Runs SQL in one of this Postgres's databases, and gives the rows.
    pub fn psql(&self, url: &str, sql: &str) -> Result<String> {
        let mut psql = Command::new(self.postgres.bin_dir().join("psql"));
        Ok(output(psql.env_clear().args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-c", sql, url]))?.trim().to_owned())
    }
}
