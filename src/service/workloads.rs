//! Workloads that show a client certificate or a JWT in place of a token's secret.

use std::{
    path::Path,
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation, jwk::JwkSet};
use quick_cache::sync::Cache;

use super::{Caller, Service};
use crate::{
    canonical::Digest,
    model::{Error, Result, Time},
    notify::outbound,
    pb::ErrorReason,
    rules::commands::caller::{Credential, Proof},
};

const REFRESH: Duration = Duration::from_secs(10);

/// The one issuer whose JWTs the gate accepts.
pub struct Issuer {
    name: String,
    audience: String,
    /// A file or a URL.
    source: String,
    trusted: RwLock<Arc<Trusted>>,
}

struct Trusted {
    keys: JwkSet,
    /// What those keys have been found to sign. A signature takes longer to check than a call takes to decide.
    verified: Cache<Digest, Proof>,
}

#[derive(serde::Deserialize)]
struct Claims {
    sub: String,
    exp: f64,
}

fn refused(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorReason::Unauthenticated, why.to_string())
}

async fn read_keys(source: &str) -> Result<JwkSet> {
    let unreadable = |why: &dyn std::fmt::Display| Error::invalid("--jwt-keys", format!("can't be read: {why}"));
    let text = if source.contains("://") {
        let request = outbound::client()?.get(outbound::address("--jwt-keys", source)?);
        let response = request.send().await.map_err(|error| unreadable(&outbound::cause(&error)))?;
        let response = response.error_for_status().map_err(|error| unreadable(&error.without_url()))?;
        response.text().await.map_err(|error| unreadable(&outbound::cause(&error)))?
    } else {
        tokio::fs::read_to_string(Path::new(source)).await.map_err(|error| unreadable(&error))?
    };
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| Error::invalid("--jwt-keys", format!("is not a JSON Web Key Set: {error}")))
}

impl Trusted {
    fn new(keys: JwkSet) -> Arc<Self> {
        Arc::new(Self { keys, verified: Cache::new(4096) })
    }
}

impl Issuer {
    pub async fn new(name: String, audience: String, source: String) -> Result<Self> {
        let trusted = RwLock::new(Trusted::new(read_keys(&source).await?));
        Ok(Self { name, audience, source, trusted })
    }

    fn trusted(&self) -> Arc<Trusted> {
        Arc::clone(&self.trusted.read().unwrap_or_else(PoisonError::into_inner))
    }

    fn prove(&self, jwt: &str) -> Result<Proof> {
        let trusted = self.trusted();
        trusted.verified.get_or_insert_with(&Digest::of(jwt), || self.verify(&trusted.keys, jwt))
    }

    /// The expiry is checked again in each batch, by the database's clock.
    fn verify(&self, keys: &JwkSet, jwt: &str) -> Result<Proof> {
        let header = jsonwebtoken::decode_header(jwt).map_err(|_| refused("the JWT is malformed"))?;
        let key = header.kid.and_then(|id| DecodingKey::from_jwk(keys.find(&id)?).ok());
        // A key set is public, so a shared secret in it would let anybody sign.
        let key = key.filter(|key| key.family() != AlgorithmFamily::Hmac);
        let key = key.ok_or_else(|| refused("the JWT names no public key of the issuer"))?;
        let mut validation = Validation::new_for_family(key.family());
        validation.set_issuer(&[&self.name]);
        validation.set_audience(&[&self.audience]);
        validation.set_required_spec_claims(&["iss", "aud", "sub", "exp"]);
        validation.validate_nbf = true;
        let decoded = jsonwebtoken::decode::<Claims>(jwt, &key, &validation);
        let Claims { sub, exp } = decoded.map_err(|error| refused(format!("the JWT is not valid: {error}")))?.claims;
        let expires_at = Some(Time::micros((exp * 1e6) as i64));
        Ok(Proof::Workload { credential: Credential::Jwt, names: [sub].into(), expires_at })
    }
}

impl Service {
    #[must_use]
    pub fn with_issuer(self, issuer: Issuer) -> Self {
        Self { issuer: Some(Arc::new(issuer)), ..self }
    }

    /// Who presents `token`. `certified` has the names in the connection's client certificate, if it has one.
    pub fn caller(&self, token: &str, certified: Option<&Arc<[String]>>) -> Result<Caller> {
        Caller::proved(token, |proof| {
            let (word, jwt) = proof.split_once('.').unwrap_or((proof, ""));
            if word == Credential::Jwt.word() {
                self.issuer.as_ref().ok_or_else(|| refused("this gate trusts no issuer of JWTs"))?.prove(jwt)
            } else if word == Credential::Certificate.word() {
                let names = certified.cloned().ok_or_else(|| refused("the token needs a client certificate"))?;
                Ok(Proof::Workload { credential: Credential::Certificate, names, expires_at: None })
            } else {
                Ok(Proof::Secret(Digest::of(proof)))
            }
        })
    }

    /// Follows the issuer's keys until it is dropped. While they can't be read, the last ones stand.
    pub(super) async fn keep_issuer_current(&self) {
        let Some(issuer) = &self.issuer else { return };
        loop {
            tokio::time::sleep(REFRESH).await;
            match read_keys(&issuer.source).await {
                Ok(keys) if keys == issuer.trusted().keys => {}
                Ok(keys) => *issuer.trusted.write().unwrap_or_else(PoisonError::into_inner) = Trusted::new(keys),
                Err(error) => tracing::warn!(%error, "the issuer's keys were not refreshed"),
            }
        }
    }
}
