//! Users' files, places in them, and mistakes shown at those places.

use std::{
    fmt,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, NamedSource};

use super::files::read_text;
use crate::model::text::printable;

const FILE_BYTES: usize = 16 << 20;
/// An excerpt with a longer line, as of minified JSON, would fill the screen.
const LINE_BYTES: usize = 400;

#[derive(Debug)]
struct Source {
    path: PathBuf,
    text: String,
}

/// Some bytes of a file.
#[derive(Clone, Debug)]
pub struct Spot {
    source: Arc<Source>,
    span: Range<usize>,
}

impl Spot {
    /// The whole of a file. Its line ends don't change what it says, and so don't change a revision.
    pub fn read(path: &Path) -> Result<Self, Mistake> {
        let text = read_text(path).map_err(|error| Mistake::new(format!("{error:#}")))?;
        if text.len() > FILE_BYTES {
            return Err(Mistake::new(format!("{} is over the limit of {FILE_BYTES} bytes", path.display())));
        }
        Ok(Self::whole(path, text.replace("\r\n", "\n")))
    }

    pub(crate) fn whole(path: &Path, text: String) -> Self {
        Self { span: 0..text.len(), source: Arc::new(Source { path: path.to_owned(), text }) }
    }

    pub fn path(&self) -> &Path {
        &self.source.path
    }

    pub fn text(&self) -> &str {
        self.source.text.get(self.span.clone()).unwrap_or_default()
    }

    pub(super) fn start(&self) -> usize {
        self.span.start
    }

    /// The bytes at `span` within these.
    pub(super) fn part(&self, span: Range<usize>) -> Self {
        let place = |offset: usize| {
            self.source.text.floor_char_boundary(self.span.start.saturating_add(offset).min(self.span.end))
        };
        Self { source: self.source.clone(), span: place(span.start)..place(span.end.max(span.start)) }
    }

    pub fn mistake(&self, message: impl Into<String>) -> Mistake {
        Mistake { message: message.into(), spot: Some(self.clone()) }
    }

    /// The line, between its neighbours, with these bytes underlined.
    pub fn excerpt(&self) -> String {
        let text = &self.source.text;
        let line = self.line_and_column().0;
        if text.is_empty() || text.lines().skip(line.saturating_sub(2)).take(3).any(|it| it.len() > LINE_BYTES) {
            return String::new();
        }
        // Each byte of what a terminal would obey becomes one `?`, so that the span stays in place.
        let harmless = |c: char| matches!(c, '\n' | '\t' | ' '..='~') || printable(&c.to_string()).starts_with(c);
        let mut shown = String::with_capacity(text.len());
        text.chars().for_each(|c| if harmless(c) { shown.push(c) } else { shown.push_str(&"?".repeat(c.len_utf8())) });

        let label = LabeledSpan::underline((self.span.start, self.text().lines().next().map_or(0, str::len)));
        let source = NamedSource::new(printable(&self.path().display().to_string()), shown);
        let report = miette::miette!(labels = vec![label], "").with_source_code(source);
        let mut rendered = String::new();
        let handler = GraphicalReportHandler::new_themed(GraphicalTheme::unicode_nocolor());
        let _ = handler.render_report(&mut rendered, report.as_ref());
        rendered.lines().skip_while(|line| !line.contains('╭')).map(|line| format!("\n{}", line.trim_end())).collect()
    }

    fn line_and_column(&self) -> (usize, usize) {
        let before = self.source.text.get(..self.span.start).unwrap_or_default();
        (before.split('\n').count(), before.chars().rev().take_while(|c| *c != '\n').count() + 1)
    }
}

/// `FILE:LINE:COLUMN`, which editors and terminals follow.
impl fmt::Display for Spot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (line, column) = self.line_and_column();
        write!(f, "{}:{line}:{column}", printable(&self.path().display().to_string()))
    }
}

/// What is wrong with a file. It displays as several lines that are safe for a terminal.
#[derive(Clone, Debug)]
pub struct Mistake {
    pub message: String,
    pub spot: Option<Spot>,
}

impl Mistake {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), spot: None }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = printable(&self.message);
        match &self.spot {
            Some(spot) => write!(f, "{spot}: {message}{}", spot.excerpt()),
            None => f.write_str(&message),
        }
    }
}

impl std::error::Error for Mistake {}
