//! Runs the real binary, in an environment that holds only what a test puts there.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsStr,
    fs,
    io::{self, BufRead, BufReader, Read, Seek, Write},
    path::Path,
    process::{Child, Command, Output, Stdio},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};

use crate::support::{Process, World};

pub const BINARY: &str = env!("CARGO_BIN_EXE_finalgate");

#[derive(Clone)]
pub struct Shell(pub BTreeMap<String, String>);

impl Shell {
    pub fn new() -> Self {
        let needed = ["PATH", "HOME", "FINALGATE_POSTGRES_BIN", "FINALGATE_CACHE_DIR"];
        Self(needed.into_iter().filter_map(|name| Some((name.to_owned(), env::var(name).ok()?))).collect())
    }

    pub fn with(&self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let mut shell = self.clone();
        shell.0.insert(name.to_owned(), value.as_ref().to_str().unwrap().to_owned());
        shell
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.0).current_dir("/").stdin(Stdio::null());
        command
    }

    /// The words of `line` are the arguments.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(line.split_whitespace());
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }

    pub fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Ran {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_ref()).unwrap();
        file.rewind().unwrap();
        self.command(line).stdin(file).output().unwrap().into()
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line).exits(0).stdout
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --json")).exits(0).json()
    }

    pub fn call(&self, method: &str, request: Value) -> Ran {
        self.feed(&format!("call {method} -"), request.to_string())
    }

    /// A write that asks, `send`, and one that doesn't, `note`.
    pub fn apply_tools(&self) {
        let tool = |name| json!({ "name": name, "inputSchema": r#"{"type":"object"}"# });
        let manifest = json!({
            "tools": [tool("send"), tool("note")],
            "contracts": { "note": { "consent": "CONSENT_MODE_WAIVED" } },
            "policy": "permit (principal, action, resource);",
        });
        self.call("Apply", json!({ "manifest": manifest })).exits(0);
    }

    pub fn start_run(&self) -> String {
        text(&self.json("run start")["runId"])
    }

    /// Prepares a call in a new run.
    #[track_caller]
    pub fn prepare(&self, tool_and_options: &str, arguments: &str, exit: i32) -> Intent {
        let line = format!("prepare --json --run {} {tool_and_options} -", self.start_run());
        Intent::of(&self.feed(&line, arguments).exits(exit).json())
    }

    pub fn state(&self, intent: &Intent) -> String {
        text(&self.json(&format!("show {}", intent.id))["intent"]["state"])
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).to_owned()
}

pub struct Intent {
    pub id: String,
    pub digest: String,
}

impl Intent {
    pub fn of(response: &Value) -> Self {
        Self { id: text(&response["intentId"]), digest: text(&response["digest"]) }
    }
}

/// As the commands take it.
impl std::fmt::Display for Intent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} --digest {}", self.id, self.digest)
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        Self {
            code: status.code(),
            stdout: String::from_utf8(stdout).unwrap(),
            stderr: String::from_utf8(stderr).unwrap(),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stdout.contains(words), "no {words:?} in:\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn fails(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no {words:?} in:\n{}{}", self.stdout, self.stderr);
        self.exits(1)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// A process that is killed when the test ends.
pub struct Server(pub Child);

impl Server {
    pub fn spawn(mut command: Command) -> Self {
        Self(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    /// Waits until it listens, and gives its URL.
    pub fn url(&mut self) -> String {
        let mut line = String::new();
        BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        line.trim().strip_prefix("listening on ").unwrap_or_else(|| panic!("{line}{}", self.log())).to_owned()
    }

    /// Waits for it to end, and gives its standard error.
    pub fn log(&mut self) -> String {
        io::read_to_string(self.0.stderr.take().unwrap()).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id().try_into().unwrap()), signal).unwrap();
    }

    /// Gives its exit code, and what else it printed.
    pub fn stop(mut self, signal: Signal) -> (Option<i32>, String) {
        self.signal(signal);
        let mut rest = String::new();
        self.0.stdout.take().unwrap().read_to_string(&mut rest).unwrap();
        (self.0.wait().unwrap().code(), rest)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A `serve` process with the tools of [`Shell::apply_tools`], and a shell with the tokens that `dev` would give.
pub fn gate() -> (impl Sized, Shell) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let world = runtime.block_on(World::new());
    let process = runtime.block_on(Process::start(&world));
    let mut shell = Shell::new().with("FINALGATE_URL", &process.url);
    for (role, token) in ["ADMIN", "WORKER", "REVIEWER", "AUDITOR"].into_iter().zip(&world.tokens) {
        shell = shell.with(&format!("FINALGATE_{role}_TOKEN"), token);
    }
    shell.apply_tools();
    ((process, runtime), shell)
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// How many processes work under `dir`: Postgres's by their directory, and the watchdog's by their environment.
pub fn processes_under(dir: &Path) -> usize {
    let works_there = |process: &Path| {
        let environment = fs::read(process.join("environ")).unwrap_or_default();
        String::from_utf8_lossy(&environment).contains(&format!("LOG={}", dir.display()))
            || fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd.starts_with(dir))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter(|entry| works_there(&entry.path())).count()
}
