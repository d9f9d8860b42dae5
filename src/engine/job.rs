//! A command in a lane, with its result's type erased.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::sync::oneshot;

use crate::{
    model::{Error, Result},
    rules::state::{Tx, Wants},
};

pub(super) trait Job: Send {
    fn wants(&self) -> &Wants;

    /// False once the caller has hung up.
    fn is_awaited(&self) -> bool;

    /// Runs the command, and keeps its result in place of any earlier one. False if it missed a row.
    fn decide(&mut self, tx: Tx) -> bool;

    /// Sends the kept result if its batch committed, and otherwise the batch's error.
    fn reply(self: Box<Self>, batch: Result<()>);
}

struct Queued<T, F> {
    wants: Wants,
    command: F,
    result: Option<Result<T>>,
    reply: oneshot::Sender<Result<T>>,
}

pub(super) fn new<T: Send + 'static>(
    wants: Wants,
    command: impl Fn(&mut Tx) -> Result<T> + Send + 'static,
) -> (Box<dyn Job>, oneshot::Receiver<Result<T>>) {
    let (reply, receiver) = oneshot::channel();
    (Box::new(Queued { wants, command, result: None, reply }), receiver)
}

impl<T: Send, F: Fn(&mut Tx) -> Result<T> + Send> Job for Queued<T, F> {
    fn wants(&self) -> &Wants {
        &self.wants
    }

    fn is_awaited(&self) -> bool {
        !self.reply.is_closed()
    }

    fn decide(&mut self, mut tx: Tx) -> bool {
        // `finish` takes back whatever a command wrote before it panicked, so its neighbours are safe.
        let result = catch_unwind(AssertUnwindSafe(|| (self.command)(&mut tx)));
        self.result = tx.finish(result.unwrap_or_else(|_| Err(Error::internal("the command panicked"))));
        self.result.is_some()
    }

    fn reply(self: Box<Self>, batch: Result<()>) {
        let Self { result, reply, .. } = *self;
        let result = batch.and_then(|()| result.unwrap_or_else(|| Err(Error::internal("the command never ran"))));
        // A caller that has gone finds out what happened by retrying.
        let _ = reply.send(result);
    }
}
