//! The files that users write to configure a gate: manifests, tool lists and policies.

pub(crate) mod files;
mod import;
mod node;
mod proto;
mod sections;
mod source;
#[cfg(test)]
mod tests;

use std::path::Path;

pub(crate) use node::{Node, unknown};
pub(crate) use proto::{Keys, Reader, choice, span, word};
pub(crate) use sections::SECTIONS;
pub use source::{Mistake, Spot};

use crate::{model::Error, pb};

/// A manifest, and where each of its parts was written.
#[derive(Debug)]
pub struct Manifest {
    pub message: pb::Manifest,
    file: Spot,
    /// By path in the message.
    origins: Vec<(String, Origin)>,
}

#[derive(Debug)]
enum Origin {
    Toml(Node),
    /// Text that is sent as it stands in its file.
    Verbatim(Spot),
    Near(Spot),
}

impl Manifest {
    /// A TOML manifest, with the files that it names.
    pub fn read(path: &Path) -> Result<Self, Mistake> {
        Self::from_toml(&Node::parse(&Spot::read(path)?)?, Reader::default())
    }

    /// A nameless manifest of the tools in an MCP or OpenAI list.
    pub fn of_tools(path: &Path, connection: &str, trust_hints: bool) -> Result<Self, Mistake> {
        let file = Spot::read(path)?;
        let mut manifest = Self::empty(&file);
        manifest.import(&file, connection, trust_hints)?;
        Ok(manifest)
    }

    /// A nameless manifest of the rules in a Cedar file.
    pub fn of_policy(path: &Path) -> Result<Self, Mistake> {
        let file = Spot::read(path)?;
        let mut manifest = Self::empty(&file);
        manifest.set_policy(file);
        Ok(manifest)
    }

    /// Shows the gate's refusal of this manifest at the place that it concerns.
    pub fn explain(&self, error: &Error) -> Mistake {
        let path = node::below(&error.field, "manifest").unwrap_or(&error.field);
        let origins = self.origins.iter().filter_map(|(head, origin)| Some((origin, node::below(path, head)?)));
        let spot = origins.min_by_key(|(_, rest)| rest.len()).map(|(origin, rest)| match (origin, &error.span) {
            (Origin::Toml(node), span) => node.locate(rest, span.as_ref()),
            (Origin::Verbatim(spot), Some(span)) => spot.part(span.clone()),
            (Origin::Verbatim(spot) | Origin::Near(spot), _) => spot.clone(),
        });
        let error = Error { field: path.to_owned(), ..error.clone() };
        match spot {
            Some(spot) => spot.mistake(error.to_string()),
            None => Mistake::new(format!("{}: {error}", self.file.path().display())),
        }
    }

    fn empty(file: &Spot) -> Self {
        Self { message: pb::Manifest::default(), file: file.clone(), origins: Vec::new() }
    }

    fn set_policy(&mut self, file: Spot) {
        self.message.policy = Some(file.text().to_owned());
        self.origins.push(("policy".to_owned(), Origin::Verbatim(file)));
    }

    fn import(&mut self, file: &Spot, connection: &str, trust_hints: bool) -> Result<(), Mistake> {
        for import::Imported { definition, spot, schema } in import::tools(file)? {
            let path = format!("tools[{}]", self.message.tools.len());
            self.origins.push((format!("{path}.input_schema"), Origin::Verbatim(schema)));
            self.origins.push((path, Origin::Near(spot)));
            self.message.tools.push(pb::ToolDefinition {
                connection: connection.to_owned(),
                trust_hints,
                ..definition
            });
        }
        Ok(())
    }
}
