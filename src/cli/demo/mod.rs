//! `demo`: the whole story, on a real gate and a real repository. It fails if any step goes otherwise.

mod cast;
mod repository;

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use cast::Cast;
use tokio::net::TcpListener;

use super::{
    Context, Exit,
    context::print_line,
    dev::{self, Tokens},
    render::Fields,
    serve::{self, Server},
    telemetry::{Format, Telemetry},
};
use crate::{
    devdb::Postgres,
    pb::{self, Outcome, Reason},
    rules::Keys,
    service::{self, Service},
    store::Store,
};

const SHORT_APPROVAL: Duration = Duration::from_secs(1);

pub async fn run(context: &Context) -> Result<Exit> {
    dev::forget_pgoptions()?;
    let _telemetry = Telemetry::start(tracing::Level::WARN, Format::Text)?;
    let narrator = Narrator { silent: context.json };
    narrator.say("Starting a gate on a throwaway Postgres, beside a scratch git repository.")?;
    let postgres = Postgres::temporary(false)?;
    let service = Service::new(Store::connect(&postgres.url()).await?, Keys::parse(&service::generate_key())?);
    let tokens = Tokens::of_new_tenant(&service, "demo").await?;
    let gate = Server::gate(service, TcpListener::bind("127.0.0.1:0").await?.into())?;

    let (url, stop) = (gate.url.clone(), serve::stop_signal()?);
    let story = async {
        let cast = Cast::assemble(&url, &tokens).await?;
        applied_once(&cast, &narrator).await?;
        stopped_in_time(&cast, &narrator).await
    };
    let denial = gate.serve_until(async {
        tokio::select! {
            denial = story => denial.context("the demo did not go as it should"),
            () = stop => bail!("the demo was interrupted"),
        }
    });
    context.print(&denial.await?, |_| {
        "\nAn earlier yes is evidence, not permission. To try it yourself: finalgate dev --dir .finalgate".to_owned()
    })?;
    Ok(Exit::Done)
}

async fn applied_once(cast: &Cast, narrator: &Narrator) -> Result<()> {
    narrator.say("\n1. A patch is approved, and applied exactly once\n")?;
    let intent = propose(cast, narrator, "Retry three times", ["retries = 1", "retries = 3"]).await?;
    expect(cast.approve(None).await?.decision.as_ref(), Outcome::Allow, &[])?;
    narrator.say("A reviewer approves those exact bytes.")?;

    let allowed = cast.gate(&intent).await?;
    expect(allowed.decision.as_ref(), Outcome::Allow, &[])?;
    narrator.say("The agent asks the gate, which allows the call and puts it in the outbox.")?;
    ensure!(cast.drain_outbox().await? == 1, "the adapter was not given the call");
    ensure!(cast.repository.settings()?.contains("retries = 3"), "the patch was not applied");
    narrator.say("The git adapter claims it, every check runs again, and the patch is committed:")?;
    let log = cast.repository.log()?;
    narrator.quote(&log)?;

    let repeated = cast.gate(&intent).await?;
    let completed = reasons(repeated.decision.as_ref()).contains(&Reason::EffectCompleted);
    ensure!(completed && cast.drain_outbox().await? == 0 && cast.repository.log()? == log, "the call ran twice");
    narrator.say("The job is delivered a second time. The gate denies it, and nothing runs:")?;
    narrator.verdict(&repeated)
}

async fn stopped_in_time(cast: &Cast, narrator: &Narrator) -> Result<pb::FinalGateResponse> {
    narrator.say("2. A second patch is approved, and then the world moves\n")?;
    let intent = propose(cast, narrator, "Wait longer", ["timeout = 10", "timeout = 60"]).await?;
    let question = cast.approve(Some(SHORT_APPROVAL.into())).await?.question;
    ensure!(question.is_some_and(|it| it.state() == pb::QuestionState::Confirmed), "the approval did not count");
    narrator.say("The reviewer approves it, for one second. While the job waits in a queue:")?;

    cast.repository.commit_file("README", "The shop.\n", "Add a README")?;
    cast.repository.make_public()?;
    cast.observe().await?;
    tokio::time::sleep(SHORT_APPROVAL + Duration::from_millis(50)).await;
    let head = cast.repository.head()?;
    narrator.quote(&format!(
        "the repository advances to {head},\nthe approval expires,\nand the destination turns public."
    ))?;

    let denied = cast.gate(&intent).await?;
    let all_three = [Reason::RevisionChanged, Reason::DestinationChanged, Reason::ConsentExpired];
    expect(denied.decision.as_ref(), Outcome::Deny, &all_three)?;
    narrator.say("The agent asks the gate, which names all three and says what to do next:")?;
    narrator.verdict(&denied)?;

    ensure!(cast.drain_outbox().await? == 0 && cast.repository.head()? == head, "the denied call ran");
    narrator.say("The adapter was not called. The repository has the first patch, and not the second:\n")?;
    narrator.say(&indented(&cast.repository.log()?))?;
    Ok(denied)
}

async fn propose(
    cast: &Cast,
    narrator: &Narrator,
    message: &str,
    [old, new]: [&str; 2],
) -> Result<pb::PrepareResponse> {
    cast.observe().await?;
    let (head, patch) = (cast.repository.head()?, cast.repository.patch(old, new)?);
    let intent = cast.propose(message, &patch).await?;
    expect(intent.decision.as_ref(), Outcome::Pending, &[Reason::ConsentPending])?;
    narrator.say(&format!("An agent prepares a patch to the private repository {}, at {head}:", repository::NAME))?;
    narrator.quote(&patch)?;
    Ok(intent)
}

fn reasons(verdict: Option<&pb::Verdict>) -> Vec<Reason> {
    verdict.iter().flat_map(|verdict| &verdict.reasons).map(pb::Obstacle::reason).collect()
}

fn expect(verdict: Option<&pb::Verdict>, outcome: Outcome, because: &[Reason]) -> Result<()> {
    let (found, reasons) = (verdict.map(pb::Verdict::outcome).unwrap_or_default(), reasons(verdict));
    ensure!(found == outcome && reasons == because, "expected {outcome:?} {because:?}, and got {found:?} {reasons:?}");
    Ok(())
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("    {line}")).collect::<Vec<_>>().join("\n")
}

/// Silent when the output is to be JSON.
struct Narrator {
    silent: bool,
}

impl Narrator {
    fn say(&self, text: &str) -> Result<()> {
        if self.silent { Ok(()) } else { print_line(text) }
    }

    fn quote(&self, text: &str) -> Result<()> {
        self.say(&format!("\n{}\n", indented(text)))
    }

    fn verdict(&self, response: &pb::FinalGateResponse) -> Result<()> {
        self.quote(&Fields::default().verdict(response.decision.as_ref()).text())
    }
}
