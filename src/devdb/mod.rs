//! A private Postgres for `dev`, `demo`, tests and benchmarks.
//!
//! It listens on loopback, behind a random password, and reads no `DATABASE_URL` or `PG*` variable. All of this
//! module blocks.

mod binaries;
mod cluster;
mod download;
mod files;
mod watchdog;

use std::{
    fs::{self, File, Permissions},
    net::{Ipv4Addr, TcpListener},
    os::unix::fs::PermissionsExt,
    path::{self, Path},
    process::Child,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use cluster::{Cluster, USER};
pub use files::{kept, occupy, write_private};

const SETTINGS: [&str; 8] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "max_connections=300",
    "shared_buffers=256MB",
    "max_wal_size=4GB",
    "checkpoint_timeout=15min",
    "jit=off",
    // A failed statement's text is not to outlive it in the log.
    "log_min_error_statement=panic",
];
/// Long enough to replay the whole of the write-ahead log after a crash.
const START_TIMEOUT: Duration = Duration::from_secs(600);

/// A running server. It stops when this is dropped or the process ends, however it ends.
pub struct Postgres {
    cluster: Cluster,
    server: Child,
    port: u16,
    /// Released last, once the server has stopped.
    _lock: File,
}

impl Postgres {
    /// Starts a server in a throwaway directory, which is removed afterwards. `durable` keeps fsync on.
    pub fn temporary(durable: bool) -> Result<Self> {
        let dir = (tempfile::Builder::new().prefix("finalgate-").permissions(Permissions::from_mode(0o700)).tempdir())
            .context("can't make a temporary directory")?;
        let postgres = Self::start(dir.path(), true, durable)?;
        // From here on it is the watchdog that removes it.
        let _ = dir.keep();
        Ok(postgres)
    }

    /// Starts the server that is kept in `dir`, which is made if need be. It keeps its port while that is free.
    pub fn open(dir: &Path) -> Result<Self> {
        Self::start(dir, false, true)
    }

    fn start(dir: &Path, temporary: bool, durable: bool) -> Result<Self> {
        let dir = path::absolute(dir)?;
        let lock = occupy(&dir)?;
        let cluster = Cluster::open(&dir, temporary)?;

        let port_file = dir.join("port");
        let mut wanted = fs::read_to_string(&port_file).ok().and_then(|port| port.parse().ok()).unwrap_or(0);
        // Another process can take a free port before Postgres binds it.
        for _ in 0..5 {
            let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port))?.local_addr();
            let port = bind(wanted).or_else(|_| bind(0)).context("can't find a free port")?.port();
            if let Some(server) = serve(&cluster, port, durable)? {
                fs::write(port_file, port.to_string())?;
                return Ok(Self { cluster, server, port, _lock: lock });
            }
            wanted = 0;
        }
        bail!("Postgres did not start:\n{}", cluster.watchdog.last_lines())
    }

    /// The URL of the database that every server starts with. It holds the password.
    pub fn url(&self) -> String {
        self.url_of("postgres")
    }

    /// Makes an empty database, and gives its URL.
    pub fn create_database(&self) -> Result<String> {
        Ok(self.url_of(&self.new_database()?))
    }

    /// Makes an empty database, and gives its name.
    pub fn new_database(&self) -> Result<String> {
        let name = format!("db_{}", hex::encode(rand::random::<[u8; 8]>()));
        let output = binaries::command(&self.bin_dir().join("createdb"), None)
            .args(["--host=127.0.0.1", "--no-password", "--template=template0", "--username", USER, "--port"])
            .args([self.port.to_string(), name.clone()])
            .envs([("PGPASSWORD", self.cluster.password.as_str()), ("PGSSLMODE", "disable")])
            .output()
            .context("can't run createdb")?;
        if !output.status.success() {
            bail!("can't create a database: {}", String::from_utf8_lossy(&output.stderr).trim());
        }
        Ok(name)
    }

    /// Where this server's `psql` and other programs are.
    pub fn bin_dir(&self) -> &Path {
        &self.cluster.bin_dir
    }

    /// The process id of the postmaster.
    pub fn pid(&self) -> u32 {
        self.server.id()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.server.try_wait(), Ok(None))
    }

    pub fn url_of(&self, database: &str) -> String {
        format!("postgres://{USER}:{}@127.0.0.1:{}/{database}?sslmode=disable", self.cluster.password, self.port)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.cluster.watchdog.stop();
        let _ = self.server.wait();
    }
}

/// Starts the server and waits until it takes connections. Gives nothing if it exits first.
fn serve(cluster: &Cluster, port: u16, durable: bool) -> Result<Option<Child>> {
    let fsync = if durable { "on" } else { "off" };
    let mut server = (cluster.command("postgres")?.arg("-D").arg(cluster.as_seen("data")))
        .args(SETTINGS.map(|setting| format!("--{setting}")))
        .args([format!("--port={port}"), format!("--fsync={fsync}"), format!("--full_page_writes={fsync}")])
        .spawn()
        .context("can't run postgres")?;
    let deadline = Instant::now() + START_TIMEOUT;
    while server.try_wait()?.is_none() {
        if cluster.is_ready() {
            return Ok(Some(server));
        }
        if Instant::now() > deadline {
            bail!("Postgres was not ready in time:\n{}", cluster.watchdog.last_lines());
        }
        thread::sleep(Duration::from_millis(5));
    }
    Ok(None)
}
