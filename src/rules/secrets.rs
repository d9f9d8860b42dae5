//! The gate's keys, which are never in the database, and what is made with them.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use ed25519_dalek::{Signer, SigningKey};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;
use sha2::Sha256;

use crate::{
    model::{Error, Result},
    pb::{Dispatch, ErrorReason, Intent, Question, Receipt},
};

/// The active key, and the retired ones that are still accepted.
pub struct Keys {
    active: Key,
    retired: Vec<Key>,
}

/// One secret, split by purpose.
struct Key {
    id: String,
    receipts: Hmac<Sha256>,
    configuration: Hmac<Sha256>,
    permits: SigningKey,
    log: SigningKey,
}

impl Key {
    fn parse(text: &str) -> Result<Self> {
        let malformed = || Error::invalid("keys", "each is 64 hexadecimal digits, as `finalgate keys generate` prints");
        let secret: [u8; 32] = hex::FromHex::from_hex(text).map_err(|_| malformed())?;
        let keyed = |key: &[u8]| Hmac::<Sha256>::new_from_slice(key).map_err(|_| malformed());
        let root = keyed(&secret)?;
        let derive = |purpose: &str| -> [u8; 32] { root.clone().chain_update(purpose).finalize().into_bytes().into() };
        let [a, b, c, d, ..] = derive("id");
        Ok(Self {
            id: hex::encode([a, b, c, d]),
            receipts: keyed(&derive("receipts"))?,
            configuration: keyed(&derive("configuration"))?,
            permits: SigningKey::from_bytes(&derive("permits")),
            log: SigningKey::from_bytes(&derive("log")),
        })
    }

    /// The digest covers the tenant, the arguments and the pins.
    fn receipt_mac(&self, intent: &Intent, question: &Question, receipt: &Receipt) -> Hmac<Sha256> {
        let mut mac = Framed(self.receipts.clone());
        mac.text(&intent.digest).text(&intent.checkpoint).text(&receipt.policy_revision);
        mac.number(intent.mapping_generation);
        for time in [receipt.not_before, receipt.expires_at] {
            mac.number(time.unwrap_or_default().as_micros());
        }
        for (name, generation) in &intent.authority {
            mac.text("authority").text(name).number(*generation);
        }
        for need in &question.requirements {
            mac.text("requirement").text(&need.role).number(need.quorum).number(need.independent);
        }
        for review in &question.reviews {
            mac.text("review").text(&review.reviewer).number(review.choice).number(review.generation);
        }
        mac.0
    }

    /// The run's id is mixed in so that the digests don't show which runs share a secret.
    fn configuration_digest(&self, run_id: &str, values: &BTreeMap<String, String>) -> String {
        let mut mac = Framed(self.configuration.clone());
        mac.text(run_id);
        for (name, value) in values {
            mac.text(name).text(value);
        }
        format!("{}:{}", self.id, hex::encode(mac.0.finalize().into_bytes()))
    }
}

/// Feeds a MAC so that no two sequences of values give the same bytes.
struct Framed(Hmac<Sha256>);

impl Framed {
    fn number(&mut self, number: impl Into<i64>) -> &mut Self {
        self.0.update(&number.into().to_be_bytes());
        self
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.0.update(&(text.len() as u64).to_be_bytes());
        self.0.update(text.as_bytes());
        self
    }
}

impl Keys {
    /// Reads secrets separated by commas or white space. The first is active.
    pub fn parse(text: &str) -> Result<Self> {
        let mut secrets = text.split(|it: char| it == ',' || it.is_whitespace()).filter(|secret| !secret.is_empty());
        let active = Key::parse(secrets.next().unwrap_or_default())?;
        Ok(Self { active, retired: secrets.map(Key::parse).collect::<Result<_>>()? })
    }

    fn all(&self) -> impl Iterator<Item = &Key> {
        std::iter::once(&self.active).chain(&self.retired)
    }

    /// Another replica may have the key, so not having it is no ground for a denial.
    fn named(&self, id: &str) -> Result<&Key> {
        self.all()
            .find(|key| key.id == id)
            .ok_or_else(|| Error::new(ErrorReason::UnknownKey, format!("this replica doesn't have the key {id:?}")))
    }

    /// The keys that sign the log's checkpoints, the active one first.
    pub fn log_signers(&self) -> Vec<SigningKey> {
        self.all().map(|key| key.log.clone()).collect()
    }

    pub(super) fn seal(&self, intent: &Intent, question: &Question, receipt: Receipt) -> Receipt {
        let mac = self.active.receipt_mac(intent, question, &receipt).finalize().into_bytes().to_vec();
        Receipt { key_id: self.active.id.clone(), mac, ..receipt }
    }

    /// False also where there is no receipt.
    pub(super) fn receipt_is_intact(&self, intent: &Intent) -> Result<bool> {
        let Some((question, receipt)) = intent.question.as_ref().zip(intent.receipt()) else { return Ok(false) };
        Ok(self.named(&receipt.key_id)?.receipt_mac(intent, question, receipt).verify_slice(&receipt.mac).is_ok())
    }

    pub(super) fn configuration_digest(&self, run_id: &str, values: &BTreeMap<String, String>) -> String {
        if values.is_empty() { String::new() } else { self.active.configuration_digest(run_id, values) }
    }

    pub(super) fn configuration_matches(&self, intent: &Intent, values: &BTreeMap<String, String>) -> Result<bool> {
        let kept = &intent.consequence().configuration_digest;
        Ok(match kept.split_once(':') {
            Some((id, _)) => self.named(id)?.configuration_digest(&intent.consequence().run_id, values) == *kept,
            None => values.is_empty(),
        })
    }

    /// A JWS that lapses with the dispatch's time to start.
    pub(super) fn permit(&self, tenant: &str, audience: &str, dispatch: &Dispatch) -> String {
        let header = json!({"alg": "EdDSA", "typ": "finalgate-permit+jwt", "kid": self.active.id});
        let claims = json!({
            "iss": format!("finalgate:{tenant}"),
            "aud": audience,
            "sub": dispatch.intent_id,
            "jti": format!("{}.{}", dispatch.intent_id, dispatch.fence),
            "exp": (dispatch.start_by.unwrap_or_default().as_micros() + 999_999) / 1_000_000,
            "tool": dispatch.tool,
            "digest": dispatch.digest,
            "arguments_digest": dispatch.consequence.as_ref().map(|it| &it.arguments_digest),
            "attempt": dispatch.attempt,
            "fence": dispatch.fence,
        });
        let signed = format!("{}.{}", BASE64.encode(header.to_string()), BASE64.encode(claims.to_string()));
        let signature = self.active.permits.sign(signed.as_bytes());
        format!("{signed}.{}", BASE64.encode(signature.to_bytes()))
    }

    /// The public keys of permits, as a JSON Web Key Set.
    pub(super) fn permit_keys(&self) -> String {
        let public = |key: &Key| {
            let x = BASE64.encode(key.permits.verifying_key());
            json!({"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "use": "sig", "kid": key.id, "x": x})
        };
        json!({"keys": self.all().map(public).collect::<Vec<_>>()}).to_string()
    }
}
