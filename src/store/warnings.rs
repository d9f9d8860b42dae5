//! Noticing that Postgres sent a warning.
//!
//! A commit that is cancelled while it waits for a synchronous standby reports success, and only a warning says that
//! the standby may not have it. The driver passes warnings to `tracing` and nowhere else, so they are heard there.

use std::{cell::Cell, sync::LazyLock};

use tracing::{Dispatch, Event, Level, Subscriber, instrument::WithSubscriber};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
};

tokio::task_local!(static WARNED: Cell<bool>);

struct Listener;

impl<S: Subscriber> Layer<S> for Listener {
    fn on_event(&self, _: &Event<'_>, _: Context<'_, S>) {
        let _ = WARNED.try_with(|warned| warned.set(true));
    }
}

/// While a process has only one dispatcher, `tracing` asks just the current one whether an event matters, and remembers
/// a "no" for ever. So there are two.
static LISTENERS: LazyLock<[Dispatch; 2]> = LazyLock::new(|| {
    let notices = || Targets::new().with_target("sqlx::postgres::notice", Level::WARN);
    [(); 2].map(|()| Dispatch::new(tracing_subscriber::registry().with(Listener).with(notices())))
});

/// Gives the statement's result, and whether a warning came with it.
pub(super) async fn noticing<T>(statement: impl Future<Output = T>) -> (T, bool) {
    let [listener, _] = &*LISTENERS;
    let heard = async { (statement.with_subscriber(listener.clone()).await, WARNED.with(Cell::get)) };
    WARNED.scope(Cell::new(false), heard).await
}
