import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { Webhook } from "standardwebhooks";
import { Gate, listen, press, see } from "./support.js";

let gate;

before(async () => {
  gate = await Gate.start();
  const base = { source: "git", pin: "PIN_KIND_REVISION" };
  const contracts = { pay: {}, deploy: { ask: { role: "release", quorum: 2, independent: true } }, push: { facts: { base } } };
  await gate.apply(contracts, { settings: { openConnections: ["default"] } });
});
after(() => gate.stop());

const outcome = async (intent) => (await gate.gate(intent)).decision.outcome;
// The page as it would be after a laptop's sleep.
const STALE = { javaScriptEnabled: false };

test("the link that dev prints signs in once, and signing out ends the session", async () => {
  const page = await gate.visit();
  await page.goto(gate.link);
  await press(page, "Continue");
  await see(page, "Waiting for you");
  assert.equal(await page.evaluate(() => document.cookie), "");
  await press(page, "Sign out");
  await page.getByLabel("Token").waitFor();
  await page.goto(gate.link);
  await see(page, "has been used or has expired");
  await page.goto(gate.command("sign-in").trim());
  await see(page, "This link works once");
});

test("a new question reaches an open inbox, and is confirmed by keyboard", async () => {
  const page = await gate.signIn(gate.reviewer, "/?tool=pay");
  await see(page, "No question matches");
  const intent = await gate.prepare("pay", { amount: 12.5, to: "Ana" });
  await see(page, "12.5");
  await page.keyboard.press("j");
  await page.keyboard.press("Enter");
  await page.getByLabel("Note").focus();
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await see(page, "You confirmed");
  assert.equal((await gate.gate(intent)).dispatch.arguments, '{"amount":12.5,"to":"Ana"}');
  assert.deepEqual(page.faults, []);
});

test("a decline gives the agent the note, on a phone", async () => {
  const intent = await gate.prepare("pay", { to: "x".repeat(400) });
  const page = await gate.signIn(gate.reviewer, intent.page, { viewport: { width: 360, height: 700 } });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
  await page.getByLabel("Note").fill("Wrong account.\nUse the old one.");
  await press(page, "Decline");
  await see(page, "You declined");
  assert.equal((await gate.gate(intent)).decision.decline.note, "Wrong account.\nUse the old one.");
});

test("two reviewers reach a quorum, and the second sees the first while typing", async () => {
  const intent = await gate.prepare("deploy", { version: "2.4.0" });
  const first = await gate.signIn(await gate.person("ana", ["release"]), intent.page);
  const second = await gate.signIn(await gate.person("ben", ["release"]), intent.page);
  await see(second, "0 of 2");
  await second.getByLabel("Note").fill("Checked the changelog");
  await press(first, "Confirm");
  await see(second, "1 of 2");
  assert.equal(await second.getByLabel("Note").inputValue(), "Checked the changelog");
  assert.equal(await outcome(intent), "OUTCOME_PENDING");
  await press(second, "Confirm");
  await see(second, "You confirmed");
  assert.equal(await outcome(intent), "OUTCOME_ALLOW");
});

test("an expired question says so, and a stale page can't confirm it", async () => {
  const [live, stale] = [await gate.signIn(gate.reviewer), await gate.signIn(gate.reviewer, "/", STALE)];
  const intent = await gate.prepare("pay", { amount: 1 }, { answerWithin: "8s" });
  await Promise.all([live.goto(intent.page), stale.goto(intent.page)]);
  await see(live, "The question expired unanswered");
  assert.equal(await live.getByRole("button", { name: "Confirm" }).count(), 0);
  await press(stale, "Confirm");
  await see(stale, "Your answer was not recorded. The question expired");
  assert.equal(await outcome(intent), "OUTCOME_DENY");
});

test("a stale page confirms neither a superseded call nor the one that replaced it", async () => {
  const old = await gate.prepare("pay", { amount: 5 }, { key: "step" });
  const page = await gate.signIn(gate.reviewer, old.page, STALE);
  const replacement = await gate.prepare("pay", { amount: 5000 }, { key: "step", runId: old.runId });
  await press(page, "Confirm");
  await see(page, "Your answer was not recorded. The question was superseded");
  assert.deepEqual([await outcome(old), await outcome(replacement)], ["OUTCOME_DENY", "OUTCOME_PENDING"]);
  await page.getByRole("link", { name: "Open the new call" }).click();
  await see(page, "5000");
});

test("an edit makes a new call that needs its own confirmation, and a mistake keeps what was typed", async () => {
  const intent = await gate.prepare("pay", { amount: 900 });
  const page = await gate.signIn(gate.reviewer, `${intent.page}/edit`);
  await page.getByLabel("Arguments").fill('{"amount": 1, "amount": 2}');
  await press(page, "Make the new call");
  await see(page, "Nothing was changed");
  assert.equal(await page.getByLabel("Arguments").inputValue(), '{"amount": 1, "amount": 2}');
  await page.getByLabel("Arguments").fill('{\n  "amount": 90\n}');
  await press(page, "Make the new call");
  await see(page, "edited by reviewer");
  const edited = { intentId: page.url().split("/").pop(), digest: await page.locator("[name=digest]").inputValue() };
  assert.equal(await outcome(edited), "OUTCOME_PENDING");
  await press(page, "Confirm");
  await see(page, "You confirmed");
  assert.equal((await gate.gate(edited)).dispatch.arguments, '{"amount":90}');
  assert.equal(await outcome(intent), "OUTCOME_DENY");
});

test("markup in arguments is text, hidden characters show, and a long patch is all there", async () => {
  const markup = `</dd><script>document.title="owned"</script><img src=x onerror="document.title='owned'">`;
  const patch = `@@ -1,2 +1,300 @@\n-old\n${"+<b>new</b>\n".repeat(299)}+the last line\n`;
  await gate.call(gate.admin, "SetFacts", { facts: [{ source: "git", resource: "push", revision: "r1" }] });
  const intent = await gate.prepare("push", { markup, file: "invoice\u202Efdp.exe", patch });
  const page = await gate.signIn(gate.reviewer, intent.page);
  const shown = page.locator(".arguments");
  assert.deepEqual(await shown.locator(".text").allInnerTexts(), ["invoiceU+202Efdp.exe", markup]);
  assert.equal(await shown.locator("script, img, b").count(), 0);
  assert.equal((await shown.locator("pre").allTextContents()).join(""), patch);
  await shown.getByText("more lines").click();
  await shown.locator(".added", { hasText: "the last line" }).waitFor();

  await gate.call(gate.admin, "SetFacts", { facts: [{ source: "git", resource: "push", revision: "r2" }] });
  await see(page, "No longer holds");
  assert.deepEqual([await page.title(), page.faults], ["push · finalgate", []]);
});

test("a form on another port of the same host can't confirm", async (t) => {
  const intent = await gate.prepare("pay", { amount: 7 });
  const form = `<form method=post action="${gate.url}${intent.page}/answer"><input name=digest value="${intent.digest}">
    <button name=choice value=CHOICE_CONFIRM>Win a prize</button></form>`;
  const other = await listen((_, response) => response.setHeader("content-type", "text/html").end(form));
  t.after(other.stop);
  const page = await gate.signIn(gate.reviewer);
  await page.goto(`http://127.0.0.1:${other.port}`);
  await press(page, "Win a prize");
  await see(page, "was not sent from one of this gate's pages");
  assert.equal(await outcome(intent), "OUTCOME_PENDING");
});

test("an admin reads a changed tool as a diff and accepts it, then throws and lifts its switch", async () => {
  const declare = async (description) => {
    const tools = [{ name: "lookup", description, inputSchema: '{"type":"object"}' }];
    return (await gate.call(gate.worker, "DeclareTools", { tools })).tools[0].state;
  };
  await declare("Finds an order.");
  assert.equal(await declare("Finds any order."), "DECLARED_STATE_HELD");
  const page = await gate.signIn(gate.admin, "/tools");
  assert.equal((await page.locator(".added").innerText()).trim(), "+Finds any order.");
  await press(page, "Accept");
  await see(page, "No definition is held");
  assert.equal(await declare("Finds any order."), "DECLARED_STATE_PINNED");

  await page.getByRole("link", { name: "Kill switches" }).click();
  await page.getByLabel("What to stop").selectOption({ label: "lookup" });
  await press(page, "Throw the switch");
  await page.getByLabel("I have reviewed").check();
  await press(page, "Restore");
  await see(page, "No switch is thrown");
});

test("the Standard Webhooks library accepts a notification, whose link opens the question", async (t) => {
  let deliver;
  const delivered = new Promise((resolve) => (deliver = resolve));
  const receiver = await listen(async (request, response) => {
    deliver([Buffer.concat(await request.toArray()).toString(), request.headers]);
    response.end();
  });
  t.after(receiver.stop);
  const url = `http://127.0.0.1:${receiver.port}/hook`;
  const { secret } = JSON.parse(gate.command("webhook", "add", "ops", url, "--only", "question.opened", "--json"));
  await gate.prepare("pay", { amount: 31337 });
  const event = new Webhook(secret).verify(...(await delivered));
  await see(await gate.signIn(gate.reviewer, event.data.url), "31337");
  assert.match(gate.command("webhook", "list"), /ops +standard +127\.0\.0\.1 +question\.opened/);
  gate.command("webhook", "remove", "ops");
});
