//! Workers, reviewers and admins on three gates, while things break. `docs/operations.md` describes the suite.
//!
//! It is a binary of its own so that a long run can be built with optimizations in little time.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing, clippy::panic, reason = "tests")]

mod admin;
mod checker;
mod history;
#[path = "../it/support/node.rs"]
mod node;
mod providers;
mod stage;
#[path = "../it/support/switchboard.rs"]
mod switchboard;
mod worker;

use std::{collections::BTreeMap, env, time::Instant};

use checker::Violation;
use rand::{SeedableRng, rngs::StdRng};
use stage::{Fault, Plan, Stage};

/// Two runs at once would starve each other.
static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn no_guarantee_breaks_under_faults() {
    let _turn = ONE_AT_A_TIME.lock().await;
    let (calls, faults) = (setting("FINALGATE_FAULT_CALLS", 2000), setting("FINALGATE_FAULTS", 12));
    let plan = Plan { seed: setting("FINALGATE_SEED", 1), calls, careless_workers: false };
    let (mut stage, mut random) = (Stage::set(plan).await, StdRng::seed_from_u64(plan.seed));
    let (started, mut made) = (Instant::now(), BTreeMap::new());
    for (fault, number) in Fault::schedule(faults, &mut random).into_iter().zip(1..) {
        stage.until_calls(calls * number / (faults + 1)).await;
        eprintln!("{:.0?}, {} calls: {fault:?}", started.elapsed(), stage.calls());
        stage.cause(fault, &mut random).await;
        *made.entry(fault).or_insert(0) += 1;
    }
    // Whatever the last fault was, the gates must get over it.
    stage.until_calls(calls.max(stage.calls() + 200)).await;
    let history = stage.close(true).await;

    let (violations, seen) = checker::check(&history);
    eprintln!("{plan:?} took {:.0?}.\nFaults: {made:?}\n{seen:#?}", started.elapsed());
    assert_eq!(violations, BTreeMap::new());
    // Each check must have had something to get wrong.
    let checker::Seen { further_attempts, revocations, refused_after_revocation, budgets_used_up, effects, .. } = seen;
    for count in [further_attempts, revocations, refused_after_revocation, budgets_used_up, effects] {
        assert!(count > 0, "{seen:#?}");
    }
}

/// Each of these edits takes a guard out of `commit_batch`.
const PLANTED: [(&str, &str); 4] = [
    ("if landing > 1 then", "if false then"),
    ("coalesce(loaded_at,", "coalesce(null,"),
    ("case when new_epoch then", "case when false then"),
    ("amount = new.delta + least", "amount = least"),
];
/// The database also loses some decisions, and lets a second row take the place of the first.
const LOSSES: &str = "
    create function lose() returns trigger language plpgsql as 'begin return null; end';
    create trigger lose before insert on log for each row when (new.seq % 97 = 96) execute function lose();
    create function overwrite() returns trigger language plpgsql
        as 'begin delete from state where tenant = new.tenant and key = new.key; return new; end';
    create trigger overwrite before insert on state for each row execute function overwrite();";

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_catches_every_kind_of_planted_bug() {
    let _turn = ONE_AT_A_TIME.lock().await;
    let mut stage = Stage::set(Plan { seed: 2, calls: 1500, careless_workers: true }).await;
    let mut source = stage.primary.sql("select pg_get_functiondef('commit_batch'::regproc)");
    for (guard, without) in PLANTED {
        assert!(source.contains(guard), "{guard}");
        source = source.replace(guard, without);
    }
    stage.primary.sql(&format!("{source}; {LOSSES}"));
    stage.until_calls(stage.calls() + 1500).await;
    stage.until_revocations(6).await;

    use Violation::*;
    let found = Vec::from_iter(checker::check(&stage.close(false).await).0.into_keys());
    let all =
        [ReceiptUsedTwice, EffectWithoutAllow, EffectTwice, AllowAfterRevocation, BudgetOverdrawn, DecisionMissing];
    assert!(all.iter().all(|kind| found.contains(kind)), "{found:?}");
}

#[tokio::test]
#[ignore = "the other tests start this in processes of its own"]
async fn worker_process() {
    if let Ok(orders) = env::var(worker::ORDERS) {
        worker::work(serde_json::from_str(&orders).unwrap()).await;
    }
}
