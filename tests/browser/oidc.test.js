import assert from "node:assert/strict";
import { describe, after, before, test } from "node:test";
import Provider from "oidc-provider";
import { Gate, listen, press, see } from "./support.js";

// A gate and a provider that know each other. An account's address is verified unless its name ends in "?".
function pair(claim) {
  const it = {};
  before(async () => {
    it.provider = await listen();
    const issuer = `http://localhost:${it.provider.port}`;
    it.gate = await Gate.start({
      FINALGATE_OIDC_ISSUER: issuer,
      FINALGATE_OIDC_CLIENT_ID: "gate",
      FINALGATE_OIDC_CLIENT_SECRET: "a secret/for tests",
      FINALGATE_OIDC_TENANT: "dev",
      FINALGATE_OIDC_CLAIM: claim,
    });
    const claims = (sub) => ({ sub, email: `${sub.replace("?", "")}@example.com`, email_verified: !sub.endsWith("?") });
    const provider = new Provider(issuer, {
      clients: [{ client_id: "gate", client_secret: "a secret/for tests", redirect_uris: [`${it.gate.url}/sign-in/callback`] }],
      claims: { email: ["email", "email_verified"] },
      pkce: { required: () => true },
      findAccount: (_, accountId) => ({ accountId, claims: () => claims(accountId) }),
    });
    provider.on("authorization.success", (_, { code, state }) => (it.callback = new URLSearchParams({ code, state })));
    it.provider.server.on("request", provider.callback());
    await it.gate.apply({ pay: { ask: { role: "finance" } } });
  });
  after(async () => {
    it.provider.stop();
    await it.gate.stop();
  });

  it.begin = async (path = "/") => {
    const page = await it.gate.visit();
    await page.goto(path);
    await page.getByRole("link", { name: "single sign-on" }).click();
    await page.locator("[name=login]").waitFor();
    return page;
  };
  it.finish = async (page, account) => {
    await page.locator("[name=login]").fill(account);
    await page.locator("[name=password]").fill("any");
    await press(page, "Sign-in");
    await press(page, "Continue");
    await page.waitForURL(`${it.gate.url}/**`);
    return page;
  };
  it.signIn = async (account, path) => it.finish(await it.begin(path), account);
  return it;
}

describe("by subject", () => {
  const it = pair("sub");

  test("a person signs in with their current roles, as a reviewer only, until they are suspended", async () => {
    const { gate } = it;
    await gate.person("ana", ["finance"]);
    const [first, second] = [await gate.prepare("pay", { amount: 1 }), await gate.prepare("pay", { amount: 2 })];
    const page = await it.signIn("ana", first.page);
    await press(page, "Confirm");
    await see(page, "You confirmed");
    assert.equal((await gate.gate(first)).decision.outcome, "OUTCOME_ALLOW");
    assert.equal((await page.goto("/switches")).status(), 403);

    await gate.person("ana", []);
    assert.equal((await page.goto(second.page)).status(), 403);
    await page.goto("/");
    await gate.call(gate.admin, "UpdateDirectory", { statuses: [{ principal: "ana", status: "PRINCIPAL_STATUS_SUSPENDED" }] });
    await page.getByLabel("Token").waitFor();
    await see(await it.signIn("ana"), "No active person in the directory");
  });

  test("a stranger, an agent's name and the tenant's own admin are turned away", async () => {
    await it.gate.call(it.gate.admin, "UpdateDirectory", { principals: [{ id: "bot", kind: "PRINCIPAL_KIND_AGENT" }] });
    for (const account of ["nobody", "bot", "admin"]) await see(await it.signIn(account), "No active person in the directory");
  });

  test("the provider's answer to one browser signs no other in", async () => {
    await it.gate.person("ben", []);
    await see(await it.signIn("ben"), "Waiting for you");
    for (const page of [await it.gate.visit(), await it.begin()]) {
      await page.goto(`/sign-in/callback?${it.callback}`);
      await see(page, "was not begun in this browser");
    }
  });
});

describe("by email address", () => {
  const it = pair("email");

  test("only a verified address names a principal", async () => {
    await it.gate.person("ana@example.com", ["finance"]);
    await see(await it.signIn("ana?"), "has not verified your email address");
    await see(await it.signIn("ana"), "ana@example.com");
  });
});
