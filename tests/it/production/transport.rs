//! TLS, Unix sockets and shutting down.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    time::{Duration, Instant},
};

use finalgate::client::Security;
use nix::sys::signal::Signal;

use super::{
    pki::{Authority, showing},
    *,
};

async fn reaches(url: &str, world: &World, security: &Security) -> bool {
    whoami(&Client::secured(url, &world.tokens[1], security).unwrap()).await.is_ok()
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_is_spoken_only_to_those_who_trust_it_and_a_renewed_certificate_needs_no_restart() {
    let (world, old, new) = (World::new().await, Authority::new(), Authority::new());
    let [cert, key] = old.issue("127.0.0.1");
    let gate =
        Served::start(&deployment(&world), &format!("--tls-cert {} --tls-key {}", cert.display(), key.display()));
    // A peer that never shakes hands holds up nobody.
    let _silent = std::net::TcpStream::connect(gate.url.trim_start_matches("https://")).unwrap();
    assert!(reaches(&gate.url, &world, &old.trusted()).await);
    assert!(!reaches(&gate.url, &world, &new.trusted()).await);
    assert!(!reaches(&gate.url.replace("https", "http"), &world, &Security::default()).await);
    let shell = Shell::new().with("FINALGATE_URL", &gate.url).with("FINALGATE_TOKEN", &world.tokens[0]);
    shell.with("FINALGATE_CA_FILE", old.file()).ok("token list");
    shell.with("FINALGATE_CA_FILE", new.file()).run("token list").fails("certificate");

    let [new_cert, new_key] = new.issue("127.0.0.1");
    let saved_on_windows = format!("\u{feff}{}", fs::read_to_string(new_cert).unwrap().replace('\n', "\r\n"));
    fs::write(&cert, saved_on_windows).unwrap();
    until("the half-renewed files are noticed", async || {
        assert!(reaches(&gate.url, &world, &old.trusted()).await);
        gate.log().contains("is not the key of")
    })
    .await;
    fs::copy(new_key, &key).unwrap();
    until("the new certificate is served", async || reaches(&gate.url, &world, &new.trusted()).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mutual_tls_lets_in_only_certificates_of_its_authority_unless_they_are_optional() {
    let (world, ours, other) = (World::new().await, Authority::new(), Authority::new());
    let flags = format!("{} --tls-client-ca {}", ours.server_flags(), ours.file().display());
    for (more, without_one) in [("", false), ("--tls-client-optional", true)] {
        let gate = Served::start(&deployment(&world), &format!("{flags} {more}"));
        assert!(reaches(&gate.url, &world, &showing(ours.issue("worker.test"), ours.trusted())).await);
        assert!(!reaches(&gate.url, &world, &showing(other.issue("worker.test"), ours.trusted())).await);
        assert_eq!(reaches(&gate.url, &world, &ours.trusted()).await, without_one);
    }
}

#[test]
fn a_mistake_in_the_tls_files_stops_the_start_and_is_named() {
    let (authority, shell) =
        (Authority::new(), Shell::new().with("FINALGATE_KEYS", finalgate::service::generate_key()));
    let [[cert, key], [_, other_key]] =
        ["a.test", "b.test"].map(|name| authority.issue(name).map(|it| it.display().to_string()));
    let serve =
        |cert: &str, key: &str| shell.run(&format!("serve --listen 127.0.0.1:0 --tls-cert {cert} --tls-key {key}"));
    serve(&cert, &other_key).fails("is not the key of");
    serve(&cert, &cert).fails("has no private key");
    serve(&key, &key).fails("has no certificate");
    serve(&cert, "/nowhere").fails("can't read /nowhere");
    shell.run(&format!("serve --tls-cert {cert}")).exits(2);
    let plain = Client::secured("http://127.0.0.1:1", "token", &authority.trusted());
    assert!(plain.unwrap_err().message.contains("must start with https://"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_unix_socket_is_private_and_replaces_only_a_dead_one() {
    let (world, dir) = (World::new().await, tempfile::tempdir().unwrap());
    let (path, shell) = (dir.path().join("gate.sock"), deployment(&world));
    let listen = format!("--listen unix:{}", path.display());
    fs::write(&path, "someone's file").unwrap();
    shell.run(&format!("serve {listen}")).fails("can't listen on");
    fs::remove_file(&path).unwrap();
    for _killed_and_started_again in 0..2 {
        let gate = Served::start(&shell, &listen);
        assert_eq!(whoami(&gate.client(&world.tokens[1])).await.unwrap(), "worker");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o660);
        shell.run(&format!("serve {listen}")).fails("can't listen on");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_finishes_the_calls_under_way_and_waits_for_no_silent_peer_or_open_stream() {
    let shop = open_shop().await;
    let mut gate = Served::start(&deployment(&shop), "");
    let _idle = std::net::TcpStream::connect(gate.url.trim_start_matches("http://")).unwrap();
    let _watching = gate.client(&shop.tokens[3]).audit().watch(pb::WatchRequest::default()).await.unwrap();
    let (mut lock, mut worker, request) = (Lock::take(&shop).await, gate.client(&shop.tokens[1]).gate(), pay(&shop, 1));
    let call = tokio::spawn(async move { ok(worker.final_gate(request).await) });
    lock.until_waiting(1).await;

    gate.server.signal(Signal::SIGTERM);
    let signalled = Instant::now();
    until("it says that it is draining", async || gate.probe("/readyz").await == 503).await;
    lock.release().await;
    assert_eq!(call.await.unwrap().outcome(), Outcome::Allow);
    assert!(gate.server.0.wait().unwrap().success());
    // The deadline is 5 s. The idle socket would never end.
    assert!(signalled.elapsed() < Duration::from_secs(60));
}
