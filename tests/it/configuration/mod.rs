//! Manifests, imports and scenarios, through the command line and against a real gate.

mod apply;
mod runner;
mod scenarios;
pub mod shared_data;

use std::{
    fs,
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use tokio::process::Command;

use crate::support::World;

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn fixture(name: &str) -> PathBuf {
    project("tests/it/configuration/files").join(name)
}

/// A folder in which the binary is run, as the admin of a world if it has one.
struct Desk {
    folder: TempDir,
    environment: Vec<(&'static str, String)>,
}

impl Desk {
    fn offline() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), environment: Vec::new() }
    }

    fn of(world: &World) -> Self {
        let environment = vec![("FINALGATE_URL", world.url.clone()), ("FINALGATE_TOKEN", world.tokens[0].clone())];
        Self { environment, ..Self::offline() }
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }

    fn copy(&self, file: &Path) {
        fs::copy(file, self.folder.path().join(file.file_name().unwrap())).unwrap();
    }

    /// Runs the words of `line`, and gives all that it printed.
    async fn run(&self, line: &str, exit: i32) -> String {
        let mut command = Command::new(env!("CARGO_BIN_EXE_finalgate"));
        command.args(line.split(' ')).env_clear().envs(self.environment.clone()).current_dir(&self.folder);
        let output = command.output().await.unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(exit), "{line}:\n{printed}");
        printed
    }

    async fn says(&self, line: &str, exit: i32, words: &[&str]) {
        let printed = self.run(line, exit).await;
        words.iter().for_each(|words| assert!(printed.contains(words), "{line}: no {words:?} in:\n{printed}"));
    }
}
