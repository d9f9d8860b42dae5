//! The fields that a contract names, such as `items[].price`, and the rule for those that hold paths.

use serde_json::Value;

use super::{misconfigured, shape::Shape};
use crate::{
    canonical::step,
    model::{Error, Result, pb::ErrorReason},
};

enum Step {
    Field(String),
    Each,
}

/// Places in the arguments.
pub struct Selector(Vec<Step>);

impl Selector {
    pub fn parse(text: &str) -> Self {
        let steps = text.split('.').flat_map(|part| {
            let name = part.trim_end_matches("[]");
            let lists = (name.len()..part.len()).step_by(2).map(|_| Step::Each);
            [Step::Field(name.to_owned())].into_iter().chain(lists)
        });
        Self(steps.collect())
    }

    /// The type of the selected field, which must be in the schema and hold single values.
    pub fn find<'a>(&self, mut shape: &'a mut Shape) -> Result<&'a mut Shape> {
        let list = || misconfigured("names a list without `[]`; write \"items[]\" or \"items[].price\"");
        for step in &self.0 {
            shape = match (step, shape) {
                (Step::Each, Shape::Set(item)) => item,
                (Step::Each, _) => return Err(misconfigured("has `[]` after a field that is not always a list")),
                (Step::Field(_), Shape::Set(_)) => return Err(list()),
                (Step::Field(name), shape) => {
                    let field = if let Shape::Record(fields) = shape { fields.get_mut(name) } else { None };
                    &mut field.ok_or_else(|| misconfigured(format!("the tool's schema has no field {name:?}")))?.shape
                }
            };
        }
        match shape {
            Shape::Set(_) => Err(list()),
            Shape::Record(_) | Shape::Bool => Err(misconfigured("names a field that holds neither text nor a number")),
            _ => Ok(shape),
        }
    }

    /// Refuses the arguments if a selected field holds a path that has more than one reading.
    pub fn check_paths(&self, arguments: &Value) -> Result<()> {
        check(&self.0, arguments)
    }
}

fn check(steps: &[Step], value: &Value) -> Result<()> {
    let refuse = |why| Err(Error::new(ErrorReason::SchemaViolation, format!("is not a plain path: it {why}")));
    match (steps, value) {
        (_, Value::Null) => Ok(()),
        ([], Value::String(path)) => ambiguity(path).map_or(Ok(()), refuse),
        ([Step::Field(name), rest @ ..], Value::Object(fields)) => {
            fields.get(name).map_or(Ok(()), |value| check(rest, value).map_err(|error| error.at(&step(name))))
        }
        ([Step::Each, rest @ ..], Value::Array(items)) => (items.iter().enumerate())
            .try_for_each(|(index, item)| check(rest, item).map_err(|error| error.at(&format!("[{index}]")))),
        _ => refuse("has the wrong type"),
    }
}

/// Why a file system, a shell or a URL might take `path` for another than the one that a rule or a reviewer sees.
fn ambiguity(path: &str) -> Option<&'static str> {
    if path == "/" || path == "." {
        return None;
    }
    let segments = || path.strip_prefix('/').unwrap_or(path).split('/');
    let invisible = |c: char| {
        c.is_control()
            || matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}')
    };
    let encoded = |after: &str| after.as_bytes().get(..2).is_some_and(|pair| pair.iter().all(u8::is_ascii_hexdigit));
    Some(if segments().any(str::is_empty) {
        "is empty, or has a doubled or trailing slash"
    } else if segments().any(|segment| segment == "." || segment == "..") {
        "has a `.` or `..` segment"
    } else if path.contains('\\') {
        "has a backslash"
    } else if path.starts_with('~') {
        "starts with `~`"
    } else if path.contains(invisible) {
        "has a control or invisible character"
    } else if path.split('%').skip(1).any(encoded) {
        "has a percent escape"
    } else if segments().any(|segment| segment.ends_with('.') || segment.trim() != segment) {
        "has a segment that ends with a dot, or starts or ends with a space"
    } else {
        return None;
    })
}
