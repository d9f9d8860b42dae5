//! The one load generator.

use std::{cell::RefCell, iter, net::SocketAddr, rc::Rc, time::Duration};

use anyhow::Result;
use tokio::{
    task::LocalSet,
    time::{Instant, sleep_until},
};
use tonic::transport::{Channel, Endpoint};

pub const IN_FLIGHT: usize = 256;
/// The HTTP/2 connections that share a load, unless there are more servers than that.
const CONNECTIONS: usize = 4;

#[derive(Clone, Copy)]
pub struct Load {
    /// The most at once.
    pub in_flight: usize,
    /// For an open loop: the calls a second. Without it, each call follows the last at once.
    pub rate: Option<f64>,
}

#[derive(Clone, Copy, Default)]
pub struct Timing {
    pub calls: usize,
    pub elapsed: Duration,
    pub p50: Duration,
    pub p99: Duration,
}

impl Timing {
    pub fn rate(&self) -> f64 {
        self.calls as f64 / self.elapsed.as_secs_f64()
    }
}

impl Load {
    pub fn closed(in_flight: usize) -> Self {
        Self { in_flight, rate: None }
    }

    pub async fn run<Input: 'static, Output: 'static>(
        self,
        inputs: Vec<Input>,
        call: impl AsyncFn(Input) -> Result<Output> + Copy + 'static,
    ) -> Result<(Vec<Output>, Timing)> {
        drive(iter::repeat_n((), self.in_flight), inputs, self.rate, async move |(), input| call(input).await).await
    }
}

/// Makes a call for each input, with one in flight on each lane. The results are in no order.
///
/// At a `rate`, a call's latency counts from when it was due, even if no lane was free then.
pub async fn drive<Lane: 'static, Input: 'static, Output: 'static>(
    lanes: impl IntoIterator<Item = Lane>,
    inputs: impl IntoIterator<Item = Input> + 'static,
    rate: Option<f64>,
    call: impl AsyncFn(&mut Lane, Input) -> Result<Output> + Copy + 'static,
) -> Result<(Vec<Output>, Timing)> {
    let (inputs, tasks) = (Rc::new(RefCell::new(inputs.into_iter().enumerate())), LocalSet::new());
    let start = Instant::now();
    let spawn = |mut lane| {
        let inputs = inputs.clone();
        let next = move || inputs.borrow_mut().next();
        tasks.spawn_local(async move {
            let mut done = Vec::new();
            while let Some((number, input)) = next() {
                let due = rate.map(|rate| start + Duration::from_secs_f64(number as f64 / rate));
                if let Some(due) = due {
                    sleep_until(due).await;
                }
                let sent = due.unwrap_or_else(Instant::now);
                done.push((call(&mut lane, input).await?, sent.elapsed()));
            }
            anyhow::Ok(done)
        })
    };
    let lanes: Vec<_> = lanes.into_iter().map(spawn).collect();
    tasks.await;
    let elapsed = start.elapsed();

    let (mut outputs, mut latencies) = (Vec::new(), Vec::new());
    for lane in lanes {
        for (output, latency) in lane.await?? {
            outputs.push(output);
            latencies.push(latency);
        }
    }
    latencies.sort_unstable();
    let [p50, p99] = [50, 99].map(|p| latencies.get(latencies.len() * p / 100).copied().unwrap_or_default());
    let timing = Timing { calls: outputs.len(), elapsed, p50, p99 };
    Ok((outputs, timing))
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let at = |index| values.get(index).copied().unwrap_or_default();
    (at(values.len() / 2) + at(values.len().saturating_sub(1) / 2)) / 2.0
}

pub async fn channels(servers: &[SocketAddr]) -> Result<Vec<Channel>> {
    let mut channels = Vec::new();
    for address in servers.iter().cycle().take(servers.len().max(CONNECTIONS)) {
        channels.push(Endpoint::from_shared(format!("http://{address}"))?.connect().await?);
    }
    Ok(channels)
}
