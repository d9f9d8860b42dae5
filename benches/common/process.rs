//! Child processes, and what Linux says that they use.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tokio::time::sleep;

pub const FINALGATE: &str = env!("CARGO_BIN_EXE_finalgate");
/// The unit of the times in `/proc`, which is the same on every Linux.
const TICK: Duration = Duration::from_millis(10);

/// A child that is killed when this is dropped.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::null()).spawn();
        child.map(Self).with_context(|| format!("can't run {}", command.get_program().display()))
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Asks it to end, and waits until it has.
    pub fn stop(&mut self, signal: Signal) -> Result<()> {
        kill(Pid::from_raw(self.pid().cast_signed()), signal)?;
        Ok(self.0.wait().map(drop)?)
    }

    pub async fn wait_for(&mut self, address: SocketAddr) -> Result<()> {
        let start = Instant::now();
        while tokio::net::TcpStream::connect(address).await.is_err() {
            ensure!(self.0.try_wait()?.is_none(), "the server ended before it listened on {address}");
            ensure!(start.elapsed() < Duration::from_secs(60), "nothing listens on {address}");
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    /// A size in MiB from the process's status: `VmRSS` now, or `VmHWM` at its peak.
    pub fn memory(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let line = status.lines().find(|line| line.starts_with(field)).context("the process has ended")?;
        Ok(line.split_whitespace().nth(1).unwrap_or_default().parse::<f64>()? / 1024.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs a command to its end, and gives what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("can't run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// A string in what the gate answered.
pub fn text<'a>(json: &'a Value, field: &str) -> Result<&'a str> {
    json.get(field).and_then(Value::as_str).with_context(|| format!("no {field} in the answer"))
}

/// Runs a command of `finalgate`, and gives one field of what it printed.
pub fn printed(command: &mut Command, field: &str) -> Result<String> {
    text(&serde_json::from_str(&output(command.arg("--json"))?)?, field).map(str::to_owned)
}

pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

/// The CPU time of a process, and of the children that it has waited for.
pub fn cpu(pid: u32) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    TICK * fields.skip(11).take(4).filter_map(|ticks| ticks.parse::<u32>().ok()).sum::<u32>()
}

/// As [`cpu`], with its running children: Postgres is a process for each connection.
pub fn family_cpu(pid: u32) -> Duration {
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    cpu(pid) + children.split_whitespace().filter_map(|child| child.parse().ok()).map(family_cpu).sum::<Duration>()
}

/// Waits, for up to 10 s, until these servers are idle, so that what one has put off doesn't slow the next.
pub async fn settle(pids: &[u32]) {
    let used = || pids.iter().copied().map(family_cpu).sum::<Duration>();
    for _ in 0..40 {
        let before = used();
        sleep(25 * TICK).await;
        if used().saturating_sub(before) <= TICK {
            return;
        }
    }
}
