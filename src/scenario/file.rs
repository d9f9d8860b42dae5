//! Finding and reading scenario files. Every mistake in a file is found before any of it is played.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{action::Action, expect::Expected};
use crate::{
    manifest::{Mistake, Node, Reader, Spot},
    model::Time,
};

const SUFFIX: &str = ".test.toml";
/// Monday 6 January 2025, at noon UTC: the same on every run, and far from the end of a day or a month.
const START: Time = Time::seconds(1_736_164_800);

pub struct Scenario {
    pub name: String,
    pub file: PathBuf,
    pub(super) manifest: Arc<Node>,
    pub(super) start: Time,
    /// The file's `setup`, which its scenarios share.
    pub(super) setup: Arc<[Node]>,
    pub(super) steps: Vec<Node>,
}

impl Scenario {
    pub fn manifest_path(&self) -> &Path {
        self.manifest.spot.path()
    }
}

/// The scenarios of one file, or of every `*.test.toml` under a directory. Finding none is a mistake.
pub fn find(path: &Path) -> Result<Vec<Scenario>, Mistake> {
    if !path.is_dir() {
        return read(path);
    }
    let mut files = Vec::new();
    walk(path, &mut files).map_err(|error| Mistake::new(format!("can't read under {}: {error}", path.display())))?;
    if files.is_empty() {
        return Err(Mistake::new(format!("no file under {} is named *{SUFFIX}", path.display())));
    }
    files.sort();
    Ok(files.iter().map(|file| read(file)).collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
}

/// Links to directories are not followed, since they can form a loop.
fn walk(directory: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        match entry.file_name().to_string_lossy() {
            name if name.starts_with('.') => {}
            _ if entry.file_type()?.is_dir() => walk(&entry.path(), files)?,
            name if name.ends_with(SUFFIX) => files.push(entry.path()),
            _ => {}
        }
    }
    Ok(())
}

fn read(path: &Path) -> Result<Vec<Scenario>, Mistake> {
    let root = Node::parse(&Spot::read(path)?)?;
    if root.get("manifest").is_none() {
        return Err(root.spot.mistake("a scenario file starts by naming its `manifest`"));
    }
    root.only(&["manifest", "start", "setup", "scenario"])?;
    let manifest = Arc::new(Node::parse(&root.require("manifest")?.file()?)?);
    let start = root.get("start").map_or(Ok(START), |node| Reader::default().time(node))?;
    let check = |steps: &[Node]| {
        steps.iter().try_for_each(|step| Action::read(step, start).and_then(|_| Expected::read(step)).map(drop))
    };
    let setup: Arc<[Node]> = root.list("setup")?.into();
    check(&setup)?;

    let (mut scenarios, mut names) = (Vec::new(), BTreeSet::new());
    for node in root.list("scenario")? {
        node.only(&["name", "steps"])?;
        let (name, steps) = (node.require("name")?, node.require("steps")?.items()?);
        check(steps)?;
        if !names.insert(name.text()?) {
            return Err(name.spot.mistake("another scenario in this file has the same name"));
        }
        if steps.iter().all(|step| step.get("expect").is_none()) {
            return Err(name.spot.mistake("this scenario tests nothing; give one of its steps an `expect`"));
        }
        let (name, file, steps) = (name.text()?.to_owned(), path.to_owned(), steps.to_vec());
        scenarios.push(Scenario { name, file, manifest: manifest.clone(), start, setup: setup.clone(), steps });
    }
    if scenarios.is_empty() {
        return Err(root.spot.mistake("this file has no [[scenario]]"));
    }
    Ok(scenarios)
}
