//! `finalgate dev`, across stops and crashes.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::shell::{Ran, Server, Shell, eventually, processes_under};

fn spawn(dir: &Path) -> Server {
    let mut command = Shell::new().command("dev --listen 127.0.0.1:0 --dir");
    command.arg(dir);
    Server::spawn(command)
}

/// Starts `dev`, and gives a shell that has read its `env` file with `sh`.
fn start(dir: &Path) -> (Server, Shell) {
    let mut server = spawn(dir);
    let url = server.url();
    let sourced = Shell::new().program("sh").args(["-c", r#"set -a; . "$0"; env"#]).arg(dir.join("env")).output();
    let sourced = Ran::from(sourced.unwrap()).exits(0).stdout;
    let shell =
        Shell(sourced.lines().filter_map(|line| line.split_once('=')).map(|(a, b)| (a.into(), b.into())).collect());
    assert_eq!(shell.0["FINALGATE_URL"], url);
    (server, shell)
}

#[test]
fn dev_keeps_its_tokens_approvals_and_spent_consent_across_a_stop_and_crashes() {
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path().join("my gate");
    let (server, first) = start(&dir);
    assert_eq!(fs::metadata(dir.join("env")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_to_string(dir.join(".gitignore")).unwrap(), "*\n");
    assert!(first.0["DATABASE_URL"].starts_with("postgres://"));
    assert!(first.ok("status").contains("permit (principal, action, resource);"));
    first.apply_tools();
    let intent = first.prepare("send", "{}", 4);
    Ran::from(first.command("dev --listen 127.0.0.1:0 --dir").arg(&dir).output().unwrap()).fails("is in use");
    assert!(dir.join("env").exists());
    let (code, greeting) = server.stop(Signal::SIGINT);
    assert!(code == Some(0) && greeting.contains("starter policy"), "{code:?} {greeting}");
    assert_eq!(processes_under(&dir), 0);

    let (server, second) = start(&dir);
    assert_eq!(second.0["FINALGATE_WORKER_TOKEN"], first.0["FINALGATE_WORKER_TOKEN"]);
    second.ok(&format!("approve {intent}"));
    assert!(!server.stop(Signal::SIGKILL).1.contains("starter policy"));

    // The next start doesn't wait for the old Postgres to have gone.
    let (mut server, third) = start(&dir);
    third.ok(&format!("gate {intent}"));
    let pid_file = fs::read_to_string(dir.join("postgres/cluster/data/postmaster.pid")).unwrap();
    kill(Pid::from_raw(pid_file.lines().next().unwrap().parse().unwrap()), Signal::SIGKILL).unwrap();
    assert!(server.log().contains("Postgres stopped"));
    assert_eq!(server.0.wait().unwrap().code(), Some(1));

    let (server, fourth) = start(&dir);
    fourth.run(&format!("gate {intent}")).exits(3).says("EFFECT_IN_PROGRESS");
    assert!(cfg!(not(target_os = "linux")) || processes_under(&dir) > 0);
    server.stop(Signal::SIGKILL);
    eventually("nothing is left running", || processes_under(&dir) == 0);
}

#[test]
fn dev_recovers_from_a_crash_at_each_step_of_its_first_start() {
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path();
    for sign in ["postgres/password", "postgres/cluster/new/base/1", "postgres/cluster/data", "keys"] {
        let server = spawn(dir);
        eventually(sign, || dir.join(sign).exists());
        server.stop(Signal::SIGKILL);
    }
    start(dir).0.stop(Signal::SIGKILL);
    // What a crash leaves when the tenant has been committed and its tokens have not been written.
    for file in ["env", "tenant.json"] {
        fs::remove_file(dir.join(file)).unwrap();
    }

    let (server, shell) = start(dir);
    shell.start_run();
    assert_eq!(server.stop(Signal::SIGTERM).0, Some(0));
    assert_eq!(processes_under(dir), 0);
}

#[test]
fn dev_does_not_overwrite_someone_elses_env_file() {
    let scratch = tempfile::tempdir().unwrap();
    fs::write(scratch.path().join("env"), "MINE=1").unwrap();
    Ran::from(Shell::new().command("dev --dir").arg(scratch.path()).output().unwrap()).fails("not written by `dev`");
    assert_eq!(fs::read_to_string(scratch.path().join("env")).unwrap(), "MINE=1");
}
