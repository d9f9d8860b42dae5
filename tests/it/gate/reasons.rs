//! The table of reasons, in the proto, the code and the docs.

use finalgate::pb::{Check, Reason};

fn words(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).replace('_', " ").to_lowercase()
}

#[test]
fn the_docs_list_every_reason_in_order_as_the_code_has_it() {
    let reasons = (1..2000).filter_map(|number| Reason::try_from(number).ok());
    let expected: Vec<String> = reasons
        .map(|reason| {
            assert_ne!(reason.check(), Check::Unspecified);
            let obstacle = reason.obstacle("");
            format!(
                "| {} | `{}` | {} | {} | {} |",
                words(reason.check().as_str_name(), "CHECK_"),
                reason.as_str_name().trim_start_matches("REASON_"),
                obstacle.message,
                words(obstacle.next_action().as_str_name(), "NEXT_ACTION_"),
                if reason.ends_consent() { "dies" } else { "is kept" },
            )
        })
        .collect();
    let page = include_str!("../../../docs/reasons.md");
    let documented: Vec<&str> =
        page.lines().filter(|line| line.ends_with("| dies |") || line.ends_with("| is kept |")).collect();
    assert_eq!(documented, expected);
}
