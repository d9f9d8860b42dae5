//! Running scenario files.

use std::{fs, path::Path, time::Instant};

use anyhow::Context as _;

use crate::{
    cli::{Context, Exit, printable},
    scenario::{self, Played, Scenario, Simulator},
};

pub async fn test(context: &Context, path: &Path, junit: Option<&Path>) -> anyhow::Result<Exit> {
    let found = scenario::find(path);
    let played = match &found {
        Ok(scenarios) => play(scenarios).await,
        // CI must not go on showing the report of an earlier run.
        Err(mistake) => {
            let (file, name) = (path.display().to_string(), "the files can be read".to_owned());
            vec![Played { file, name, took: <_>::default(), failure: Some(mistake.to_string()) }]
        }
    };
    if let Some(file) = junit {
        fs::write(file, scenario::junit(&played)).with_context(|| format!("can't write {}", file.display()))?;
    }
    found?;
    context.print(&serde_json::json!({ "scenarios": played }), |_| summary(&played))?;
    Ok(if played.iter().all(|it| it.failure.is_none()) { Exit::Done } else { Exit::Failed })
}

pub async fn pass_first(manifest: &Path, path: &Path) -> anyhow::Result<()> {
    let scenarios = scenario::find(path)?;
    let applied = manifest.canonicalize().ok();
    anyhow::ensure!(
        applied.is_some() && scenarios.iter().any(|it| it.manifest_path().canonicalize().ok() == applied),
        "no scenario under {} tests {}; nothing was applied",
        path.display(),
        manifest.display()
    );
    let played = play(&scenarios).await;
    eprintln!("{}", summary(&played));
    anyhow::ensure!(played.iter().all(|it| it.failure.is_none()), "a scenario failed; nothing was applied");
    Ok(())
}

async fn play(scenarios: &[Scenario]) -> Vec<Played> {
    let (mut simulator, mut played) = (Simulator::default(), Vec::new());
    for it in scenarios {
        let start = Instant::now();
        let failure = simulator.play(it).await.err().map(|failure| failure.to_string());
        played.push(Played {
            file: it.file.display().to_string(),
            name: it.name.clone(),
            took: start.elapsed(),
            failure,
        });
    }
    played
}

fn summary(played: &[Played]) -> String {
    let mut lines = Vec::new();
    for file in played.chunk_by(|a, b| a.file == b.file) {
        lines.extend(file.first().map(|it| printable(&it.file)));
        let mut last = None;
        for Played { name, failure, .. } in file {
            lines.push(format!("  {} {}", if failure.is_some() { "FAIL" } else { "ok  " }, printable(name)));
            // A mistake in the manifest fails every scenario in the same words.
            if let Some(failure) = failure.as_ref().filter(|failure| last.replace(*failure) != Some(*failure)) {
                lines.extend(failure.lines().map(|line| format!("       {line}")));
            }
        }
    }
    let failed = played.iter().filter(|it| it.failure.is_some()).count();
    lines.push(format!("{} passed, {failed} failed", played.len() - failed));
    lines.join("\n")
}
