//! A Postgres server of a test's own, which it can crash, follow with a standby and fail over from.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::{fs, process::Command};

use finalgate::devdb::Postgres;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;

/// All of its methods block.
pub struct Node {
    server: Option<Postgres>,
    pub dir: TempDir,
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

impl Node {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { server: Some(Postgres::open(dir.path()).unwrap()), dir }
    }

    fn server(&self) -> &Postgres {
        self.server.as_ref().unwrap()
    }

    pub fn url(&self) -> String {
        self.server().url()
    }

    fn client(&self, program: &str) -> Command {
        let mut command = Command::new(self.server().bin_dir().join(program));
        command.env_clear().arg("--dbname").arg(self.url());
        command
    }

    pub fn sql(&self, statement: &str) -> String {
        run(self.client("psql").args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-c", statement]))
    }

    pub fn set(&self, setting: &str, value: &str) {
        self.sql(&format!("alter system set {setting} = '{value}'"));
        self.sql("select pg_reload_conf()");
    }

    /// Gives files in this node's directory to the account that its server runs as.
    pub fn hand_over(&self, path: &std::path::Path) {
        use std::os::unix::fs::MetadataExt;
        let owner = fs::metadata(self.dir.path().join("cluster")).unwrap().uid();
        run(Command::new("chown").arg("-R").arg(owner.to_string()).arg(path));
    }

    /// A new standby, without which this server then acknowledges no commit.
    pub fn synchronous_standby(&self) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let home = dir.path().join("cluster");
        fs::create_dir(&home).unwrap();
        fs::copy(self.dir.path().join("password"), dir.path().join("password")).unwrap();
        self.set("wal_keep_size", "1GB");
        self.set("wal_retrieve_retry_interval", "100ms");
        self.set("synchronous_standby_names", "*");
        run(self.client("pg_basebackup").args(["-R", "--checkpoint=fast", "--no-sync", "-D"]).arg(home.join("data")));
        self.hand_over(&home);
        let standby = Self { server: Some(Postgres::open(dir.path()).unwrap()), dir };
        while self.sql("select count(*) from pg_stat_replication where sync_state = 'sync'") == "0" {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        standby
    }

    /// Ends every process at once, with no checkpoint.
    pub fn crash(&mut self) {
        kill(Pid::from_raw(self.server().pid().cast_signed()), Signal::SIGQUIT).unwrap();
        self.server = None;
    }

    /// On the same port, while that is free.
    pub fn restart(&mut self) {
        self.server = Some(Postgres::open(self.dir.path()).unwrap());
    }

    pub fn promote(&self) {
        assert_eq!(self.sql("select pg_promote()"), "t");
    }
}
