//! FinalGate with one thing changed, in turn with the base case.

use std::{net::SocketAddr, time::Duration};

use anyhow::Result;
use finalgate::{
    Client, pb,
    rules::Keys,
    service::{Founding, Service},
    store::Store,
};
use sqlx::{Connection, Executor, PgConnection};
use tokio::time::interval;

use crate::{
    Options,
    common::{
        gate::{Gate, finalgate, serve},
        life::{self, Intent},
        load::{self, IN_FLIGHT, Load},
        process::Process,
        tenant::{Tenant, token},
        workload::Shape,
    },
    results::Results,
};

const BASE: &str = "base";
const CLAIM: &str = "claim";

/// Unary FinalGate for each intent. `others` are further servers whose CPU time counts.
async fn time(results: &mut Results, name: &str, gate: &Gate, others: &[Process], intents: Vec<Intent>) -> Result<()> {
    let pids: Vec<_> = others.iter().chain([&gate.process]).map(Process::pid).collect();
    results.measure(name, Some(gate), &pids, life::final_gate(intents, Load::closed(IN_FLIGHT))).await.map(drop)
}

/// Servers started with `arguments`, and the gate's tenant as it is reached through them and `beside`.
async fn fleet(gate: &Gate, count: usize, arguments: &[&str], beside: &[SocketAddr]) -> Result<(Vec<Process>, Tenant)> {
    let (mut processes, mut addresses) = (Vec::new(), beside.to_vec());
    while addresses.len() < count {
        let (process, address) = serve(finalgate(&gate.database_url, &gate.keys), arguments).await?;
        processes.push(process);
        addresses.push(address);
    }
    Ok((processes, gate.through(&load::channels(&addresses).await?)?))
}

async fn small_tenants(gate: &Gate, count: usize) -> Result<Vec<Tenant>> {
    let founder = Service::new(Store::connect(&gate.database_url).await?, Keys::parse(&gate.keys)?);
    let (channels, mut admins) = (load::channels(&[gate.address]).await?, Vec::new());
    for (n, channel) in channels.iter().cycle().take(count).enumerate() {
        let token = founder.create_tenant(Founding::admin(&format!("small_{n}"))).await?.concat();
        admins.push((Client::on(channel.clone(), &token)?, channel.clone()));
    }
    let found = async |(admin, channel)| Tenant::found(admin, Shape::SMALL, &[channel]).await;
    Ok(Load::closed(8).run(admins, found).await?.0)
}

pub async fn scale(options: &Options, results: &mut Results) -> Result<()> {
    let (count, gate, shared) = (options.count(), Gate::start().await?, Gate::start().await?);
    let tenants = small_tenants(&shared, 1000).await?;
    let upstream = format!("http://{}", gate.address);
    for round in 1..=options.rounds {
        eprintln!("round {round}");
        time(results, BASE, &gate, &[], gate.confirmed(count).await?).await?;
        life::enqueue(gate.confirmed(count / 2).await?).await?;
        results.on(&gate, CLAIM, life::claim(&gate.seats, count / 2)).await?;

        for (name, servers, arguments, beside) in [
            ("4 gates", 4, &[][..], &[gate.address][..]),
            ("32 gates", 32, &[], &[gate.address]),
            ("32 relays", 32, &["--upstream", &upstream], &[]),
        ] {
            let count = if servers > 4 { count / 2 } else { count };
            let intents = gate.confirmed(count + count / 4).await?;
            let (others, tenant) = fleet(&gate, servers, arguments, beside).await?;
            let mut warm_up = tenant.adopt(intents);
            let intents = warm_up.split_off(count / 4);
            life::final_gate(warm_up, Load::closed(IN_FLIGHT)).await?;
            time(results, name, &gate, &others, intents).await?;
            if servers == 4 {
                life::enqueue(gate.confirmed(count / 2).await?).await?;
                let pids: Vec<_> = others.iter().chain([&gate.process]).map(Process::pid).collect();
                results.measure("claim on 4 gates", Some(&gate), &pids, life::claim(&tenant.seats, count / 2)).await?;
            }
        }

        let planned = tenants.iter().cycle().take(count / 4).flat_map(|tenant| tenant.plan(1));
        time(results, "1000 tenants", &shared, &[], life::confirmed(planned.collect()).await?).await?;

        let intents = gate.confirmed(count).await?;
        let delay = |micros: u32| {
            gate.psql(&gate.database_url, "alter system set commit_siblings = 0")?;
            gate.psql(&gate.database_url, &format!("alter system set commit_delay = {micros}"))?;
            gate.psql(&gate.database_url, "select pg_reload_conf()")
        };
        delay(2000)?;
        time(results, "commits 2 ms slower", &gate, &[], intents).await?;
        delay(0)?;
    }
    results.compare_with(BASE);
    Ok(())
}

/// A new revision of the policy each second, which allows what the last did.
async fn change_policy(admin: Client) -> Result<()> {
    let (text, mut seconds) = (Shape::BASE.policy(), interval(Duration::from_secs(1)));
    loop {
        let policy = Some(format!("// {:?}\n{text}", seconds.tick().await));
        let manifest = Some(pb::Manifest { policy, ..Default::default() });
        admin.admin().apply(pb::ApplyRequest { manifest, ..Default::default() }).await?;
    }
}

/// 100 directory updates and 100 fact updates a second.
async fn change_rows(directory: Client, source: Client, first_order: i64) -> Result<()> {
    let (mut ticks, mut updates) = (interval(Duration::from_millis(10)), tokio::task::JoinSet::new());
    for (fact, order) in Shape::BASE.facts().into_iter().cycle().zip(first_order..) {
        ticks.tick().await;
        let visitor = pb::Principal { id: format!("visitor_{order}"), ..Default::default() };
        let people = pb::UpdateDirectoryRequest { principals: vec![visitor], ..Default::default() };
        let facts = pb::SetFactsRequest { facts: vec![pb::Fact { order, ..fact }] };
        let (mut admin, mut source) = (directory.admin(), source.gate());
        updates.spawn(async move { tokio::try_join!(admin.update_directory(people), source.set_facts(facts)) });
        while let Some(update) = updates.try_join_next() {
            update??;
        }
    }
    Ok(())
}

pub async fn growth(options: &Options, results: &mut Results) -> Result<()> {
    let (count, gate) = (options.count(), Gate::start().await?);
    let rules = Gate::with(Shape { rules_per_tool: 20, ..Shape::BASE }).await?;
    let tools = Gate::with(Shape { tools: 500, ..Shape::BASE }).await?;
    let backlog = Gate::start().await?;
    life::enqueue(backlog.confirmed(5 * count).await?).await?;
    for round in 1..=options.rounds {
        eprintln!("round {round}");
        for (name, gate) in [(BASE, &gate), ("1000 rules", &rules), ("500 tools", &tools), ("a long outbox", &backlog)]
        {
            time(results, name, gate, &[], gate.confirmed(count).await?).await?;
        }
        for (name, gate) in [(CLAIM, &gate), ("claim from a long outbox", &backlog)] {
            life::enqueue(gate.confirmed(count / 2).await?).await?;
            results.on(gate, name, life::claim(&gate.seats, count / 2)).await?;
        }

        let (intents, load) = (gate.confirmed(count).await?, Load::closed(IN_FLIGHT));
        let changing = during(change_policy(gate.admin.clone()), life::final_gate(intents, load));
        results.on(&gate, "a policy each second", changing).await?;
        let intents = gate.confirmed(count).await?;
        let directory = gate.admin.with_token(&token(&gate.admin, "records", &[pb::Grant::Directory]).await?)?;
        let rows = change_rows(directory, gate.seat(0).source.clone(), i64::from(round) << 32);
        results.on(&gate, "200 updates a second", during(rows, life::final_gate(intents, load))).await?;

        let mut reader = PgConnection::connect(&gate.database_url).await?;
        reader.execute("begin isolation level repeatable read; select from tenants").await?;
        time(results, "an old snapshot", &gate, &[], gate.confirmed(count).await?).await?;
        reader.close().await?;
    }
    results.compare_with(BASE);
    Ok(())
}

async fn during<T>(background: impl Future<Output = Result<()>>, load: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        result = load => result,
        Err(error) = background => Err(error),
    }
}
