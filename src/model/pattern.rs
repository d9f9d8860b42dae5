//! Patterns of tools, resources, connections and sources, in which `*` matches any text.

/// Whether any of `patterns` matches all of `text`.
pub fn any_matches(patterns: &[String], text: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern, text))
}

fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn only_a_star_is_special_and_the_whole_text_must_match() {
        for (pattern, text) in
            [("*", ""), ("a*", "a"), ("*b", "ab"), ("a*b*c", "a-b-b-c"), ("a**c", "ac"), ("a?", "a?")]
        {
            assert!(matches(pattern, text), "{pattern} on {text}");
        }
        for (pattern, text) in [("a", "ab"), ("a*a", "a"), ("a*b*c", "acb"), ("*b*b*", "b"), ("a?", "ab"), ("", "a")] {
            assert!(!matches(pattern, text), "{pattern} on {text}");
        }
    }
}
