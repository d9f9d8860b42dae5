//! The gate at ten times its capacity.

use std::{fs, time::Duration};

use anyhow::{Result, bail, ensure};
use finalgate::{
    Client,
    model::{Error, limits::BATCH_CALLS},
    pb::{self, ErrorReason, final_gate_batch_response::Result as Answer},
};
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, interval, sleep};

use crate::{
    Options,
    common::{
        gate::Gate,
        life::{self, Intent},
        load::{IN_FLIGHT, Load, Timing},
    },
    peers::BATCHED_IN_FLIGHT,
    results::Results,
};

/// Sends one batch, and gives back the calls that were shed.
async fn offer(worker: Client, intents: Vec<Intent>) -> Result<Vec<Intent>> {
    let calls = intents.iter().map(|it| pb::BatchedCall { request: Some(it.request()), ..Default::default() });
    let mut answers = match worker.gate().final_gate_batch(pb::FinalGateBatchRequest { calls: calls.collect() }).await {
        Ok(answers) => answers.into_inner(),
        Err(status) => {
            ensure!(Error::from(status.clone()).reason == ErrorReason::Overloaded, status);
            return Ok(intents);
        }
    };
    let mut shed = Vec::new();
    for intent in intents {
        match answers.message().await?.and_then(|answer| answer.result) {
            Some(Answer::Response(response)) => drop(intent.allowed(*response)?),
            Some(Answer::Failure(failure)) if failure.reason() == ErrorReason::Overloaded => shed.push(intent),
            other => bail!("a call was neither allowed nor shed: {other:?}"),
        }
    }
    Ok(shed)
}

/// An open loop that ignores the hint to wait: a call that is shed goes back among those to offer. It stops while
/// there are still plenty, and gives the rate that it really offered.
async fn offer_at(gate: &Gate, mut intents: Vec<Intent>, rate: f64) -> Result<(f64, Timing)> {
    let (total, started, mut offered) = (intents.len(), Instant::now(), 0);
    let (mut ticks, mut batches) =
        (interval(Duration::from_secs_f64(BATCH_CALLS as f64 / rate)), FuturesUnordered::new());
    while intents.len() >= BATCH_CALLS {
        tokio::select! {
            biased;
            Some(shed) = batches.next() => intents.extend::<Vec<_>>(shed?),
            _ = ticks.tick() => {
                let batch = intents.split_off(intents.len() - BATCH_CALLS);
                batches.push(offer(gate.seat(offered / BATCH_CALLS).worker.clone(), batch));
                offered += BATCH_CALLS;
            }
        }
    }
    let offered = offered as f64 / started.elapsed().as_secs_f64();
    while let Some(shed) = batches.next().await {
        intents.extend(shed?);
    }
    Ok((offered, Timing { calls: total - intents.len(), elapsed: started.elapsed(), ..Timing::default() }))
}

pub async fn flood(options: &Options, results: &mut Results) -> Result<()> {
    let (count, gate, mut offered) = (options.count(), Gate::start().await?, Vec::new());
    // Linux then counts the gate's peak from here.
    fs::write(format!("/proc/{}/clear_refs", gate.process.pid()), "5")?;
    for _ in 0..options.rounds {
        for (name, callers) in [("unary", IN_FLIGHT), ("unary, 10 times the callers", 10 * IN_FLIGHT)] {
            results.on(&gate, name, life::final_gate(gate.confirmed(count).await?, Load::closed(callers))).await?;
        }
        let batched = life::final_gate_batched(gate.confirmed(count).await?, Load::closed(BATCHED_IN_FLIGHT));
        results.on(&gate, "batched", batched).await?;

        let (intents, top) = (gate.confirmed(3 * count).await?, results.rate("batched"));
        let revocation = async {
            sleep(Duration::from_secs(1)).await;
            let suspension = serde_json::json!({"principal": "records", "status": "PRINCIPAL_STATUS_SUSPENDED"});
            let request = pb::UpdateDirectoryRequest {
                statuses: vec![serde_json::from_value(suspension)?],
                ..Default::default()
            };
            let sent = Instant::now();
            gate.admin.admin().update_directory(request).await?;
            anyhow::Ok(sent.elapsed())
        };
        let flooded = async {
            let ((offered, timing), took) = tokio::try_join!(offer_at(&gate, intents, 10.0 * top), revocation)?;
            Ok(((offered / top, took), timing))
        };
        let (times, took) = results.on(&gate, "batched, 10 times the rate", flooded).await?;
        offered.push(times);
        results.note_latency("revocation", took);
    }
    let batched = life::final_gate_batched(gate.confirmed(count).await?, Load::closed(BATCHED_IN_FLIGHT));
    results.on(&gate, "batched, afterwards", batched).await?;

    results.note(format!("The floods offered {offered:.1?} times the gate's top rate."));
    results.note(format!("A suspension sent during a flood took {:.0} ms.", results.latency("revocation")));
    results.note(format!("The gate held {:.0} MiB at its peak.", gate.process.memory("VmHWM")?));
    results.ratio("ten_times_the_callers", results.rate("unary, 10 times the callers") / results.rate("unary"));
    results.ratio("ten_times_the_rate", results.rate("batched, 10 times the rate") / results.rate("batched"));
    results.ratio("after_the_flood", results.rate("batched, afterwards") / results.rate("batched"));
    Ok(())
}
