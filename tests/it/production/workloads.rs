//! Tokens that are bound to a client certificate or a JWT.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use ed25519_dalek::{Signer, SigningKey};
use finalgate::client::Security;
use hmac::{Hmac, KeyInit, Mac};

use super::{
    pki::{Authority, showing},
    *,
};

const REFUSED: Result<String, ErrorReason> = Err(ErrorReason::Unauthenticated);

async fn bound_to(world: &World, workload: &str) -> pb::CreateTokenResponse {
    let request: pb::CreateTokenRequest =
        message!("token": {"principal": "worker", "grants": [Grant::Worker], "workload": workload});
    ok(world.admin.admin().create_token(request).await)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_bound_to_a_certificate_works_with_that_name_alone_until_it_is_revoked() {
    const NAME: &str = "spiffe://example.org/payments";
    let (world, authority) = (World::new().await, Authority::new());
    let flags =
        format!("{} --tls-client-optional --tls-client-ca {}", authority.server_flags(), authority.file().display());
    let (gate, made) =
        (Served::start(&deployment(&world), &flags), bound_to(&world, &format!("certificate:{NAME}")).await);
    let with = async |name: &str, token: &str| {
        whoami(&Client::secured(&gate.url, token, &showing(authority.issue(name), authority.trusted())).unwrap()).await
    };
    assert_eq!(with(NAME, &made.secret).await.unwrap(), "worker");
    assert_eq!(
        with("payments.test", &bound_to(&world, "certificate:payments.test").await.secret).await.unwrap(),
        "worker"
    );
    assert_eq!(with("spiffe://example.org/payments2", &made.secret).await, REFUSED);
    assert_eq!(whoami(&Client::secured(&gate.url, &made.secret, &authority.trusted()).unwrap()).await, REFUSED);
    // Neither kind of proof stands in for another.
    assert_eq!(with(NAME, &made.secret.replace(".certificate", ".")).await, REFUSED);
    assert_eq!(with(NAME, &format!("{}.certificate", world.tokens[1].rsplit_once('.').unwrap().0)).await, REFUSED);
    assert_eq!(
        with(NAME, &bound_to(&world, &format!("jwt:{NAME}")).await.secret.replace(".jwt", ".certificate")).await,
        REFUSED
    );

    let pem = authority.issue(NAME).map(|file| fs::read(file).unwrap()).concat();
    outbound::client().unwrap();
    let http = (reqwest::Client::builder().http1_only().identity(reqwest::Identity::from_pem(&pem).unwrap()))
        .tls_certs_only([reqwest::Certificate::from_pem(&fs::read(authority.file()).unwrap()).unwrap()]);
    let over_http = http.build().unwrap().post(format!("{}/v1/GetCaller", gate.url)).bearer_auth(&made.secret).send();
    assert_eq!(over_http.await.unwrap().status(), 200);

    ok(world.admin.admin().revoke_token(pb::RevokeTokenRequest { id: made.token.unwrap().id }).await);
    assert_eq!(with(NAME, &made.secret).await, REFUSED);
    let request: pb::CreateTokenRequest =
        message!("token": {"principal": "worker", "grants": [Grant::Worker], "workload": NAME});
    assert_eq!(answer(world.admin.admin().create_token(request).await).unwrap_err().field, "token.workload");
}

fn unsigned(header: Value, changes: Value) -> String {
    let now = jiff::Timestamp::now().as_second();
    let mut claims = json!({"iss": "https://cluster.test", "aud": ["finalgate"], "sub": "payments", "exp": now + 600});
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    [header, claims].map(|part| BASE64.encode(part.to_string())).join(".")
}

/// `signer` and `named` are the seeds of the key that signs and of the key that the header names.
fn jwt(signer: u8, named: u8, changes: Value) -> String {
    let text = unsigned(json!({"alg": "EdDSA", "kid": named.to_string()}), changes);
    format!("{text}.{}", BASE64.encode(SigningKey::from_bytes(&[signer; 32]).sign(text.as_bytes()).to_bytes()))
}

fn key_set(seed: u8) -> String {
    let x = BASE64.encode(SigningKey::from_bytes(&[seed; 32]).verifying_key());
    let public = json!({"kty": "OKP", "crv": "Ed25519", "kid": seed.to_string(), "x": x});
    json!({"keys": [public, {"kty": "oct", "kid": "shared", "k": BASE64.encode([7; 32])}]}).to_string()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_bound_to_a_jwt_takes_only_a_current_one_from_the_issuer_for_its_subject() {
    let (world, keys, file) = (World::new().await, NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
    fs::write(&keys, key_set(1)).unwrap();
    let gate = Served::start(
        &deployment(&world),
        &format!("--jwt-issuer https://cluster.test --jwt-keys {}", keys.path().display()),
    );
    let token = bound_to(&world, "jwt:payments").await.secret;
    let with = async |jwt: &str| whoami(&gate.client(&format!("{token}.{jwt}"))).await;
    let good = jwt(1, 1, json!({}));
    assert_eq!(with(&good).await.unwrap(), "worker");
    assert_eq!(whoami(&world.worker.with_token(&format!("{token}.{good}")).unwrap()).await, REFUSED);

    let now = jiff::Timestamp::now().as_second();
    let wrong = [
        json!({"sub": "reports"}),
        json!({"aud": "elsewhere"}),
        json!({"aud": null}),
        json!({"iss": "https://other.test"}),
        json!({"iss": null}),
        json!({"exp": now - 2}),
        json!({"exp": null}),
        json!({"nbf": now + 300}),
    ];
    let shared = unsigned(json!({"alg": "HS256", "kid": "shared"}), json!({}));
    let mac = Hmac::<sha2::Sha256>::new_from_slice(&[7; 32]).unwrap().chain_update(&shared).finalize().into_bytes();
    let forged = [
        jwt(2, 1, json!({})),
        unsigned(json!({"alg": "none", "kid": "1"}), json!({})) + ".",
        format!("{shared}.{}", BASE64.encode(mac)),
        String::new(),
    ];
    for jwt in wrong.map(|changes| jwt(1, 1, changes)).into_iter().chain(forged) {
        assert_eq!(with(&jwt).await, REFUSED, "{jwt}");
    }

    // The issuer's key and the workload's file are both renewed under running processes.
    fs::write(&file, format!("{good}\n")).unwrap();
    let renewing =
        Client::secured(&gate.url, &token, &Security { jwt_file: Some(file.path().into()), ..Default::default() })
            .unwrap();
    assert!(whoami(&renewing).await.is_ok());
    fs::write(&keys, key_set(2)).unwrap();
    until("the old key is dropped", async || whoami(&renewing).await == REFUSED).await;
    fs::write(&file, jwt(2, 2, json!({}))).unwrap();
    until("the new JWT is read", async || whoami(&renewing).await.is_ok()).await;
    world.advance(finalgate::model::Span::seconds(601)).await;
    assert_eq!(whoami(&renewing).await, REFUSED);
}
