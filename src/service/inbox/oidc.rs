//! Signing in through an OpenID Connect provider, by the authorization code flow with PKCE.
//!
//! The state, the nonce and the verifier all derive from one random seed that the browser keeps, so any replica can
//! finish what another began, and nothing is stored for someone who never comes back.

use openidconnect::{
    AsyncHttpClient, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet,
    EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier,
    RedirectUrl, Scope, TokenResponse,
    core::{CoreAuthenticationFlow, CoreClient, CoreProviderMetadata, CoreUserInfoClaims},
};

use crate::{
    canonical::Digest,
    model::{Error, Result, limits},
    notify::outbound,
    pb::ErrorReason,
    rules::{commands::sessions, state::Wants},
    service::{Founding, Service, generate_key},
};

/// The claim whose value is the id of a principal.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Claim {
    Sub,
    /// Only if the provider has verified it
    Email,
}

pub struct Provider {
    issuer: IssuerUrl,
    client_id: ClientId,
    client_secret: Option<ClientSecret>,
    tenant: String,
    claim: Claim,
    http: Http,
}

type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

struct Http(reqwest::Client);

impl<'c> AsyncHttpClient<'c> for Http {
    type Error = Error;
    type Future = futures_util::future::BoxFuture<'c, Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        let failed = |error| Error::new(ErrorReason::Unavailable, outbound::cause(&error));
        Box::pin(async move {
            outbound::address("the provider's endpoint", &request.uri().to_string())?;
            let response = self.0.execute(request.try_into().map_err(failed)?).await.map_err(failed)?;
            let mut head = HttpResponse::default();
            (*head.status_mut(), *head.headers_mut()) = (response.status(), response.headers().clone());
            let body = response.bytes().await.map_err(failed)?;
            Ok(head.map(|_| body.into()))
        })
    }
}

/// The cause is for the operator, and goes to the log.
fn failed<E: std::error::Error>(reason: ErrorReason, message: &'static str) -> impl Fn(E) -> Error {
    move |error| {
        tracing::warn!(%error, cause = error.source().map(ToString::to_string), "{message}");
        Error::new(reason, message)
    }
}

fn derived(seed: &str, purpose: &str) -> String {
    Digest::of(format!("{purpose}/{seed}")).to_string()
}

impl Provider {
    pub fn new(
        issuer: &str,
        client_id: &str,
        client_secret: Option<String>,
        tenant: &str,
        claim: Claim,
    ) -> Result<Self> {
        outbound::address("--oidc-issuer", issuer)?;
        Founding::admin(tenant).check().map_err(|error| Error::invalid("--oidc-tenant", error.message))?;
        Ok(Self {
            issuer: IssuerUrl::new(issuer.to_owned()).map_err(|it| Error::invalid("--oidc-issuer", it.to_string()))?,
            client_id: ClientId::new(client_id.to_owned()),
            client_secret: client_secret.map(ClientSecret::new),
            tenant: tenant.to_owned(),
            claim,
            http: Http(outbound::client()?),
        })
    }

    /// Asks the provider each time, so that its keys are never out of date and its being down stops nothing else.
    async fn client(&self, site: &str) -> Result<Client> {
        let metadata = (CoreProviderMetadata::discover_async(self.issuer.clone(), &self.http).await)
            .map_err(failed(ErrorReason::Unavailable, "the identity provider's configuration can't be read"))?;
        let back = (RedirectUrl::new(format!("{site}/sign-in/callback")))
            .map_err(failed(ErrorReason::Internal, "the gate has no public URL"))?;
        let client = CoreClient::from_provider_metadata(metadata, self.client_id.clone(), self.client_secret.clone());
        Ok(client.set_redirect_uri(back))
    }

    /// The id of the principal that the provider vouches for.
    async fn identify(&self, site: &str, seed: &str, code: &str) -> Result<String> {
        const DENIED: ErrorReason = ErrorReason::NotEntitled;
        let client = self.client(site).await?;
        let exchange = (client.exchange_code(AuthorizationCode::new(code.to_owned())))
            .map_err(failed(DENIED, "the identity provider has no token endpoint"))?
            .set_pkce_verifier(PkceCodeVerifier::new(derived(seed, "verifier")));
        let tokens = (exchange.request_async(&self.http).await)
            .map_err(failed(DENIED, "the identity provider did not accept the sign-in"))?;
        let token = tokens.id_token().ok_or_else(|| Error::not_entitled("the identity provider gave no ID token"))?;
        let claims = (token.claims(&client.id_token_verifier(), &Nonce::new(derived(seed, "nonce"))))
            .map_err(failed(DENIED, "the identity provider's ID token is not valid"))?;
        if self.claim == Claim::Sub {
            return Ok(claims.subject().to_string());
        }

        let (mut email, mut verified) = (claims.email().cloned(), claims.email_verified());
        // A provider may keep all but the subject out of an ID token that comes with an access token.
        if email.is_none() || verified.is_none() {
            let request = (client.user_info(tokens.access_token().clone(), Some(claims.subject().clone())))
                .map_err(failed(DENIED, "the identity provider gives no verified email address"))?;
            let user: CoreUserInfoClaims = (request.request_async(&self.http).await)
                .map_err(failed(DENIED, "the identity provider did not describe the user"))?;
            (email, verified) = (user.email().cloned(), user.email_verified());
        }
        let email = email.filter(|_| verified == Some(true)).map(String::from);
        email.ok_or_else(|| Error::not_entitled("the identity provider has not verified your email address"))
    }
}

impl Service {
    fn provider(&self) -> Result<&Provider> {
        self.site.provider.as_ref().ok_or_else(|| Error::new(ErrorReason::NotFound, "no identity provider is set up"))
    }

    /// Where to send the browser, and the seed for it to keep.
    pub async fn begin_sign_in(&self) -> Result<(String, String)> {
        let (provider, seed) = (self.provider()?, generate_key());
        let client = provider.client(&self.site.url).await?;
        let (state, nonce) = (CsrfToken::new(derived(&seed, "state")), Nonce::new(derived(&seed, "nonce")));
        let verifier = PkceCodeVerifier::new(derived(&seed, "verifier"));
        let (url, ..) = (client.authorize_url(CoreAuthenticationFlow::AuthorizationCode, || state, || nonce))
            .add_scopes((provider.claim == Claim::Email).then(|| Scope::new("email".to_owned())))
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&verifier))
            .url();
        Ok((url.into(), seed))
    }

    /// Gives a session's secret.
    pub async fn finish_sign_in(&self, seed: &str, state: &str, code: &str) -> Result<String> {
        let provider = self.provider()?;
        if seed.is_empty() || state != derived(seed, "state") {
            return Err(Error::not_entitled("this sign-in was not begun in this browser, or took too long"));
        }
        let (id, secret) = (provider.identify(&self.site.url, seed, code).await?, generate_key());
        limits::name("the provider's claim", &id)?;
        let admitted = self.engine.submit(&provider.tenant, Wants::default(), Default::default(), move |tx| {
            sessions::admit(tx, &id, &secret)
        });
        Ok(admitted.await?.secret)
    }
}
