//! A small process that stops the server when its owner goes, even by SIGKILL, which runs no destructor.

use std::{
    fs::{self, File},
    io::{self, PipeWriter},
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};

/// Standard input ends when the owner does. Standard output is the reading end of the pipe that the server logs to,
/// which ends with the server's last process, and is drained even if the disk is full.
/// TERM stops a program that has only just started, INT is a fast shutdown, and QUIT skips the checkpoint.
const SCRIPT: &str = r#"
trap '' HUP INT QUIT TERM
{ cat >>"$LOG" || cat >/dev/null; } <&1 &
read -r _
kill -s TERM 0
if [ -n "$REMOVE" ]; then kill -s QUIT 0; else kill -s INT 0; fi
kill -s CONT 0
wait
if [ -n "$REMOVE" ]; then rm -rf -- "$REMOVE"; fi
"#;

pub struct Watchdog {
    process: Child,
    output: Option<PipeWriter>,
    log: PathBuf,
}

impl Watchdog {
    /// With `remove`, the watchdog removes `dir` once the server has stopped.
    pub fn start(dir: &Path, remove: bool) -> Result<Self> {
        let log = dir.join("log");
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&log)?;
        let (reader, writer) = io::pipe()?;
        // In a group of its own, Ctrl-C doesn't take the database from under a gate that is still finishing.
        let process = (Command::new("/bin/sh").args(["-c", SCRIPT]).process_group(0).current_dir("/"))
            .env("LOG", &log)
            .env("REMOVE", if remove { dir } else { Path::new("") })
            .stdin(Stdio::piped())
            .stdout(reader)
            .stderr(Stdio::null())
            .spawn()
            .context("can't run /bin/sh")?;
        Ok(Self { process, output: Some(writer), log })
    }

    /// Puts a program in the watchdog's process group, and its output in the log.
    pub fn watch(&self, command: &mut Command) -> Result<()> {
        let output = self.output.as_ref().context("the server has been stopped")?;
        command.process_group(self.process.id().try_into()?).stdout(output.try_clone()?).stderr(output.try_clone()?);
        Ok(())
    }

    /// The end of the log, for an error message.
    pub fn last_lines(&self) -> String {
        // The log is written by another process, a moment after the program that failed has exited.
        thread::sleep(Duration::from_millis(100));
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        log.lines().skip(log.lines().count().saturating_sub(8)).collect::<Vec<_>>().join("\n")
    }

    /// Returns once every watched process has ended.
    pub fn stop(&mut self) {
        self.output = None;
        // Waiting closes the watchdog's standard input.
        let _ = self.process.wait();
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.stop();
    }
}
