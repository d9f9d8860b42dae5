//! Runs docs/getting-started.md.

use std::path::Path;

use super::shell::{BINARY, Ran, Shell, eventually, processes_under};

const PAGE: &str = include_str!("../../../docs/getting-started.md");

fn blocks(language: &str) -> impl Iterator<Item = &str> {
    PAGE.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// The `sh` blocks are the script. Its output must hold the `text` blocks in order, where … stands for anything.
#[test]
fn the_commands_print_what_the_page_says() {
    let scratch = tempfile::tempdir().unwrap();
    let shell = Shell::new();
    let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), shell.0["PATH"]);
    let shell = shell.with("PATH", path).with("FINALGATE_LISTEN", "127.0.0.1:0");
    // If the gate never comes up, the page's wait for it must not hang the suite.
    let patience = r#"sleep() { kill -0 $! || exit; command sleep "$@"; }; trap 'kill $! 2>/dev/null; wait' EXIT"#;
    let script = format!("{patience}\n{}", blocks("sh").collect::<String>());
    let ran = Ran::from(shell.program("sh").args(["-c", &script]).current_dir(&scratch).output().unwrap());
    assert_eq!(ran.stderr, "");

    let expected: Vec<_> = blocks("text").flat_map(str::lines).flat_map(|line| line.split('…')).collect();
    assert!(expected.len() > 10);
    let mut rest = ran.stdout.as_str();
    for words in expected {
        rest = rest.split_once(words).unwrap_or_else(|| panic!("no {words:?} in:\n{rest}")).1;
    }
    eventually("nothing is left running", || processes_under(scratch.path()) == 0);
}
