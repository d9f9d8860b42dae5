//! Working through a whole log: on every core, in order, and in memory that doesn't grow with it.

use std::{num::NonZero, pin::pin, thread::available_parallelism};

use anyhow::Result;
use futures_util::{Stream, StreamExt, TryStreamExt};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{
    Client,
    pb::{ReadLogRequest, ReadLogResponse},
};

/// A bar on standard error, if that is a terminal. It is cleared when dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(activity: &'static str) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left");
        let bar = ProgressBar::new(0).with_message(activity).with_finish(ProgressFinish::AndClear);
        Self(bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())))
    }

    /// The first amount counts as the whole.
    pub fn remaining(&self, amount: u64) {
        let whole = self.0.length().unwrap_or(0).max(amount);
        self.0.set_length(whole);
        self.0.set_position(whole - amount);
    }
}

/// The messages of ReadLog, with progress shown.
pub async fn read_log(
    client: &Client,
    request: ReadLogRequest,
    activity: &'static str,
) -> Result<impl Stream<Item = Result<ReadLogResponse>>> {
    let parts = client.audit().max_decoding_message_size(64 << 20).read_log(request).await?.into_inner();
    let progress = Progress::new(activity);
    Ok(parts.inspect_ok(move |part| progress.remaining(part.remaining)).err_into())
}

/// Runs `work` on a few parts at once, and gives the results to `take` in the order of the parts.
pub async fn in_parallel<P, T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    parts: impl Stream<Item = Result<P>>,
    work: impl Fn(P) -> F,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let at_once = available_parallelism().map_or(1, NonZero::get).min(6) + 2;
    let mut results =
        pin!(parts.map_ok(|part| tokio::spawn(work(part))).map(|task| async { task?.await? }).buffered(at_once));
    while let Some(result) = results.next().await {
        take(result?)?;
    }
    Ok(())
}
