//! `call`: any RPC, from its descriptor.

use std::path::Path;

use anyhow::{Context as _, Result, bail};
use prost_reflect::{DescriptorPool, DynamicMessage, MethodDescriptor};
use tonic::{Request, client::Grpc};

use super::{
    Context, Exit,
    context::{print_json, read_text},
};
use crate::{http::Dynamic, pb};

#[derive(clap::Args)]
pub struct Call {
    /// Such as Heartbeat, GateService/Heartbeat or finalgate.v1.GateService.Heartbeat
    #[arg(value_parser = method)]
    method: MethodDescriptor,
    /// The request as proto JSON, or - for standard input
    #[arg(value_name = "JSON", default_value = "{}")]
    request: String,
}

fn method(name: &str) -> Result<MethodDescriptor> {
    let pool = DescriptorPool::decode(pb::DESCRIPTORS)?;
    let all: Vec<_> = pool.services().flat_map(|service| service.methods().collect::<Vec<_>>()).collect();
    let ending = format!(".{}", name.trim_start_matches('/').replace('/', "."));
    let mut matches = all.iter().filter(|method| format!(".{}", method.full_name()).ends_with(&ending));
    match (matches.next(), matches.next()) {
        (Some(method), None) => Ok(method.clone()),
        (Some(one), Some(other)) => bail!("it could be {} or {}", one.full_name(), other.full_name()),
        (None, _) => bail!("the methods are {}", all.iter().map(|method| method.name()).collect::<Vec<_>>().join(", ")),
    }
}

impl Call {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let Self { method, request } = self;
        let text = if request == "-" { read_text(Path::new("-"))? } else { request };
        let mut json = serde_json::Deserializer::from_str(&text);
        let request = (DynamicMessage::deserialize(method.input(), &mut json))
            .and_then(|request| json.end().map(|()| request))
            .with_context(|| format!("the JSON is not a {}", method.input().name()))?;

        let service = method.parent_service();
        let role = match (service.name(), method.name()) {
            ("AdminService", _) | (_, "SetFacts") => "ADMIN",
            ("ReviewService", _) => "REVIEWER",
            (_, "WatchRuns" | "WaitIntent") => "WORKER",
            ("AuditService", _) => "AUDITOR",
            _ => "WORKER",
        };
        let mut grpc = Grpc::new(context.client(role)?.transport());
        grpc.ready().await?;
        // On the wire, a single reply is a stream of one.
        let path = format!("/{}/{}", service.full_name(), method.name()).parse()?;
        let mut replies =
            grpc.server_streaming(Request::new(request), path, Dynamic(method.output())).await?.into_inner();
        let mut exit = None;
        while let Some(reply) = replies.message().await? {
            let json = if method.is_server_streaming() { serde_json::to_string } else { serde_json::to_string_pretty };
            print_json(&json(&reply)?)?;
            exit = exit.filter(|exit| *exit != Exit::Done).or(Some(outcome(method.name(), &reply)?));
        }
        Ok(exit.unwrap_or(if method.is_server_streaming() { Exit::Done } else { Exit::Failed }))
    }
}

/// A script that acts when `call` succeeds must not act on a denial.
fn outcome(method: &str, reply: &DynamicMessage) -> Result<Exit> {
    Ok(match method {
        "Prepare" => Exit::of(reply.transcode_to::<pb::PrepareResponse>()?.decision.as_ref()),
        "FinalGate" => Exit::of(reply.transcode_to::<pb::FinalGateResponse>()?.decision.as_ref()),
        "FinalGateBatch" => match reply.transcode_to::<pb::FinalGateBatchResponse>()?.result {
            Some(pb::final_gate_batch_response::Result::Response(response)) => Exit::of(response.decision.as_ref()),
            _ => Exit::Failed,
        },
        "Resume" => Exit::of(reply.transcode_to::<pb::ResumeResponse>()?.decision.as_ref()),
        "QueryStatus" if !reply.transcode_to::<pb::QueryStatusResponse>()?.allowed => Exit::Denied,
        _ => Exit::Done,
    })
}
