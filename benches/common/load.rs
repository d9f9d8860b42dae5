//! The one load generator: a closed loop, which keeps a fixed number of calls in flight.

use std::{
    cell::RefCell,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::task::LocalSet;
use tonic::transport::{Channel, Endpoint};

pub const IN_FLIGHT: usize = 256;
/// The HTTP/2 connections that share a load.
const CONNECTIONS: usize = 4;

#[derive(Clone, Copy)]
pub struct Timing {
    pub calls: usize,
    pub elapsed: Duration,
    pub p50: Duration,
}

impl Timing {
    pub fn rate(&self) -> f64 {
        self.calls as f64 / self.elapsed.as_secs_f64()
    }
}

/// Makes a call for each input, with one in flight on each lane. The results are in no order.
pub async fn drive<Lane: 'static, Input: 'static, Output: 'static>(
    lanes: impl IntoIterator<Item = Lane>,
    inputs: impl IntoIterator<Item = Input> + 'static,
    call: impl AsyncFn(&mut Lane, Input) -> Result<Output> + Copy + 'static,
) -> Result<(Vec<Output>, Timing)> {
    let (inputs, tasks) = (Rc::new(RefCell::new(inputs.into_iter())), LocalSet::new());
    let spawn = |mut lane| {
        let inputs = inputs.clone();
        let next = move || inputs.borrow_mut().next();
        tasks.spawn_local(async move {
            let mut done = Vec::new();
            while let Some(input) = next() {
                let sent = Instant::now();
                done.push((call(&mut lane, input).await?, sent.elapsed()));
            }
            anyhow::Ok(done)
        })
    };
    let lanes: Vec<_> = lanes.into_iter().map(spawn).collect();
    let start = Instant::now();
    tasks.await;
    let elapsed = start.elapsed();

    let (mut outputs, mut latencies) = (Vec::new(), Vec::new());
    for lane in lanes {
        for (output, latency) in lane.await?? {
            outputs.push(output);
            latencies.push(latency.as_secs_f64());
        }
    }
    let timing = Timing { calls: outputs.len(), elapsed, p50: Duration::from_secs_f64(median(latencies)) };
    Ok((outputs, timing))
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let at = |index| values.get(index).copied().unwrap_or_default();
    (at(values.len() / 2) + at(values.len().saturating_sub(1) / 2)) / 2.0
}

pub async fn channels(url: &str) -> Result<Vec<Channel>> {
    let mut channels = Vec::new();
    for _ in 0..CONNECTIONS {
        channels.push(Endpoint::from_shared(url.to_owned())?.connect().await?);
    }
    Ok(channels)
}
