//! `finalgate demo`, and the ways in which it gets a Postgres.

use std::{
    fs,
    io::{BufRead, BufReader, ErrorKind, Write},
    net::TcpListener,
    path::Path,
    sync::{Arc, Mutex},
    thread,
};

use finalgate::canonical::Digest;
use flate2::{Compression, write::GzEncoder};
use nix::sys::signal::Signal;

use super::shell::{Server, Shell, eventually, processes_under};
use crate::support::postgres;

fn is_empty(dir: &Path) -> bool {
    fs::read_dir(dir).unwrap().next().is_none()
}

#[test]
fn the_demo_tells_its_story_whatever_the_environment_and_leaves_nothing_behind() {
    let (temporary, home) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    fs::write(home.path().join("gitconfig"), "[commit]\ngpgsign = true\n[gpg]\nprogram = false\n").unwrap();
    let database = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = database.local_addr().unwrap();
    let shell = (Shell::new().with("TMPDIR", temporary.path()))
        .with("DATABASE_URL", format!("postgres://me@{address}/precious"))
        .with("PGHOST", "127.0.0.1")
        .with("PGPORT", address.port().to_string())
        .with("PGDATA", home.path())
        .with("PGSSLMODE", "require")
        .with("PGOPTIONS", "-c default_transaction_read_only=on")
        .with("GIT_DIR", home.path())
        .with("GIT_CONFIG_GLOBAL", home.path().join("gitconfig"));

    let mut ran = shell.run("demo").exits(0);
    for words in ["REVISION_CHANGED", "DESTINATION_CHANGED", "CONSENT_EXPIRED", "rebase:", "new approval:"] {
        ran = ran.says(words);
    }
    assert_eq!(ran.stderr, "");
    assert!(is_empty(temporary.path()));
    assert_eq!(processes_under(temporary.path()), 0);
    database.set_nonblocking(true).unwrap();
    assert_eq!(database.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_throwaway_postgres_goes_when_its_owner_is_killed() {
    let temporary = tempfile::tempdir().unwrap();
    let demo = Server::spawn(Shell::new().with("TMPDIR", temporary.path()).command("demo"));
    let database = || fs::read_dir(temporary.path()).unwrap().flatten().find(|dir| dir.path().join("port").exists());
    eventually("Postgres is up", || database().is_some());
    let dir = database().unwrap().path();
    assert_eq!(demo.stop(Signal::SIGKILL).0, None);
    eventually("it has gone", || !dir.exists() && processes_under(&dir) == 0);
}

/// A release whose programs are links to the installed ones.
fn archive(name: &str) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for program in ["postgres", "initdb", "createdb"] {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Symlink);
        header.set_size(0);
        archive.append_link(&mut header, format!("{name}/bin/{program}"), postgres().bin_dir().join(program)).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

/// A shell that downloads from a local server, which answers two requests; and the paths that were asked for.
fn mirror(cache: &Path, tamper: fn(&mut Vec<u8>)) -> (Shell, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let shell = (Shell::new().with("FINALGATE_POSTGRES_BIN", "download").with("FINALGATE_CACHE_DIR", cache))
        .with("FINALGATE_POSTGRES_MIRROR", format!("http://{}/", listener.local_addr().unwrap()));
    let asked = Arc::<Mutex<Vec<String>>>::default();
    let paths = asked.clone();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten().take(2) {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            paths.lock().unwrap().push(path.to_owned());
            let (name, suffix) = path.rsplit('/').next().unwrap().split_once(".tar.gz").unwrap();
            let mut body = archive(name);
            if suffix == ".sha256" {
                body = format!("{}  {name}.tar.gz\n", hex::encode(Digest::of(&body).as_bytes())).into_bytes();
            } else {
                tamper(&mut body);
            }
            write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len()).unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    (shell, asked)
}

#[test]
fn postgres_is_downloaded_once() {
    let cache = tempfile::tempdir().unwrap();
    let (shell, asked) = mirror(cache.path(), |_| {});
    let first = shell.run("demo --json").exits(0);
    assert!(first.stderr.contains("Downloading Postgres"), "{first:?}");
    assert_eq!(first.json()["decision"]["outcome"], "OUTCOME_DENY");
    assert_eq!(asked.lock().unwrap().len(), 2);
    // The mirror has closed by now.
    assert_eq!(shell.run("demo").exits(0).stderr, "");
}

#[test]
fn a_download_with_the_wrong_checksum_is_not_unpacked() {
    let cache = tempfile::tempdir().unwrap();
    mirror(cache.path(), |body| body.push(0)).0.run("demo").fails("doesn't have its published checksum");
    assert!(is_empty(cache.path()));
}

#[test]
fn a_wrong_choice_of_programs_is_named_and_not_replaced() {
    let empty = tempfile::tempdir().unwrap();
    let shell = Shell::new().with("FINALGATE_POSTGRES_BIN", empty.path()).with("TMPDIR", empty.path());
    shell.run("demo").fails("FINALGATE_POSTGRES_BIN is wrong").fails("it has no `postgres`");
    assert!(is_empty(empty.path()));
}
