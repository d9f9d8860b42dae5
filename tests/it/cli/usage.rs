//! What needs no server.

use std::io;

use super::shell::{Ran, Shell};

#[test]
fn canonical_prints_exact_bytes_however_the_file_was_saved() {
    for file in ["{\"b\":1.0,\"a\":\"\u{202e}\"}", "\u{feff}{\r\n \"b\": 1,\r\n \"a\": \"\\u202e\"\r\n}\r\n"] {
        assert_eq!(Shell::new().feed("canonical -", file).exits(0).stdout, "{\"a\":\"\u{202e}\",\"b\":1}");
    }
    Shell::new().feed("canonical -", r#"{"qty":1,"qty":-1}"#).fails("qty");
    Shell::new().feed("canonical -", b"\xff\xfe{\0}\0").fails("not UTF-8");
    Shell::new().run("canonical missing.json").fails("can't read missing.json");
}

#[test]
fn wrong_usage_exits_with_2() {
    for line in ["", "gate I", "call Nonesuch", "report I done --attempt 1 --fence 1", "disable tool", "token create p"]
    {
        Shell::new().run(line).exits(2);
    }
}

#[test]
fn a_missing_setting_is_named() {
    Shell::new().run("questions").fails("FINALGATE_URL is not set");
    Shell::new().with("FINALGATE_URL", "http://127.0.0.1:1").run("questions").fails("FINALGATE_TOKEN is not set");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly_and_not_as_a_success() {
    let (_, writer) = io::pipe().unwrap();
    let ran = Ran::from(Shell::new().command("keys generate").stdout(writer).output().unwrap());
    assert_eq!(ran.exits(1).stderr, "");
}

#[test]
fn every_command_has_help_and_is_in_the_manual() {
    let manual = include_str!("../../../docs/cli.md");
    let mut commands = vec![String::new()];
    while let Some(command) = commands.pop() {
        let help = Shell::new().ok(&format!("{command} --help"));
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names: Vec<_> =
            listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help").collect();
        assert!(!names.is_empty() || manual.contains(&format!("`{}", command.trim())), "docs/cli.md lacks `{command}`");
        commands.extend(names.iter().map(|name| format!("{command} {name}")));
    }
}
