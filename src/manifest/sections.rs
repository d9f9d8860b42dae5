//! The sections of a TOML manifest, where they differ in shape from the proto.

use std::path::Path;

use super::{Keys, Manifest, Mistake, Node, Origin, Reader, node::Entry, proto::keys_of};
use crate::pb;

/// The top-level keys.
pub const SECTIONS: [&str; 12] = [
    "name",
    "policy",
    "policy_file",
    "import",
    "tools",
    "groups",
    "budgets",
    "principals",
    "delegations",
    "principal_attributes",
    "resource_attributes",
    "settings",
];

impl Manifest {
    pub(crate) fn from_toml(root: &Node, reader: Reader) -> Result<Self, Mistake> {
        root.only(&SECTIONS)?;
        if root.entries()?.is_empty() {
            return Err(root.spot.mistake("the manifest is empty; to remove all that it made, leave only its `name`"));
        }
        let own = &["policy_file", "import", "tools", "groups", "budgets", "principals", "delegations"];
        let mut manifest = Self::empty(&root.spot);
        manifest.message = reader.message(root, Keys { own, hidden: &[] })?;
        manifest.message.name = name(root)?;
        // On the wire an empty list is no list, which would leave the connections open.
        if let Some(settings) = manifest.message.settings.as_mut().filter(|it| it.open_connections.is_empty())
            && root.get("settings").is_some_and(|node| node.get("open_connections").is_some())
        {
            settings.open_connections.push(String::new());
        }
        for key in ["name", "policy", "principal_attributes", "resource_attributes", "settings"] {
            root.get(key).inspect(|node| manifest.note(key.to_owned(), node));
        }
        if let Some(node) = root.get("policy_file") {
            if manifest.message.policy.is_some() {
                return Err(node.spot.mistake("give `policy` or `policy_file`, not both"));
            }
            manifest.set_policy(node.file()?);
        }
        for node in root.list("import")? {
            manifest.add_import(node)?;
        }

        let section = |key| root.get(key).map_or(Ok([].as_slice()), Node::entries);
        for entry in section("tools")? {
            manifest.add_tool(entry, reader)?;
        }
        for (index, Entry { key, node, .. }) in section("groups")?.iter().enumerate() {
            let contract = reader.message(node, Keys { own: &["tools", "hints"], hidden: &[] })?;
            let (tools, hints) = (texts(node, "tools")?, texts(node, "hints")?);
            manifest.message.groups.push(pb::Group { name: key.clone(), tools, hints, contract: Some(contract) });
            manifest.note(format!("groups[{index}]"), node);
            manifest.note(format!("groups[{index}].contract"), node);
        }
        for (index, Entry { key, node, .. }) in section("budgets")?.iter().enumerate() {
            let budget = reader.message(node, Keys { own: &[], hidden: &["name"] })?;
            node.require("limit")?;
            manifest.message.budgets.push(pb::Budget { name: key.clone(), ..budget });
            manifest.note(format!("budgets[{index}]"), node);
        }
        for (index, Entry { key, node, .. }) in section("principals")?.iter().enumerate() {
            let principal = reader.message(node, Keys { own: &[], hidden: &["id", "generation", "owner"] })?;
            manifest.message.principals.push(pb::Principal { id: key.clone(), ..principal });
            manifest.note(format!("principals[{index}]"), node);
        }
        for (index, Entry { key, node, .. }) in section("delegations")?.iter().enumerate() {
            let delegation =
                reader.message(node, Keys { own: &[], hidden: &["id", "revoked", "generation", "owner"] })?;
            manifest.message.delegations.push(pb::Delegation { id: key.clone(), ..delegation });
            manifest.note(format!("delegations[{index}]"), node);
        }
        Ok(manifest)
    }

    fn add_import(&mut self, node: &Node) -> Result<(), Mistake> {
        node.only(&["file", "connection", "trust_hints"])?;
        let first = self.message.tools.len();
        let trust_hints = node.get("trust_hints").map_or(Ok(false), Node::flag)?;
        let connection = node.get("connection");
        self.import(&node.require("file")?.file()?, connection.map_or(Ok(""), Node::text)?, trust_hints)?;
        connection.inspect(|node| self.note(format!("tools[{first}].connection"), node));
        Ok(())
    }

    /// One table holds a tool's contract and, unless the tool is imported, its definition.
    fn add_tool(&mut self, Entry { key, node, .. }: &Entry, reader: Reader) -> Result<(), Mistake> {
        let contract = reader.message(node, Keys { own: &["description", "input_schema"], hidden: &[] })?;
        self.message.contracts.insert(key.clone(), contract);
        self.note(format!("contracts.{key}"), node);
        match (node.get("input_schema"), node.get("description")) {
            (Some(schema), description) => {
                refuse_strays(schema, &keys_of::<pb::Contract>())?;
                self.note(format!("tools[{}]", self.message.tools.len()), node);
                self.message.tools.push(pb::ToolDefinition {
                    name: key.clone(),
                    description: description.map_or(Ok(""), Node::text)?.to_owned(),
                    input_schema: schema.json_text()?,
                    ..Default::default()
                });
                Ok(())
            }
            (None, Some(description)) => Err(description.spot.mistake("a tool defined here needs an `input_schema`")),
            (None, None) => Ok(()),
        }
    }

    fn note(&mut self, path: String, node: &Node) {
        self.origins.push((path, Origin::Toml(node.clone())));
    }
}

/// A line that is added under a schema's header falls into the schema, which ignores keywords that it doesn't know.
fn refuse_strays(schema: &Node, contract_keys: &[String]) -> Result<(), Mistake> {
    for Entry { key, key_spot, node } in schema.entries().unwrap_or_default() {
        match key.as_str() {
            "items" => refuse_strays(node, contract_keys)?,
            "properties" | "$defs" => {
                node.entries()?.iter().try_for_each(|field| refuse_strays(&field.node, contract_keys))?;
            }
            _ if key.starts_with("policy") || contract_keys.contains(key) => {
                return Err(key_spot.mistake(format!("`{key}` does nothing inside a schema; move it above the schema")));
            }
            _ => {}
        }
    }
    Ok(())
}

fn name(root: &Node) -> Result<String, Mistake> {
    match root.get("name") {
        Some(node) if node.text()?.is_empty() => Err(node.spot.mistake("the name can't be empty")),
        Some(node) => Ok(node.text()?.to_owned()),
        // Manifests that are piped in would all share one name, and remove each other's items.
        None if root.spot.path() == Path::new("-") || root.spot.path().starts_with("/dev") => {
            Err(root.spot.mistake("a manifest that is not read from a file needs a `name`"))
        }
        None => Ok(root.spot.path().file_stem().unwrap_or_default().to_string_lossy().into_owned()),
    }
}

fn texts(node: &Node, key: &str) -> Result<Vec<String>, Mistake> {
    node.list(key)?.iter().map(|item| Ok(item.text()?.to_owned())).collect()
}
