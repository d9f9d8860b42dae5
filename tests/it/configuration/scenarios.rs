//! The project's own scenarios.

use finalgate::{
    scenario::{self, Clock, Simulator},
    service::Founding,
};
use tokio::task::JoinSet;

use super::{fixture, project};
use crate::support::{Process, World};

async fn pass_on_virtual_time(path: &std::path::Path) {
    let (mut simulator, mut failures) = (Simulator::default(), Vec::new());
    for it in scenario::find(path).unwrap_or_else(|mistake| panic!("{mistake}")) {
        failures.extend(simulator.play(&it).await.err().map(|failure| format!("{}\n{failure}", it.name)));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[tokio::test]
async fn no_change_after_an_approval_reaches_the_adapter_on_virtual_time() {
    pass_on_virtual_time(&fixture("changes.test.toml")).await;
}

#[tokio::test]
async fn no_change_after_an_approval_reaches_the_adapter_on_a_real_server() {
    let world = World::new().await;
    let server = Process::start(&world).await;
    let mut plays = JoinSet::new();
    for (index, it) in scenario::find(&fixture("changes.test.toml")).unwrap().into_iter().enumerate() {
        let tokens = world.service.create_tenant(Founding::dev(&format!("scenario-{index}"))).await.unwrap();
        let admin = server.client(&tokens[0]);
        plays.spawn(async move {
            scenario::play(&it, admin, &Clock::Real).await.err().map(|failure| format!("{}\n{failure}", it.name))
        });
    }
    let failures: Vec<_> = plays.join_all().await.into_iter().flatten().collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[tokio::test]
async fn each_kind_of_step_does_what_it_says() {
    pass_on_virtual_time(&fixture("steps.test.toml")).await;
}

#[tokio::test]
async fn the_examples_pass() {
    pass_on_virtual_time(&project("examples")).await;
}
