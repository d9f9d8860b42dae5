//! One address in front of Postgres, which can be pointed at another server and can cut a commit short.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

/// In a Bind message: one format, which is binary, and the count of `commit_batch`'s parameters.
const COMMIT: &[u8] = b"\0\0\x01\0\x01\0\x19";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    /// Postgres gets half of a commit.
    Request,
    /// Postgres gets all of it, and its answer is lost.
    Reply,
}

struct Wiring {
    target: String,
    cut: Option<Cut>,
}

pub struct Switchboard {
    /// The first server's URL, by way of this.
    pub url: String,
    wiring: Arc<Mutex<Wiring>>,
}

fn address(url: &str) -> &str {
    url.split(['@', '/']).nth(3).unwrap()
}

impl Switchboard {
    pub async fn to(url: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let own: SocketAddr = listener.local_addr().unwrap();
        let wiring = Arc::new(Mutex::new(Wiring { target: address(url).to_owned(), cut: None }));
        let shared = wiring.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(connect(client, shared.clone()));
            }
        });
        Self { url: url.replace(address(url), &own.to_string()), wiring }
    }

    /// For new connections.
    pub fn point_at(&self, url: &str) {
        address(url).clone_into(&mut self.wiring.lock().unwrap().target);
    }

    /// Returns once the next commit has been cut.
    pub async fn cut(&self, cut: Cut) {
        self.wiring.lock().unwrap().cut = Some(cut);
        let asked = std::time::Instant::now();
        while self.wiring.lock().unwrap().cut.is_some() {
            assert!(asked.elapsed().as_secs() < 60, "no commit came");
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
    }
}

async fn connect(mut client: TcpStream, wiring: Arc<Mutex<Wiring>>) -> std::io::Result<()> {
    let target = wiring.lock().unwrap().target.clone();
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let losing = Mutex::new(false);
    let requests = async {
        let mut bytes = vec![0; 1 << 16];
        while let length @ 1.. = from_client.read(&mut bytes).await? {
            let is_commit = bytes[0] == b'B' && bytes[..length.min(64)].windows(COMMIT.len()).any(|it| it == COMMIT);
            match wiring.lock().unwrap().cut.take_if(|_| is_commit) {
                Some(Cut::Request) => bytes.truncate(length / 2),
                Some(Cut::Reply) => *losing.lock().unwrap() = true,
                None => {}
            }
            to_server.write_all(&bytes[..length.min(bytes.len())]).await?;
            if bytes.len() < length {
                break;
            }
        }
        Ok(())
    };
    let replies = async {
        let mut bytes = vec![0; 1 << 16];
        while let length @ 1.. = from_server.read(&mut bytes).await? {
            if *losing.lock().unwrap() {
                break;
            }
            to_client.write_all(&bytes[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = requests => ended,
        ended = replies => ended,
    }
}
