//! The first page of each filter, beside an empty RPC.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use finalgate::{
    Client,
    pb::{self, Entry, Facet},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::common::{load::median, workload};

/// Each is a decision from another part of the log, whose values are then asked for.
const SAMPLES: usize = 41;

pub struct Page {
    pub filter: &'static str,
    /// The medians of the slower order, in microseconds.
    pub micros: f64,
    pub empty_rpc_micros: f64,
    pub entries: f64,
}

fn filters(sample: &Entry) -> [(&'static str, Value); 16] {
    let of = |facet| sample.values(facet);
    let requester = of(Facet::Principal).into_iter().find(|id| id.starts_with("user_"));
    let other_tool = (0..2).map(workload::tool).find(|tool| !of(Facet::Tool).contains(tool));
    [
        ("none", json!({})),
        ("decision", json!({"decisions": of(Facet::Decision)})),
        ("intent", json!({"intents": of(Facet::Intent)})),
        ("run", json!({"runs": of(Facet::Run)})),
        ("principal", json!({"principals": [requester]})),
        ("reviewer", json!({"reviewers": ["approver"]})),
        ("tool", json!({"tools": of(Facet::Tool)})),
        ("resource", json!({"resources": of(Facet::Resource)})),
        ("outcome", json!({"outcomes": ["OUTCOME_DENY"]})),
        ("reason", json!({"reasons": ["REASON_CONSENT_PENDING"]})),
        ("rule", json!({"rules": of(Facet::Rule)})),
        ("policy revision", json!({"policyRevisions": of(Facet::PolicyRevision)})),
        ("time", json!({"since": sample.at})),
        ("intent and kind", json!({"intents": of(Facet::Intent), "kinds": ["ENTRY_KIND_DECISION"]})),
        ("tool, stage and time", json!({"tools": of(Facet::Tool), "stages": ["STAGE_GATE"], "until": sample.at})),
        ("two that never meet", json!({"principals": [requester], "tools": [other_tool]})),
    ]
}

pub async fn measure(auditor: &Client) -> Result<Vec<Page>> {
    let (mut audit, mut health) = (auditor.audit(), HealthClient::new(auditor.transport()));
    let size = audit.get_checkpoint(pb::GetCheckpointRequest {}).await?.get_ref().log_size;
    let (mut samples, mut random) = (Vec::new(), StdRng::seed_from_u64(size));
    while samples.len() < SAMPLES {
        let request = pb::ExplainRequest { id: random.random_range(0..size).to_string() };
        samples
            .extend(audit.explain(request).await.ok().and_then(|found| found.into_inner().entry).as_ref().map(filters));
    }

    let mut pages = Vec::new();
    for (index, (name, _)) in samples.first().context("there is no sample")?.iter().enumerate() {
        let (mut empty, mut times, mut entries) = (Vec::new(), [Vec::new(), Vec::new()], Vec::new());
        for (_, filter) in samples.iter().filter_map(|filters| filters.get(index)) {
            for (newest_first, times) in [false, true].into_iter().zip(&mut times) {
                let request: pb::ListEntriesRequest =
                    serde_json::from_value(json!({"filter": filter, "newestFirst": newest_first}))?;
                // Each is timed straight after an empty call, so that neither is charged for waking the machine.
                health.check(HealthCheckRequest::default()).await?;
                let started = Instant::now();
                health.check(HealthCheckRequest::default()).await?;
                empty.push(started.elapsed().as_secs_f64() * 1e6);
                let started = Instant::now();
                let page = audit.list_entries(request).await?.into_inner();
                times.push(started.elapsed().as_secs_f64() * 1e6);
                ensure!(page.entries.len() == 50 || page.cursor.is_empty(), "the page by {name} was cut short");
                ensure!(
                    !page.entries.is_empty() || !["decision", "intent", "run"].contains(name),
                    "a {name} was not found"
                );
                entries.push(page.entries.len() as f64);
            }
        }
        let (micros, entries) = (times.map(median).into_iter().fold(0.0, f64::max), median(entries));
        ensure!((entries == 0.0) == name.contains("never"), "the filter by {name} found {entries} entries");
        pages.push(Page { filter: name, micros, empty_rpc_micros: median(empty), entries });
    }
    Ok(pages)
}
