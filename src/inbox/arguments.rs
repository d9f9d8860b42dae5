//! A call's arguments laid out for reading. Long values are folded, and nothing is ever left out.

use std::{fmt::Write, time::Duration};

use serde_json::{Map, Value};
use similar::TextDiff;

use super::show::{Markup, Show, is_hidden, write_text};
use crate::{canonical, model::text::printable};

/// How much of a text, a diff and a list is shown before the fold.
const OPEN_LINES: usize = 24;
const OPEN_DIFF_LINES: usize = 120;
const OPEN_BYTES_A_LINE: usize = 100;
const OPEN_ITEMS: usize = 20;
const GLANCED_FIELDS: usize = 6;
/// Comparing stops being exact after this, and shows more lines as changed.
const DIFF_TIME: Duration = Duration::from_millis(20);
/// Each comparison may take that long, so their number has a limit too.
const MOST_COMPARISONS: usize = 20;
/// Indenting more could take arguments past the limit on their size.
const MOST_INDENTED_BYTES: usize = 128 << 10;

pub(super) struct Arguments {
    pub html: Markup,
    /// How many characters had to be made visible. A carriage return before a line feed is shown, and not counted.
    pub hidden: usize,
}

/// Stored arguments are always JSON. Were they not, they would show as one text.
fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}

pub(super) fn lay_out(text: &str) -> Arguments {
    let mut writer = Writer::default();
    writer.value(&parse(text));
    Arguments { html: Markup(writer.html), hidden: writer.hidden }
}

/// JSON with the same meaning, on several lines and with hidden characters as escapes.
pub(super) fn indented(text: &str) -> String {
    if text.len() > MOST_INDENTED_BYTES {
        return printable(text);
    }
    format!("{:#}", parse(text)).lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// A hint for a list: the start of each of the first few fields.
pub(super) fn glance(text: &str) -> Vec<(String, String)> {
    let clipped = |text: &str| {
        let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        line.char_indices().nth(48).map_or_else(|| line.clone(), |(end, _)| format!("{}…", line.split_at(end).0))
    };
    let brief = |value: &Value| match value {
        Value::String(text) => clipped(text),
        Value::Array(items) if items.iter().any(is_nested) => count(items.len(), "item"),
        _ => clipped(&canonical::to_text(value)),
    };
    let fields = parse(text).as_object().cloned().unwrap_or_default();
    let first = short_first(&fields).into_iter().take(GLANCED_FIELDS).map(|(key, value)| (clipped(key), brief(value)));
    let rest = fields.len().saturating_sub(GLANCED_FIELDS);
    first.chain((rest > 0).then(|| (format!("and {rest} more"), String::new()))).collect()
}

/// What turns `old` into `new`, by lines.
pub(super) fn compare(old: &str, new: &str) -> Markup {
    let mut writer = Writer::default();
    writer.comparison(old, new);
    Markup(writer.html)
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn is_nested(value: &Value) -> bool {
    value.as_object().is_some_and(|it| !it.is_empty()) || value.as_array().is_some_and(|it| !it.is_empty())
}

fn is_block(value: &Value) -> bool {
    match value {
        Value::String(text) => text.len() > 160 || text.contains('\n'),
        _ => is_nested(value),
    }
}

fn short_first(fields: &Map<String, Value>) -> Vec<(&String, &Value)> {
    let mut ordered: Vec<_> = fields.iter().collect();
    ordered.sort_by_key(|(_, value)| is_block(value));
    ordered
}

#[derive(Default)]
struct Writer {
    html: String,
    hidden: usize,
    comparisons: usize,
}

impl Writer {
    fn tag(&mut self, markup: &str) -> &mut Self {
        self.html.push_str(markup);
        self
    }

    fn note_hidden(&mut self, text: &str) {
        self.hidden += text.chars().filter(|it| is_hidden(*it)).count() - text.matches("\r\n").count();
    }

    fn value(&mut self, value: &Value) {
        match value {
            Value::Object(fields) if !fields.is_empty() => self.object(fields),
            Value::Array(items) if !items.is_empty() => self.array(items),
            Value::String(text) => {
                self.note_hidden(text);
                if is_block(value) { self.block(text, is_patch(text)) } else { self.line(text) }
            }
            _ => _ = write!(self.html, r#"<code class="literal">{}</code>"#, canonical::to_text(value)),
        }
    }

    /// Quotes are drawn around a text that would otherwise pass for a number or a literal, or whose ends don't show.
    fn line(&mut self, text: &str) {
        let unclear = text.is_empty() || text.trim() != text || serde_json::from_str::<Value>(text).is_ok();
        let _ =
            write!(self.html, r#"<span class="text{}">{}</span>"#, if unclear { " quoted" } else { "" }, text.show());
    }

    fn object(&mut self, fields: &Map<String, Value>) {
        self.tag(r#"<dl class="fields">"#);
        for (key, value) in short_first(fields) {
            self.note_hidden(key);
            let class = if is_block(value) { r#" class="wide""# } else { "" };
            let _ = write!(self.html, "<div{class}><dt>{}</dt><dd>", key.show());
            self.value(value);
            self.tag("</dd></div>");
        }
        self.tag("</dl>");

        // Editing tools send pairs such as `oldText` and `newText`.
        for (key, old) in fields {
            let new = key.strip_prefix("old").and_then(|rest| fields.get(&format!("new{rest}"))?.as_str());
            let Some((old, new)) = old.as_str().zip(new).filter(|(old, new)| old.contains('\n') || new.contains('\n'))
            else {
                continue;
            };
            self.comparisons += 1;
            if self.comparisons <= MOST_COMPARISONS {
                self.tag(r#"<p class="caption">The difference between the old and the new</p>"#).comparison(old, new);
            }
        }
    }

    fn array(&mut self, items: &[Value]) {
        let class = if items.iter().any(is_block) { "items" } else { "items short" };
        let list = |writer: &mut Self, items: &[Value], start: usize| {
            let _ = write!(writer.html, r#"<ol class="{class}" start="{start}">"#);
            for item in items {
                writer.tag("<li>").value(item);
                writer.tag("</li>");
            }
            writer.tag("</ol>");
        };
        let (open, folded) = items.split_at(items.len().min(OPEN_ITEMS));
        list(self, open, 1);
        if !folded.is_empty() {
            self.fold(&count(folded.len(), "more item"), |writer| list(writer, folded, OPEN_ITEMS + 1));
        }
    }

    fn fold(&mut self, what: &str, rest: impl FnOnce(&mut Self)) {
        let _ = write!(self.html, r#"<details class="fold"><summary>{what}</summary>"#);
        rest(self);
        self.tag("</details>");
    }

    fn comparison(&mut self, old: &str, new: &str) {
        let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(old, new);
        self.block(&diff.unified_diff().missing_newline_hint(false).to_string(), true);
    }

    fn block(&mut self, text: &str, is_diff: bool) {
        let lines = if is_diff { OPEN_DIFF_LINES } else { OPEN_LINES };
        let by_lines: usize = text.split_inclusive('\n').take(lines).map(str::len).sum();
        let (open, folded) = text.split_at(text.floor_char_boundary(by_lines.min(lines * OPEN_BYTES_A_LINE)));
        let mut kind = "";
        self.tag(r#"<div class="block">"#).lines(open, is_diff, &mut kind);
        if !folded.is_empty() {
            let what = format!("{}, {}", count(folded.lines().count(), "more line"), count(folded.len(), "byte"));
            self.fold(&what, |writer| writer.lines(folded, is_diff, &mut kind));
        }
        self.tag("</div>");
    }

    /// `kind` is the class of a line that the fold has split, and is empty between lines.
    fn lines(&mut self, text: &str, is_diff: bool, kind: &mut &'static str) {
        // A browser drops a line feed that comes first in a `pre`, but not in a `code`.
        self.tag("<pre><code>");
        if !is_diff {
            write_text(&mut self.html, text);
        }
        for line in text.split_inclusive('\n').filter(|_| is_diff) {
            if kind.is_empty() {
                *kind = line_kind(line);
            }
            let _ = write!(self.html, r#"<span class="{kind}">"#);
            write_text(&mut self.html, line);
            self.tag("</span>");
            if line.ends_with('\n') {
                *kind = "";
            }
        }
        self.tag("</code></pre>");
    }
}

fn is_patch(text: &str) -> bool {
    text.lines().any(|line| line.starts_with("@@ -") || line.starts_with("diff --git "))
}

/// By the first character alone, so that no added or removed line can pass for a heading.
fn line_kind(line: &str) -> &'static str {
    match line.as_bytes().first() {
        Some(b'+') => "added",
        Some(b'-') => "removed",
        Some(b' ' | b'\n') => "kept",
        _ => "label",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What a reader sees with every fold open, less the folds' labels.
    fn read(html: &str) -> String {
        let pieces = html.split('<').filter(|piece| !piece.starts_with("summary>"));
        pieces.filter_map(|piece| Some(piece.split_once('>')?.1)).collect()
    }

    #[test]
    fn a_long_value_is_folded_and_never_cut() {
        let patch = format!("@@ -1 +1 @@\n+{}\n{}", "é".repeat(9000), "-gone\n".repeat(500));
        for text in ["é".repeat(5000), "line\n".repeat(1000), patch] {
            let html = lay_out(&json!(text).to_string()).html.0;
            assert!(html.contains("<details"));
            assert_eq!(read(&html), text);
        }
        let numbers: Vec<_> = (0..100).collect();
        let all: String = numbers.iter().map(i32::to_string).collect();
        assert_eq!(read(&lay_out(&json!(numbers).to_string()).html.0), all);
    }

    #[test]
    fn numbers_keep_their_exact_form_and_texts_cannot_pass_for_them() {
        let html = lay_out(r#"{"a":1e+21,"b":100000000000000000000,"c":"5","d":"five"}"#).html.0;
        assert_eq!(read(&html), "a1e+21b100000000000000000000c5dfive");
        assert_eq!(html.matches("quoted").count(), 1);
    }

    #[test]
    fn hidden_characters_are_counted_in_keys_and_behind_folds() {
        let text = json!({"a\u{200b}": format!("{}\u{202e}", "dos\r\n".repeat(100))}).to_string();
        assert_eq!(lay_out(&text).hidden, 2);
    }

    #[test]
    fn the_text_to_edit_means_the_same_and_hides_nothing() {
        let text = canonical::canonicalize(r#"{"a":"x\u202e\r\n\udb40\udc41","b":[1e21,0.1,1e20]}"#).unwrap();
        assert!(indented(&text).is_ascii());
        assert_eq!(canonical::canonicalize(&indented(&text)).unwrap(), text);
    }
}
