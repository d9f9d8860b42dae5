//! What a notification says: ids, names and a link. Never arguments, anything derived from them, or anyone's note.

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

use crate::{
    model::{
        Error, Result, Time,
        text::{printable, words},
    },
    pb::{AttemptState, Entry, Question, QuestionState, RunState, Topic, WebhookFormat, log_entry::Event},
};

pub struct Message {
    pub topic: Topic,
    pub seq: u64,
    pub intent_id: String,
    /// Looked up apart, since the entries don't name it. Empty for a run.
    pub tool: String,
    at: Option<Time>,
    run_id: String,
    /// What is particular to the topic.
    details: Value,
    /// What happened, as the end of a sentence about the call or the run.
    news: String,
}

fn of_question(question: &Question, actor: &str) -> Option<(Topic, Value, String)> {
    let revoked = question.receipt.as_ref().is_some_and(|receipt| !receipt.revoked_by.is_empty());
    let answer = question.reviews.last().filter(|review| review.reviewer == actor && !revoked);
    let state = question.state();
    let verb = match (state, answer) {
        (QuestionState::Open, None) => {
            let roles: Vec<_> = question.requirements.iter().map(|it| it.role.split(':').next()).collect();
            let roles: Vec<_> = roles.into_iter().flatten().filter(|role| !role.is_empty()).collect();
            let details = json!({"expires_at": question.expires_at, "roles": roles});
            return Some((Topic::QuestionOpened, details, "is waiting for consent".to_owned()));
        }
        (QuestionState::Open, Some(_)) => "needs another reviewer after a confirmation",
        (QuestionState::Confirmed, Some(_)) => "was confirmed",
        (QuestionState::Declined, Some(_)) => "was declined",
        _ => return None,
    };
    let details = json!({"reviewer": actor, "choice": words(answer?.choice()), "state": words(state)});
    Some((Topic::QuestionAnswered, details, format!("{verb} by {}", slack_text(actor))))
}

impl Message {
    pub fn of(entry: &Entry) -> Option<Self> {
        let logged = entry.entry.as_ref()?;
        let (topic, details, news) = match logged.event.as_ref()? {
            Event::Question(changed) => of_question(changed.question.as_ref()?, &logged.actor)?,
            Event::Run(run) if run.state() == RunState::Cancelled => {
                (Topic::RunCancelled, json!({}), "was cancelled".to_owned())
            }
            Event::Attempt(changed) if changed.state() == AttemptState::Unknown => {
                (Topic::OutcomeUnknown, json!({"attempt": changed.number}), "has an unknown outcome".to_owned())
            }
            _ => return None,
        };
        let (run_id, intent_id) = (logged.run_id.clone(), logged.intent_id.clone());
        Some(Self { topic, seq: entry.seq, intent_id, tool: String::new(), at: entry.at, run_id, details, news })
    }

    /// `site` is the address of the pages.
    pub fn body(&self, format: WebhookFormat, tenant: &str, site: &str) -> String {
        let (url, subject) = match self.topic {
            Topic::RunCancelled => (format!("{site}/runs/{}", self.run_id), "A run".to_owned()),
            _ => (format!("{site}/intents/{}", self.intent_id), format!("A call to {}", slack_text(&self.tool))),
        };
        if format == WebhookFormat::Slack {
            let text = format!("{subject} {}. <{url}|Open it in finalgate>", self.news);
            return json!({"text": text, "unfurl_links": false, "unfurl_media": false}).to_string();
        }
        let mut data = self.details.as_object().cloned().unwrap_or_default();
        let names =
            [("tenant", tenant), ("run_id", &self.run_id), ("intent_id", &self.intent_id), ("tool", &self.tool)];
        let given = names.into_iter().chain([("url", url.as_str())]).filter(|(_, value)| !value.is_empty());
        data.extend(given.map(|(name, value)| (name.to_owned(), value.into())));
        json!({"type": words(self.topic).replace(' ', "."), "timestamp": self.at, "data": data}).to_string()
    }
}

/// A name that Slack shows as it is, and takes for no mention, link or formatting.
fn slack_text(name: &str) -> String {
    let escaped = printable(name).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!("`{}`", escaped.replace('`', "'"))
}

/// A key as Standard Webhooks libraries take it.
pub fn secret(key: &[u8]) -> String {
    format!("whsec_{}", BASE64_STANDARD.encode(key))
}

/// The `webhook-signature` header.
pub fn signature(key: &[u8], id: &str, timestamp: u64, body: &str) -> Result<String> {
    let mac = Hmac::<Sha256>::new_from_slice(key).map_err(|_| Error::internal("a webhook's key is unusable"))?;
    let tag = mac.chain_update(format!("{id}.{timestamp}.{body}")).finalize().into_bytes();
    Ok(format!("v1,{}", BASE64_STANDARD.encode(tag)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_no_mention_or_link_in_slack() {
        assert_eq!(slack_text("<!channel> `&\u{202e}"), r"`&lt;!channel&gt; '&amp;\u202e`");
    }
}
