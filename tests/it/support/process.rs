//! The real binary, serving a world's database.

use std::{process::Stdio, time::Duration};

use finalgate::Client;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::World;

/// Killed when dropped.
pub struct Process {
    pub child: Child,
    pub url: String,
}

impl Process {
    pub async fn start(world: &World) -> Self {
        let mut child = Command::new(env!("CARGO_BIN_EXE_finalgate"))
            .args(["serve", "--listen", "127.0.0.1:0"])
            .env("DATABASE_URL", world.database_url())
            .env("FINALGATE_KEYS", &world.keys)
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        let line = tokio::time::timeout(Duration::from_secs(60), lines.next_line()).await.unwrap().unwrap().unwrap();
        let url = line.split_whitespace().find(|word| word.starts_with("http://")).unwrap().trim_end_matches('.');
        Self { child, url: url.to_owned() }
    }

    pub fn client(&self, token: &str) -> Client {
        Client::new(&self.url, token).unwrap()
    }
}
