//! What a step expects, what it saw, and the difference.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    canonical,
    manifest::{Mistake, Node, Spot, choice, word},
    pb::{self, ErrorReason, IntentState, NextAction, Outcome, Reason},
};

/// In the order in which a difference lists them.
const KEYS: [&str; 12] = [
    "error",
    "outcome",
    "reasons",
    "subjects",
    "next_action",
    "state",
    "asks",
    "arguments",
    "result",
    "tools",
    "cancel",
    "invoked",
];

/// Both sides are kept as text in the file's spelling, which is what a difference shows.
type Values = BTreeMap<&'static str, String>;

pub struct Expected {
    values: Values,
    spot: Spot,
}

#[derive(Default)]
pub struct Seen {
    values: Values,
    /// What helps to see why, and can't be expected.
    pub notes: Vec<String>,
}

impl Expected {
    pub fn read(step: &Node) -> Result<Self, Mistake> {
        let Some(node) = step.get("expect") else { return Ok(Self { values: Values::new(), spot: step.spot.clone() }) };
        let mut values = Values::new();
        if node.text().is_ok() {
            values.insert("outcome", spelt::<Outcome>(node)?);
        } else {
            node.only(&KEYS)?;
            for (key, node) in KEYS.into_iter().filter_map(|key| Some((key, node.get(key)?))) {
                values.insert(key, value(key, node)?);
            }
        }
        if values.is_empty() {
            return Err(node.spot.mistake("this expects nothing"));
        }
        Ok(Self { values, spot: node.spot.clone() })
    }

    pub fn mentions(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    pub fn spot(&self) -> &Spot {
        &self.spot
    }

    /// Unless all is as expected: a line for each value seen, and a pair of lines for each that differs.
    pub fn difference(&self, seen: &Seen) -> Option<Vec<String>> {
        let (mut lines, mut differs) = (Vec::new(), false);
        for key in KEYS {
            let (expected, seen) = (self.values.get(key), seen.values.get(key));
            // An error fails a step that doesn't expect it. Anything else that isn't expected may be as it likes.
            if expected != seen && (expected.is_some() || key == "error") {
                differs = true;
                lines.push(format!("- {key}: {}", expected.map_or("(none)", String::as_str)));
                lines.push(format!("+ {key}: {}", seen.map_or("(none)", String::as_str)));
            } else {
                lines.extend(seen.filter(|seen| *seen != "[]").map(|seen| format!("  {key}: {seen}")));
            }
        }
        differs.then_some(lines)
    }
}

fn value(key: &str, node: &Node) -> Result<String, Mistake> {
    let each =
        |read: fn(&Node) -> Result<String, Mistake>| node.items()?.iter().map(read).collect::<Result<Vec<_>, _>>();
    Ok(match key {
        "error" => spelt::<ErrorReason>(node)?,
        "outcome" => spelt::<Outcome>(node)?,
        "next_action" => spelt::<NextAction>(node)?,
        "state" => spelt::<IntentState>(node)?,
        "reasons" => set(each(spelt::<Reason>)?),
        "subjects" | "asks" | "tools" => set(each(|item| Ok(item.text()?.to_owned()))?),
        "arguments" => canonical::canonicalize(&node.json_text()?).map_err(|it| node.spot.mistake(it.to_string()))?,
        "cancel" => node.flag()?.to_string(),
        "invoked" => node.whole::<usize>()?.to_string(),
        _ => node.text()?.to_owned(),
    })
}

fn spelt<E>(node: &Node) -> Result<String, Mistake> {
    choice::<E>(node).map(word::<E>)
}

fn set(items: impl IntoIterator<Item = String>) -> String {
    format!("{:?}", Vec::from_iter(BTreeSet::from_iter(items)))
}

impl Seen {
    pub fn put(&mut self, key: &'static str, value: impl ToString) {
        self.values.insert(key, value.to_string());
    }

    pub fn put_set(&mut self, key: &'static str, items: impl IntoIterator<Item = String>) {
        self.put(key, set(items));
    }

    pub fn outcome(&mut self, outcome: Outcome) {
        self.put("outcome", word::<Outcome>(outcome.into()));
    }

    pub fn reasons(&mut self, reasons: &[pb::Obstacle]) {
        self.put_set("reasons", reasons.iter().map(|it| word::<Reason>(it.reason)));
        self.put_set("subjects", reasons.iter().map(|it| it.subject.clone()).filter(|it| !it.is_empty()));
        reasons.first().inspect(|first| self.put("next_action", word::<NextAction>(first.next_action)));
    }

    pub fn verdict(&mut self, verdict: Option<pb::Verdict>) {
        let verdict = verdict.unwrap_or_default();
        self.outcome(verdict.outcome());
        self.reasons(&verdict.reasons);
        self.put("next_action", word::<NextAction>(verdict.next_action));
        self.put("state", word::<IntentState>(verdict.state));
        verdict.result.inspect(|result| self.put("result", result));
    }

    /// The rules and budgets behind the step's outcome. A worker is never told these, but their author needs them.
    pub fn grounds(&mut self, decision: &pb::Decision) {
        if !self.values.contains_key("outcome") {
            return;
        }
        let (case, judgement) = (decision.case(), decision.judgement());
        for (label, items) in [
            ("permitted by", &judgement.permits),
            ("forbidden by", &judgement.forbids),
            ("asked by", &judgement.asks),
            ("could not evaluate", &judgement.errors),
            ("could not compute", &case.intent().evaluated().failed),
        ] {
            self.notes.extend(items.iter().map(|it| format!("{label} {it}")));
        }
        self.notes.extend(case.budgets.iter().map(|it| {
            format!("needs {} of {}, which has used {} of {}", it.charge().amount, it.budget, it.used, it.limit)
        }));
    }

    /// Adds what the step's own response didn't say.
    pub fn intent(&mut self, view: pb::IntentView) {
        self.values.entry("state").or_insert_with(|| word::<IntentState>(view.state));
        let requirements = view.question.into_iter().flat_map(|question| question.requirements);
        self.put_set("asks", requirements.map(|it| if it.role.is_empty() { "requester".to_owned() } else { it.role }));
    }
}
