//! The results of scenarios, for CI.

use std::{fmt::Write, time::Duration};

use serde::Serialize;

use crate::model::text::printable;

#[derive(Serialize)]
pub struct Played {
    pub file: String,
    pub name: String,
    #[serde(skip)]
    pub took: Duration,
    /// Unset if it passed.
    pub failure: Option<String>,
}

/// JUnit XML, with a suite for each file.
pub fn junit(played: &[Played]) -> String {
    let counts = |cases: &[Played]| {
        format!(r#"tests="{}" failures="{}""#, cases.len(), cases.iter().filter(|it| it.failure.is_some()).count())
    };
    let mut xml = format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {}>\n", counts(played));
    for suite in played.chunk_by(|a, b| a.file == b.file) {
        let file = suite.first().map(|it| escaped(&it.file)).unwrap_or_default();
        let _ = writeln!(xml, r#"  <testsuite name="{file}" {}>"#, counts(suite));
        for Played { name, took, failure, .. } in suite {
            let (name, seconds) = (escaped(name), took.as_secs_f64());
            let _ = write!(xml, r#"    <testcase classname="{file}" name="{name}" time="{seconds:.3}">"#);
            if let Some(failure) = failure {
                let lines: Vec<_> = failure.lines().map(escaped).collect();
                let first = lines.first().map_or("", String::as_str);
                let _ = write!(xml, r#"<failure message="{first}">{}</failure>"#, lines.join("\n"));
            }
            xml.push_str("</testcase>\n");
        }
        xml.push_str("  </testsuite>\n");
    }
    xml + "</testsuites>\n"
}

/// XML can't hold most control characters at all, even as references.
fn escaped(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
