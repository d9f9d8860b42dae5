//! A command in a lane, with its result's type erased.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::sync::oneshot;

use crate::{
    model::{Error, Result},
    rules::state::{Tx, Wants},
};

pub(super) trait Job: Send {
    fn wants(&self) -> &Wants;

    fn bytes(&self) -> usize;

    /// False once the caller has hung up.
    fn is_awaited(&self) -> bool;

    /// Runs the command, and keeps its result in place of any earlier one. False if it missed a row.
    fn decide(&mut self, tx: Tx) -> bool;

    /// Sends the kept result if its batch committed, and otherwise the batch's error.
    fn reply(self: Box<Self>, batch: Result<()>);
}

struct Waiting<T, F> {
    wants: Wants,
    bytes: usize,
    command: F,
    result: Option<Result<T>>,
    reply: oneshot::Sender<Result<T>>,
}

pub(super) fn new<T: Send + 'static>(
    wants: Wants,
    bytes: usize,
    command: impl Fn(&mut Tx) -> Result<T> + Send + 'static,
) -> (Box<dyn Job>, oneshot::Receiver<Result<T>>) {
    let (reply, receiver) = oneshot::channel();
    (Box::new(Waiting { wants, bytes, command, result: None, reply }), receiver)
}

impl<T: Send, F: Fn(&mut Tx) -> Result<T> + Send> Job for Waiting<T, F> {
    fn wants(&self) -> &Wants {
        &self.wants
    }

    fn bytes(&self) -> usize {
        self.bytes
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
