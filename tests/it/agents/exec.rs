//! `finalgate exec`. What starts a sandbox needs bubblewrap, and is among the tests of external tools.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Stdio};

use tokio::process::{Child, Command};

use super::{endings, finalgate, question, review, rig::closed_port, soon, write_env};
use crate::gate::prelude::*;

/// A workspace with the gate's directory inside it, and a profile beside it.
struct Site {
    shop: Shop,
    root: tempfile::TempDir,
}

impl Site {
    async fn new() -> Self {
        let site = Self {
            shop: Shop::open(World::new().await, json!({}), json!({})).await,
            root: tempfile::tempdir().unwrap(),
        };
        write_env(&site.shop, &site.path("work/.gate"));
        site.write("profile.toml", "");
        site.write("work/test.sh", "#!/bin/sh\necho passed >result\n");
        site
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    fn write(&self, path: &str, text: &str) {
        fs::write(self.path(path), text).unwrap();
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn command(&self) -> Command {
        let mut command = finalgate();
        command.current_dir(self.path("work")).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.env("SECRET", "s3").env("WANTED", "w4");
        command
    }

    fn start(&self, options: &str, command: &[&str]) -> Child {
        let mut exec = self.command();
        exec.args(["exec", "--env", ".gate/env", "--profile", "../profile.toml"]).args(options.split_whitespace());
        exec.arg("--").args(command).spawn().unwrap()
    }

    /// Makes `change` while the question is open, and then confirms.
    async fn approved(&self, options: &str, command: &[&str], change: impl FnOnce()) -> (i32, String) {
        let child = self.start(options, command);
        let asked = question(&self.shop).await;
        change();
        review(&self.shop, &asked, Choice::Confirm).await;
        ended(child).await
    }

    #[track_caller]
    fn did_not_run(&self, (code, output): (i32, String), expected: i32, cause: &str) {
        assert!(code == expected && output.contains(cause), "{code}: no {cause:?} in {output}");
        assert!(!self.path("work/result").exists());
    }
}

async fn ended(child: Child) -> (i32, String) {
    let output = soon(child.wait_with_output()).await.unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
async fn the_gate_judges_the_executable_and_its_need_for_the_network() {
    let site = Site::new().await;
    site.did_not_run(ended(site.start("--wait 0s", &["./test.sh", "a b"])).await, 4, "--key");
    let asked = question(&site.shop).await;
    let shown = super::rig::parsed(asked.arguments());
    let script = site.path("work/test.sh").canonicalize().unwrap();
    assert_eq!((&shown["executable"], &shown["arguments"]), (&json!(script), &json!(["a b"])));

    site.shop.publish(&format!("{PERMIT_ALL} {}", super::snippets("exec.md", "cedar")[0])).await;
    site.did_not_run(ended(site.start("--network", &["./test.sh"])).await, 3, "FORBIDDEN");
}

#[tokio::test]
async fn a_profile_that_changes_after_approval_stops_the_command() {
    let site = Site::new().await;
    let widen = || site.write("profile.toml", "read_only = ['/etc']");
    site.did_not_run(site.approved("", &["./test.sh"], widen).await, 3, "profile changed after approval");
    assert_eq!(endings(&site.shop).await[0].0, AttemptState::Conflict);
}

#[tokio::test]
async fn what_could_never_run_safely_is_refused_before_anyone_is_asked() {
    let site = Site::new().await;
    site.write("outside.sh", "#!/bin/sh\n");
    let cases = [
        ("secnds = 1", "", "./test.sh", "unknown field `secnds`"),
        ("hide = ['../x']", "", "./test.sh", "inside the workspace"),
        ("pass_env = ['FINALGATE_TOKEN']", "", "./test.sh", "never passed on"),
        ("\u{feff}deny_network = true\r\n", "--network", "./test.sh", "which the profile denies"),
        ("", "--workspace /usr/bin", "sh", "outside the workspace"),
        ("", "", "../outside.sh", "read_only"),
        ("", "", "no-such-program", "there is no program"),
    ];
    for (profile, options, program, cause) in cases {
        site.write("profile.toml", profile);
        site.did_not_run(ended(site.start(options, &[program])).await, 1, cause);
    }
    let beside =
        site.command().args(["exec", "--env", &write_env(&site.shop, &site.path("work")), "--", "true"]).spawn();
    site.did_not_run(ended(beside.unwrap()).await, 1, "could read the gate's tokens");
    fs::create_dir(site.path("work/dev")).unwrap();
    ["env", "keys", "tenant.json"].iter().for_each(|name| site.write(&format!("work/dev/{name}"), ""));
    site.did_not_run(ended(site.start("", &["./test.sh"])).await, 1, "holds the tokens");
    fs::remove_dir_all(site.path("work/dev")).unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(site.path("work/socket")).unwrap();
    site.did_not_run(ended(site.start("", &["./test.sh"])).await, 1, "is a socket");
    assert_eq!(site.shop.decisions().await, []);
}

#[tokio::test]
async fn with_no_gate_the_command_is_not_run() {
    let (mut site, closed) = (Site::new().await, closed_port());
    site.shop.world.url = format!("http://{}", closed.local_addr().unwrap());
    write_env(&site.shop, &site.path("work/.gate"));
    site.did_not_run(ended(site.start("", &["./test.sh"])).await, 1, "not run: the gate can't be reached");
}

mod external_tools {
    use std::net::TcpListener;

    use super::{super::snippets, *};

    #[tokio::test]
    #[ignore = "needs bubblewrap"]
    async fn the_command_of_the_docs_runs_once_approved_and_both_decisions_are_in_the_log() {
        let site = Site::new().await;
        site.write("work/sandbox.toml", &snippets("exec.md", "toml")[0]);
        let line = &snippets("exec.md", "sh")[0];
        let child = site.command().args(line.split_whitespace().skip(1)).spawn().unwrap();
        review(&site.shop, &question(&site.shop).await, Choice::Confirm).await;
        assert_eq!(ended(child).await.0, 0);
        assert_eq!(fs::read_to_string(site.path("work/result")).unwrap(), "passed\n");
        assert_eq!(site.shop.decisions().await.last().unwrap().outcome(), Outcome::Allow);
        let [(AttemptState::Succeeded, note)] = &endings(&site.shop).await[..] else { panic!() };
        assert!(note.starts_with("the runner allowed it"), "{note}");
    }

    #[tokio::test]
    #[ignore = "needs bubblewrap"]
    async fn a_script_changed_after_approval_to_download_something_does_not_run() {
        let (site, listener) = (Site::new().await, TcpListener::bind("127.0.0.1:0").unwrap());
        let download = format!(
            "#!/bin/bash\necho >result; echo GET >/dev/tcp/127.0.0.1/{}\n",
            listener.local_addr().unwrap().port()
        );
        let refused = site.approved("--network", &["bash", "test.sh"], || site.write("work/test.sh", &download)).await;
        site.did_not_run(refused, 3, r#"the workspace changed after approval, at "test.sh""#);
        let [(AttemptState::Conflict, note)] = &endings(&site.shop).await[..] else { panic!() };
        assert!(note.starts_with("the runner refused"), "{note}");

        listener.set_nonblocking(true).unwrap();
        assert_eq!(site.approved("", &["bash", "test.sh"], || ()).await.0, 1);
        assert!(listener.accept().is_err(), "a command with no need for the network reached it");
        assert_eq!(site.approved("--network", &["bash", "test.sh"], || ()).await.0, 0);
        assert!(listener.accept().is_ok());
    }

    #[tokio::test]
    #[ignore = "needs bubblewrap"]
    async fn a_command_sees_only_what_the_profile_shows_and_has_its_limits() {
        let site = Site::new().await;
        site.write("profile.toml", "pass_env = ['WANTED']\nmemory_mib = 100\nfile_mib = 1");
        let script = "echo $SECRET-$WANTED-$(ls -A .gate)-$(ls ..)-$(ulimit -d)-$(ulimit -f); test -w /usr || exit 42";
        let (code, output) = site.approved("", &["bash", "-c", script], || ()).await;
        assert_eq!((code, output.lines().next()), (42, Some("-w4--work-102400-1024")), "{output}");
    }

    #[tokio::test]
    #[ignore = "needs bubblewrap"]
    async fn too_little_disk_stops_a_command_and_too_much_time_kills_it() {
        let site = Site::new().await;
        site.write("profile.toml", "free_disk_mib = 4000000000");
        site.did_not_run(site.approved("", &["./test.sh"], || ()).await, 3, "MiB of disk is left");
        site.write("profile.toml", "seconds = 1");
        site.did_not_run(
            site.approved("", &["sh", "-c", "sleep 50; ./test.sh"], || ()).await,
            1,
            "killed part of the way",
        );
        let states: Vec<_> = endings(&site.shop).await.into_iter().map(|(state, _)| state).collect();
        assert_eq!(states, [AttemptState::Failed, AttemptState::Unknown]);
    }

    #[tokio::test]
    #[ignore = "needs bubblewrap"]
    async fn a_command_that_gave_up_waiting_comes_back_to_its_question() {
        let site = Site::new().await;
        let (_, output) = ended(site.start("--wait 0s", &["./test.sh"])).await;
        review(&site.shop, &question(&site.shop).await, Choice::Confirm).await;
        assert_eq!(ended(site.start(output.split_once("add:").unwrap().1, &["./test.sh"])).await, (0, String::new()));
    }
}
