//! HTTP/JSON for every unary RPC. A request is turned into its gRPC call and handed to the gRPC services in this
//! process, so it meets the same handlers, authentication and limits, and no list of methods is kept here.

mod codec;
pub mod monitor;

use std::{collections::HashMap, sync::Arc};

use axum::{
    Extension, Json, Router,
    body::{self, Body},
    extract::{Path, State},
    http::{HeaderMap, Method, StatusCode, header},
    response::{IntoResponse, Response},
    routing::any,
};
pub use codec::Dynamic;
use prost_reflect::{DescriptorPool, DynamicMessage, Kind, MessageDescriptor, MethodDescriptor};
use serde_json::{Value, json};
use tonic::{Code, Extensions, client::Grpc, metadata::MetadataMap, service::Routes};

use crate::{
    canonical,
    model::{Error, Result, limits},
    net::Peer,
    pb::{self, ErrorReason},
};

/// Text grows when it is escaped into JSON. The message that it makes is held to gRPC's limit.
const BODY_BYTES: usize = 2 * limits::MESSAGE_BYTES;
const FORWARDED: [&str; 3] = ["authorization", "traceparent", "tracestate"];

struct Bridge {
    grpc: Routes,
    methods: HashMap<String, MethodDescriptor>,
}

/// `POST /v1/METHOD`, answered by the services in `grpc`.
pub fn router(grpc: Routes) -> Result<Router> {
    let pool = DescriptorPool::decode(pb::DESCRIPTORS).map_err(|error| Error::internal(error.to_string()))?;
    let methods = pool.services().flat_map(|service| service.methods().collect::<Vec<_>>());
    let methods = methods.map(|method| (method.name().to_owned(), method)).collect();
    let bridge = Arc::new(Bridge { grpc: grpc.prepare(), methods });
    Ok(Router::new().route("/v1/{*method}", any(handle)).with_state(bridge))
}

/// The status that gRPC's own mapping gives an error's code.
pub fn status(error: &Error) -> StatusCode {
    match error.reason.code() {
        Code::InvalidArgument | Code::FailedPrecondition => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::AlreadyExists | Code::Aborted => StatusCode::CONFLICT,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

fn refusal(error: &Error) -> Response {
    let reason = error.reason.name();
    let span = error.span.as_ref().map(|span| json!({"offset": span.start, "length": span.len()}));
    let body = json!({"reason": reason, "message": error.message, "field": error.field, "span": span});
    let challenge = (error.reason == ErrorReason::Unauthenticated).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
    let pause = error.reason.is_transient().then_some([(header::RETRY_AFTER, "1")]);
    (status(error), challenge, pause, Json(json!({"error": body}))).into_response()
}

async fn handle(
    State(bridge): State<Arc<Bridge>>,
    verb: Method,
    Path(name): Path<String>,
    peer: Option<Extension<Peer>>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let response = if verb == Method::POST {
        let peer = peer.map(|Extension(peer)| peer).unwrap_or_default();
        bridge
            .call(&name, peer, &headers, body)
            .await
            .map_or_else(|error| refusal(&error), |it| Json(it).into_response())
    } else {
        let refusal = refusal(&Error::invalid("", "every method is called with POST"));
        (StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "POST")], refusal).into_response()
    };
    ([(header::CACHE_CONTROL, "no-store"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], response).into_response()
}

impl Bridge {
    async fn call(&self, name: &str, peer: Peer, headers: &HeaderMap, body: Body) -> Result<DynamicMessage> {
        let method = self.methods.get(name).ok_or_else(|| Error::not_found("method", name))?;
        if method.is_server_streaming() || method.is_client_streaming() {
            return Err(Error::invalid("", format!("{name} is a stream, which takes gRPC")));
        }
        let bytes = body::to_bytes(body, BODY_BYTES).await.map_err(|_| {
            Error::new(ErrorReason::LimitExceeded, format!("the body broke off, or has more than {BODY_BYTES} bytes"))
        })?;
        let message = read(&method.input(), &bytes)?;

        let forwarded = headers.iter().filter(|(name, _)| FORWARDED.contains(&name.as_str()));
        let metadata =
            MetadataMap::from_headers(forwarded.map(|(name, value)| (name.clone(), value.clone())).collect());
        let mut request = tonic::Request::from_parts(metadata, Extensions::new(), message);
        request.extensions_mut().insert(peer);
        let path = format!("/{}/{name}", method.parent_service().full_name());
        let path = path.parse().map_err(|_| Error::internal("a method's name is not a path"))?;
        let mut grpc = Grpc::new(self.grpc.clone()).max_decoding_message_size(usize::MAX);
        Ok(grpc.unary(request, path, Dynamic(method.output())).await?.into_inner())
    }
}

/// Reads proto JSON that has only one reading. No body at all is the empty message.
fn read(kind: &MessageDescriptor, bytes: &[u8]) -> Result<DynamicMessage> {
    let text = str::from_utf8(bytes).map_err(|_| Error::new(ErrorReason::InvalidJson, "the body is not UTF-8"))?;
    let value = canonical::parse_within(if text.trim().is_empty() { "{}" } else { text }, BODY_BYTES)?;
    spelt_once(kind, &value)?;
    let mut track = serde_path_to_error::Track::new();
    DynamicMessage::deserialize(kind.clone(), serde_path_to_error::Deserializer::new(value, &mut track))
        .map_err(|error| Error::invalid(track.path().to_string().trim_start_matches('.'), unquoted(&error)))
}

/// Serde quotes a value that doesn't fit, and that may be a secret.
fn unquoted(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let expected = message.rsplit_once(", expected ").filter(|_| message.starts_with("invalid "));
    expected.map(|(_, expected)| format!("expected {expected}")).unwrap_or_else(|| message.clone())
}

/// Proto JSON takes both `intent_id` and `intentId`, and the library would let one silently replace the other.
fn spelt_once(kind: &MessageDescriptor, value: &Value) -> Result<()> {
    for field in kind.fields() {
        let (given, other) = (value.get(field.json_name()), value.get(field.name()));
        if given.is_some() && other.is_some() && field.name() != field.json_name() {
            return Err(Error::invalid(field.name(), format!("is also given as {}", field.json_name())));
        }
        let (Some(value), Kind::Message(inner)) = (given.or(other), field.kind()) else { continue };
        let checked = match value {
            Value::Array(items) => items.iter().try_for_each(|item| spelt_once(&inner, item)),
            Value::Object(entries) if field.is_map() => match inner.map_entry_value_field().kind() {
                Kind::Message(inner) => entries.values().try_for_each(|item| spelt_once(&inner, item)),
                _ => Ok(()),
            },
            _ => spelt_once(&inner, value),
        };
        checked.map_err(|error| error.at(field.name()))?;
    }
    Ok(())
}
