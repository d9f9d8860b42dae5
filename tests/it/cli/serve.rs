//! `finalgate serve`, as an operator sets it up.

use std::{io::Read, net::TcpListener, time::Duration};

use nix::sys::signal::Signal;

use super::shell::{Server, Shell, eventually, text};
use crate::support::postgres;

/// A shell with a new key and an empty database.
fn deployment() -> Shell {
    let key = Shell::new().ok("keys generate");
    Shell::new().with("DATABASE_URL", postgres().create_database().unwrap()).with("FINALGATE_KEYS", key.trim())
}

#[test]
fn a_key_a_tenant_and_serve_make_a_gate_that_logs_no_secret() {
    let shell = deployment();
    let token = text(&shell.json("tenant create acme")["secret"]);
    shell.run("tenant create acme").fails("acme");

    let mut server = Server::spawn(shell.with("RUST_LOG", "finalgate=trace").command("serve --listen localhost:0"));
    let admin = Shell::new().with("FINALGATE_URL", server.url()).with("FINALGATE_TOKEN", &token);
    assert_eq!(admin.json("token list")["tokens"].as_array().unwrap().len(), 1);
    assert!(admin.ok("keys public").contains("\"keys\""));
    admin.run("run start").fails("GRANT_MISSING");
    let manifest = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&manifest, "name = 'first'\n[principals.ana]").unwrap();
    let applied = admin.json(&format!("apply {}", manifest.path().display()));
    assert_eq!(applied["changes"].as_array().unwrap().len(), 1, "{applied}");

    server.signal(Signal::SIGTERM);
    let log = server.log();
    assert!(server.0.wait().unwrap().success(), "{log}");
    assert!(!log.contains(&token) && !log.contains(&shell.0["FINALGATE_KEYS"]), "{log}");
    admin.run("status").fails("no answer from the gate");
}

#[test]
fn serve_refuses_to_start_without_what_keeps_it_safe() {
    Shell::new().run("serve").fails("FINALGATE_KEYS is not set");
    let weak = Shell::new().with("FINALGATE_KEYS", "hunter2").run("serve").fails("FINALGATE_KEYS is wrong");
    assert!(!weak.stderr.contains("hunter2"));
    let keyed = Shell::new().with("FINALGATE_KEYS", finalgate::service::generate_key());
    keyed.run("serve --listen 0.0.0.0:0").fails("--behind-tls-proxy");
    keyed.run("serve --listen 127.0.0.1:0").fails("DATABASE_URL is not set");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    keyed.run(&format!("serve --listen {}", taken.local_addr().unwrap())).fails("can't listen on");
    let url = deployment().0["DATABASE_URL"].replacen("finalgate:", "finalgate:hunter2", 1);
    let refused = keyed.with("DATABASE_URL", url).run("serve --listen 127.0.0.1:0").fails("password");
    assert!(!refused.stderr.contains("hunter2"));
}

#[test]
fn the_span_of_an_rpc_reaches_an_otlp_endpoint_before_the_gate_exits() {
    let collector = TcpListener::bind("127.0.0.1:0").unwrap();
    collector.set_nonblocking(true).unwrap();
    let shell = deployment().with("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", collector.local_addr().unwrap()));
    let token = text(&shell.json("tenant create acme")["secret"]);
    let mut server = Server::spawn(shell.command("serve --listen 127.0.0.1:0"));
    Shell::new().with("FINALGATE_URL", server.url()).with("FINALGATE_TOKEN", &token).ok("token list");
    server.signal(Signal::SIGTERM);

    let mut connection = None;
    eventually("the exporter connects", || {
        connection = collector.accept().ok();
        connection.is_some()
    });
    let (mut stream, _) = connection.unwrap();
    stream.set_nonblocking(false).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    // A protobuf message holds its strings as they are.
    let mut sent = String::new();
    while !(sent.contains("ListTokens") && sent.contains("acme")) {
        let mut bytes = [0; 1 << 16];
        let length = stream.read(&mut bytes).unwrap();
        assert_ne!(length, 0, "{sent:?}");
        sent += &String::from_utf8_lossy(&bytes[..length]);
    }
    assert!(!sent.contains(&token));
}
