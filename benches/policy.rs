//! The gate's work on one call's bytes and rules, with no server: `cargo bench --bench policy`.

mod common;

use std::{
    hint::black_box,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use common::{load::median, workload};
use finalgate::{
    canonical::consequence_digest,
    model::Time,
    pb,
    policy::{Call, Policy, Seen, Tool},
};
use serde_json::json;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Prints the median of five timings of 100 ms.
fn time<T>(name: &str, work: impl Fn() -> T) {
    let timings = (0..5).map(|_| {
        let (start, mut turns) = (Instant::now(), 0.0);
        while start.elapsed() < Duration::from_millis(100) {
            black_box(work());
            turns += 1.0;
        }
        start.elapsed().as_secs_f64() * 1e6 / turns
    });
    println!("{name:<44}{:>10.1} µs", median(timings));
}

fn main() -> Result<()> {
    let pb::Manifest { tools, groups, policy, principals, principal_attributes, resource_attributes, .. } =
        workload::Shape::BASE.manifest()?;
    let contract = groups.into_iter().find_map(|group| group.contract);
    let mapping = |tool: pb::ToolDefinition| pb::Mapping {
        tool: tool.name,
        input_schema: tool.input_schema,
        groups: Vec::new(),
        contract: contract.clone(),
    };
    let tools =
        tools.into_iter().map(|tool| Ok(Arc::new(Tool::compile(mapping(tool))?))).collect::<Result<Vec<_>>>()?;
    let source = pb::Policy { text: policy.unwrap_or_default(), principal_attributes, resource_attributes };
    time("compile and validate 100 rules", || Policy::compile(source.clone())?.validate(&tools));

    let (policy, facts) = (Policy::compile(source)?, workload::Shape::BASE.facts());
    let (tool, requester) = tools.first().zip(principals.first()).context("the workload is empty")?;
    let facts = [Seen { name: "record", fact: facts.first(), fresh: true }];
    for bytes in [200, 10_000, 1_000_000] {
        let arguments = json!({"amount": 1, "memo": "x".repeat(bytes - 45), "resource": "record_0"}).to_string();
        let draft = tool.draft(&arguments)?;
        let call = Call {
            tool,
            requester,
            executor: requester,
            purpose: "",
            arguments: &draft.arguments,
            evaluated: &draft.evaluated,
            facts: &facts,
            now: Time::default(),
        };
        ensure!(policy.judge(&call) == pb::Judgement { permits: vec!["rule 1".into()], ..Default::default() });
        time(&format!("draft {bytes} bytes"), || tool.draft(&arguments));
        time(&format!("judge {bytes} bytes"), || policy.judge(&call));
    }

    let rows =
        json!({"properties": {"rows": {"items": {"properties": {"id": {}, "price": {}, "count": {"default": 1}}}}}});
    let lists = Tool::compile(pb::Mapping {
        input_schema: rows.to_string(),
        contract: serde_json::from_value(
            json!({"costs": {"cents": "sum(args.rows.map(r, units(r.price, 2) * r.count))"}}),
        )?,
        ..Default::default()
    })?;
    for rows in [10, 500, 25_000] {
        let arguments = json!({"rows": vec![json!({"id": "a", "price": 19.99}); rows]}).to_string();
        ensure!(lists.draft(&arguments)?.evaluated.costs.get("cents") == Some(&(1999 * i64::try_from(rows)?)));
        time(&format!("draft {rows} rows, with a default and a sum"), || lists.draft(&arguments));
    }

    let hex = || tool.revision.clone();
    let consequence = pb::Consequence {
        mapping_revision: hex(),
        arguments_digest: hex(),
        intent_id: hex(),
        pins: vec![pb::Pin::default()],
        ..Default::default()
    };
    time("digest a consequence", || consequence_digest(&consequence).to_string());
    Ok(())
}
