"""A Temporal activity that is gated, so that no retry pays twice.

python temporal_payout.py worker LEDGER    # the provider is a line in the file LEDGER
python temporal_payout.py pay ACCOUNT CENTS
"""

import argparse
import asyncio
import uuid
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    import finalgate

QUEUE = "payouts"


@dataclass
class Payout:
    account: str
    cents: int


# After a minute it raises Pending and Temporal retries, so that a waiting call holds no thread for long.
@finalgate.gated(wait=60)
def pay_out(account: str, cents: int, ledger: finalgate.Config[Path]) -> str:
    """Pay money into an account."""
    reference = finalgate.current().idempotency_key
    with ledger.open("a") as file:
        print(reference, account, cents, file=file)
    return reference


@dataclass
class Activities:
    ledger: Path

    @activity.defn
    async def pay(self, payout: Payout) -> str:
        info = activity.info()
        # Every retry of this activity, on any worker, has these two keys, and so finds the same intent.
        with finalgate.run(f"temporal/{info.workflow_run_id}"), finalgate.call(info.activity_id):
            paying = asyncio.create_task(asyncio.to_thread(pay_out, payout.account, payout.cents, self.ledger))
        while not (await asyncio.wait([paying], timeout=0.5))[0]:
            activity.heartbeat()
        try:
            return paying.result()
        except finalgate.OutcomeUnknown:
            # Temporal retries, and the gate refuses, until someone finds out whether the money was paid.
            raise
        except (finalgate.Denied, finalgate.InvalidCall) as refusal:
            passes = isinstance(refusal, finalgate.Denied) and refusal.verdict.HasField("recheck_at")
            raise ApplicationError(str(refusal), type=type(refusal).__name__, non_retryable=not passes) from refusal


@workflow.defn
class PayoutWorkflow:
    @workflow.run
    async def run(self, payout: Payout) -> str:
        return await workflow.execute_activity_method(
            Activities.pay,
            payout,
            start_to_close_timeout=timedelta(minutes=5),
            heartbeat_timeout=timedelta(seconds=3),
            retry_policy=RetryPolicy(maximum_interval=timedelta(minutes=1)),
        )


async def main() -> None:
    parser = argparse.ArgumentParser(description="A gated payout on Temporal")
    parser.add_argument("--temporal", default="127.0.0.1:7233", help="the Temporal server")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("worker").add_argument("ledger", type=Path)
    pay = commands.add_parser("pay")
    pay.add_argument("account")
    pay.add_argument("cents", type=int)
    given = parser.parse_args()

    client = await Client.connect(given.temporal)
    if given.command == "worker":
        await Worker(
            client, task_queue=QUEUE, workflows=[PayoutWorkflow], activities=[Activities(given.ledger).pay]
        ).run()
    else:
        payout = Payout(given.account, given.cents)
        print(await client.execute_workflow(PayoutWorkflow.run, payout, id=f"payout-{uuid.uuid4()}", task_queue=QUEUE))


if __name__ == "__main__":
    asyncio.run(main())
