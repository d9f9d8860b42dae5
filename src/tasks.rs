//! Taking turns on the runtime's threads.

use std::{future::poll_fn, mem, task::Poll};

/// Lets the tasks that are ready run first, and wakes an idle thread. That one takes over some of them or, if there is
/// nothing to take, listens to the sockets. After `yield_now`, it couldn't take this one.
pub async fn go_to_the_back() {
    let mut waited = false;
    poll_fn(|context| {
        if mem::replace(&mut waited, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
