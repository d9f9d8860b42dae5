//! Signing in and out, and requests from other sites.

use finalgate::{grpc, model::Span, service::Site};
use tokio_util::sync::CancellationToken;

use super::*;

async fn link(world: &World) -> (String, String) {
    let url = ok(world.reviewer.review().create_sign_in_link(pb::CreateSignInLinkRequest {}).await).url;
    (url.split_once("code=").unwrap().1.to_owned(), url)
}

#[tokio::test]
async fn a_session_works_on_every_replica_until_it_is_signed_out() {
    let world = World::new().await;
    let (here, replica) = (Visitor::reviewer(&world).await, world.replica(&world.keys).await);
    assert!(!here.cookie.contains(&world.tokens[2]));
    let there = Visitor { url: replica.url.clone(), ..here.clone() };
    assert!(there.is_signed_in().await);
    assert!(there.post("/sign-out", &[]).await.header("set-cookie").contains("Max-Age=0"));
    assert!(!here.is_signed_in().await);
    ok(world.reviewer.review().get_caller(pb::GetCallerRequest {}).await);
}

#[tokio::test]
async fn a_session_ends_with_its_token_its_principal_or_its_time() {
    let shop = shop().await;
    shop.person("ana", &[]).await;
    let token = shop.token("ana", &[Grant::Reviewer]).await;
    let visitor = Visitor::signed_in(&shop.url, &token.secret).await;
    ok(shop.admin.admin().revoke_token(pb::RevokeTokenRequest { id: token.token.unwrap().id }).await);
    assert!(!visitor.is_signed_in().await);

    let visitor = Visitor::signed_in(&shop.url, &shop.token("ana", &[Grant::Reviewer]).await.secret).await;
    for status in ["PRINCIPAL_STATUS_SUSPENDED", "PRINCIPAL_STATUS_ACTIVE"] {
        shop.directory(message!("statuses": [{"principal": "ana", "status": status}])).await;
        assert!(!visitor.is_signed_in().await);
    }

    let visitor = Visitor::reviewer(&shop).await;
    shop.wait(8 * 3600 - 60).await;
    assert!(visitor.is_signed_in().await);
    shop.wait(60).await;
    assert!(!visitor.is_signed_in().await);
    shop.sweep().await;
    let left = sqlx::query_scalar("select count(*) from state where key like 'token/%' and queue = 'timers'");
    let left: i64 = left.fetch_one(&mut shop.sql().await).await.unwrap();
    assert_eq!(left, 0);
}

#[tokio::test]
async fn a_link_survives_being_fetched_and_signs_in_once() {
    let world = World::new().await;
    let ((code, path), visitor) = (link(&world).await, Visitor::new(&world.url));
    for _ in 0..20 {
        assert_eq!(visitor.get(&path).await.says(200, "as reviewer").header("set-cookie"), "");
    }
    let holder = world.admin.with_token(&code).unwrap();
    let listed = holder.review().list_questions(pb::ListQuestionsRequest::default()).await;
    assert_eq!(refused(listed), ErrorReason::GrantMissing);

    let fields = [("token", code.as_str())];
    let (one, other) = tokio::join!(visitor.post("/sign-in", &fields), visitor.post("/sign-in", &fields));
    assert_eq!((one.status.min(other.status), one.status.max(other.status)), (303, 401));
    visitor.get(&path).await.says(401, "has been used or has expired");

    let (_, path) = link(&world).await;
    world.advance(Span::seconds(15 * 60)).await;
    visitor.get(&path).await.says(401, "has been used or has expired");
}

#[tokio::test]
async fn a_session_has_only_the_grants_of_the_pages_and_cannot_renew_itself() {
    let world = World::in_memory().await;
    let session = ok(world.admin.review().create_session(pb::CreateSessionRequest {}).await);
    assert_eq!(session.token.unwrap().grants().collect::<Vec<_>>(), [Grant::Admin]);
    let mut review = world.admin.with_token(&session.secret).unwrap().review();
    assert_eq!(refused(review.create_session(pb::CreateSessionRequest {}).await), ErrorReason::NotEntitled);
    assert_eq!(refused(review.create_sign_in_link(pb::CreateSignInLinkRequest {}).await), ErrorReason::NotEntitled);
    assert_eq!(refused(world.admin.review().end_session(pb::EndSessionRequest {}).await), ErrorReason::WrongState);
    let reply = Visitor::new(&world.url).post("/sign-in", &[("token", &world.tokens[1])]).await;
    assert!(!reply.says(403, "needs the reviewer, auditor or admin grant").body.contains(&world.tokens[1]));
}

#[tokio::test]
async fn signing_in_leads_on_only_to_this_site() {
    let world = World::in_memory().await;
    let (visitor, token) = (Visitor::new(&world.url), format!(" {}\r\n", world.tokens[2]));
    assert_eq!(visitor.get("/runs/r?cursor=1").await.header("location"), "/sign-in?next=%2Fruns%2Fr%3Fcursor%3D1");
    let away = ["//a.example", "/\\a.example", "/\t/a.example", "https://a.example", ""].map(|next| (next, "/"));
    for (next, location) in away.into_iter().chain([("/runs/r?cursor=1", "/runs/r?cursor=1")]) {
        assert_eq!(visitor.post("/sign-in", &[("token", &token), ("next", next)]).await.header("location"), location);
    }
}

#[tokio::test]
async fn a_form_from_another_site_changes_nothing_and_cookies_are_locked_down() {
    let shop = shop().await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let service = shop.service.clone().with_site(Site { url: "https://gate.example".to_owned(), provider: None });
    tokio::spawn(grpc::serve(service, listener, CancellationToken::new()));

    let reply = Visitor::new(&url).post("/sign-in", &[("token", &shop.tokens[2])]).await;
    for part in ["__Host-", "HttpOnly", "Secure", "SameSite=Lax", "Path=/"] {
        assert!(reply.header("set-cookie").contains(part), "{part}");
    }
    let (visitor, intent) = (Visitor::signed_in(&url, &shop.tokens[2]).await, shop.prepare(json!({"amount": 5})).await);
    let path = format!("{}/answer", page_of(&intent));
    let form = || visitor.form(&path, &[("digest", &intent.digest), ("choice", "CHOICE_CONFIRM")]);
    let foreign = [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "https://gate.example.org"),
        ("origin", "null"),
        ("accept", "*/*"),
    ];
    for (name, value) in foreign {
        Reply::to(form().header(name, value)).await.says(403, "not sent from");
    }
    assert_eq!(shop.state(&intent).await, IntentState::WaitingForConsent);
    assert_eq!(Reply::to(form().header("origin", "https://gate.example")).await.status, 303);
    assert_eq!(shop.state(&intent).await, IntentState::Ready);
}
