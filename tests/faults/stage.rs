//! The processes and servers, and the faults that befall them.

use std::{
    collections::HashMap,
    env,
    io::{BufRead, BufReader},
    net::TcpListener,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use finalgate::{
    pb::{self, log_entry::Event as Logged},
    service::generate_key,
};
use futures_util::TryStreamExt;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use prost::Message;
use rand::{RngExt, rngs::StdRng, seq::SliceRandom};
use sqlx::{Connection, PgConnection};
use tokio::{task::block_in_place, time::sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    admin,
    history::{Event, History, Subject, id, now},
    node::Node,
    providers,
    switchboard::{Cut, Switchboard},
    worker::{Gates, ORDERS, Orders},
};

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub seed: u64,
    /// Answers from FinalGate.
    pub calls: u64,
    pub careless_workers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillGate,
    FreezeGate,
    KillWorker,
    FreezeWorker,
    CutRequest,
    CutReply,
    SkewClock,
    CrashPostgres,
    FailOver,
}

/// libfaketime, as Debian installs it.
fn faketime() -> Option<PathBuf> {
    Some(PathBuf::from(format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", env::consts::ARCH)))
        .filter(|it| it.exists())
}

impl Fault {
    /// Every kind once, and then more of the quicker ones. Failovers come early, since each copies the database.
    pub fn schedule(count: u64, random: &mut StdRng) -> Vec<Self> {
        use Fault::*;
        let quick = [KillGate, FreezeGate, KillWorker, FreezeWorker, CutRequest, CutReply];
        let mut faults = Vec::new();
        while faults.len() < count as usize {
            let mut round = [&quick[..], &[SkewClock, CrashPostgres]].concat();
            round.extend((faults.len() < 60).then_some(FailOver));
            round.extend(quick.iter().filter(|_| !faults.is_empty()));
            round.shuffle(random);
            faults.extend(round.into_iter().filter(|fault| *fault != SkewClock || faketime().is_some()));
        }
        if faketime().is_none() {
            eprintln!("No clock is skewed, since libfaketime is not installed.");
        }
        faults.truncate(count as usize);
        faults
    }
}

/// All that has happened, and how many of those events are answers from FinalGate.
#[derive(Clone, Default)]
pub struct Events(Arc<Mutex<(Vec<Event>, u64)>>);

impl Events {
    pub fn push(&self, event: Event) {
        let (events, calls) = &mut *self.0.lock().unwrap();
        *calls += u64::from(matches!(event, Event::Gated { .. }));
        events.push(event);
    }
}

struct Process(Child);

impl Process {
    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id().cast_signed()), signal).unwrap();
    }

    fn end(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    async fn freeze(&self, random: &mut StdRng) {
        self.signal(Signal::SIGSTOP);
        // Now and then for longer than a dispatch has to start and to end.
        sleep(Duration::from_millis(if random.random_ratio(1, 8) { 5000 } else { random.random_range(100..800) }))
            .await;
        self.signal(Signal::SIGCONT);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

pub struct Stage {
    workers: Vec<Process>,
    gates: Vec<Process>,
    /// Each gate's clock's offset.
    skews: [&'static str; 3],
    readers: Vec<JoinHandle<()>>,
    administering: Option<DropGuard>,
    orders: Orders,
    auditor_token: String,
    keys: String,
    budget: usize,
    events: Events,
    switchboard: Switchboard,
    standby: Node,
    pub primary: Node,
}

impl Stage {
    pub async fn set(plan: Plan) -> Self {
        let (primary, events) = (block_in_place(Node::new), Events::default());
        let free_url = |_| format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
        // A long run is built with optimizations, and gets through far more in each user's time.
        let (lanes, budget) = if plan.calls < 100_000 { (6, 2) } else { (96, 150) };
        let orders = Orders {
            seed: plan.seed << 16,
            lanes,
            gates: (0..3).map(free_url).collect(),
            worker_token: String::new(),
            reviewer_token: String::new(),
            providers: [
                providers::start(true, plan.seed, events.clone()).await,
                providers::start(false, plan.seed, events.clone()).await,
            ],
            started: 0,
            careless: plan.careless_workers,
        };
        let mut stage = Self {
            workers: Vec::new(),
            gates: Vec::new(),
            skews: [""; 3],
            readers: Vec::new(),
            administering: None,
            orders,
            auditor_token: String::new(),
            keys: generate_key(),
            budget,
            events,
            switchboard: Switchboard::to(&primary.url()).await,
            standby: block_in_place(|| primary.synchronous_standby()),
            primary,
        };
        stage.open().await;
        stage
    }

    async fn open(&mut self) {
        let created =
            block_in_place(|| self.finalgate().args(["tenant", "create", "faults", "--json"]).output()).unwrap();
        let created: serde_json::Value = serde_json::from_slice(&created.stdout).unwrap();
        self.gates = (0..3).map(|index| self.gate(index)).collect();
        let founder = Gates::new(&self.orders.gates, created["secret"].as_str().unwrap());
        let [worker, reviewer, auditor, admin] = admin::configure(&founder, self.budget).await;
        (self.orders.worker_token, self.orders.reviewer_token, self.auditor_token) = (worker, reviewer, auditor);
        self.orders.started = now();

        let (orders, events, stop) = (self.orders.clone(), self.events.clone(), CancellationToken::new());
        self.administering = Some(stop.clone().drop_guard());
        let runtime = tokio::runtime::Handle::current();
        self.readers.push(thread::spawn(move || {
            runtime.block_on(stop.run_until_cancelled(async {
                let [admin, worker] = [&admin, &orders.worker_token].map(|token| Gates::new(&orders.gates, token));
                admin::revoke_for_ever(admin, worker, orders.started, events).await;
            }));
        }));
        self.workers = (0..3).map(|_| self.worker()).collect();
    }

    fn finalgate(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_finalgate"));
        command.env_clear().env("DATABASE_URL", &self.switchboard.url).env("FINALGATE_KEYS", &self.keys);
        command
    }

    fn gate(&self, index: usize) -> Process {
        let mut command = self.finalgate();
        command.args(["serve", "--listen", self.orders.gates[index].trim_start_matches("http://")]);
        if let Some(library) = faketime().filter(|_| !self.skews[index].is_empty()) {
            command
                .env("LD_PRELOAD", library)
                .env("FAKETIME", self.skews[index])
                .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        }
        Process(
            command
                .env("RUST_LOG", if self.orders.careless { "off" } else { "error" })
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    fn worker(&mut self) -> Process {
        self.orders.seed += 1;
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "worker_process", "--ignored", "--nocapture"]).stdout(Stdio::piped());
        let mut child = command.env(ORDERS, serde_json::to_string(&self.orders).unwrap()).spawn().unwrap();
        let (told, events) = (BufReader::new(child.stdout.take().unwrap()), self.events.clone());
        self.readers.push(thread::spawn(move || {
            let lines = told.lines().map(Result::unwrap).filter(|line| line.starts_with('{'));
            lines.for_each(|line| events.push(serde_json::from_str(&line).unwrap()));
        }));
        Process(child)
    }

    pub fn calls(&self) -> u64 {
        self.events.0.lock().unwrap().1
    }

    /// Meanwhile it restarts any gate that has exited, as one does that starts while the database is down.
    async fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let mut progress = (self.calls(), Instant::now());
        while !holds(self) {
            for index in 0..self.gates.len() {
                if self.gates[index].0.try_wait().unwrap().is_some() {
                    self.gates[index] = self.gate(index);
                }
            }
            assert!(self.workers.iter_mut().all(|it| it.0.try_wait().unwrap().is_none()), "a worker has failed");
            progress = if self.calls() > progress.0 { (self.calls(), Instant::now()) } else { progress };
            assert!(progress.1.elapsed() < Duration::from_secs(90), "nothing moved while waiting for {what}");
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// Always waits for some, so that every fault meets a system at work.
    pub async fn until_calls(&mut self, calls: u64) {
        let calls = calls.max(self.calls() + 20);
        self.until("calls", |stage| stage.calls() >= calls).await;
    }

    pub async fn until_revocations(&mut self, count: usize) {
        let of_user = |event: &&Event| matches!(event, Event::Revoked { subject: Subject::User(_), .. });
        self.until("revocations", |stage| stage.events.0.lock().unwrap().0.iter().filter(of_user).count() >= count)
            .await;
    }

    pub async fn cause(&mut self, fault: Fault, random: &mut StdRng) {
        let which = random.random_range(0..3);
        match fault {
            Fault::KillGate | Fault::SkewClock => {
                if fault == Fault::SkewClock {
                    self.skews[which] = ["-2h", "+2h", "-400d", "+400d"][random.random_range(0..4)];
                }
                self.gates[which].end();
                self.gates[which] = self.gate(which);
            }
            Fault::FreezeGate => self.gates[which].freeze(random).await,
            Fault::KillWorker => self.workers[which] = self.worker(),
            Fault::FreezeWorker => self.workers[which].freeze(random).await,
            Fault::CutRequest => self.switchboard.cut(Cut::Request).await,
            Fault::CutReply => self.switchboard.cut(Cut::Reply).await,
            Fault::CrashPostgres => {
                // This keeps the recovery short. What is acknowledged after it is still only in the write-ahead log.
                block_in_place(|| self.primary.sql("checkpoint"));
                self.until_calls(0).await;
                block_in_place(|| {
                    self.primary.crash();
                    self.primary.restart();
                });
                self.switchboard.point_at(&self.primary.url());
            }
            Fault::FailOver => {
                block_in_place(|| self.primary.crash());
                // For a moment the address leads to a standby.
                self.switchboard.point_at(&self.standby.url());
                sleep(Duration::from_millis(300)).await;
                block_in_place(|| {
                    self.standby.promote();
                    let standby = self.standby.synchronous_standby();
                    self.primary = std::mem::replace(&mut self.standby, standby);
                });
            }
        }
    }

    /// Stops the clients. With `verify`, the log must then pass `audit verify`.
    pub async fn close(mut self, verify: bool) -> History {
        self.workers.clear();
        self.administering = None;
        block_in_place(|| self.readers.drain(..).for_each(|reader| reader.join().unwrap()));
        if verify {
            let mut command = self.finalgate();
            command.env("FINALGATE_URL", &self.orders.gates[0]).env("FINALGATE_TOKEN", &self.auditor_token);
            let verified = block_in_place(|| command.args(["audit", "verify"]).output()).unwrap();
            eprintln!("{}", String::from_utf8_lossy(&verified.stdout));
            assert!(verified.status.success(), "{verified:?}");
        }
        self.gates.clear();

        let (mut sql, mut stored) = (PgConnection::connect(&self.primary.url()).await.unwrap(), HashMap::new());
        let mut entries = sqlx::query_scalar::<_, Vec<u8>>("select entry from log").fetch(&mut sql);
        while let Some(entry) = entries.try_next().await.unwrap() {
            if let Some(Logged::Decision(decision)) = pb::LogEntry::decode(entry.as_slice()).unwrap().event {
                stored.insert(id(&decision.id), decision.outcome() == pb::Outcome::Allow);
            }
        }
        // Nothing here is needed again, and a clean shutdown would first write it all out.
        block_in_place(|| [&mut self.primary, &mut self.standby].map(Node::crash));
        History { events: std::mem::take(&mut self.events.0.lock().unwrap().0), budget: self.budget, stored }
    }
}
