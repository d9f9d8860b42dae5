// A real `finalgate dev`, driven over HTTP/JSON, and a headless Chromium to look at it with.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, chmodSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

const BINARY = process.env.FINALGATE_BIN ?? fileURLToPath(new URL("../../target/debug/finalgate", import.meta.url));

export class Gate {
  static async start(settings = {}) {
    const gate = new Gate();
    gate.dir = mkdtempSync(join(tmpdir(), "finalgate-browser-"));
    // Under root, Postgres runs as another user.
    chmodSync(gate.dir, 0o755);
    const { PATH, HOME } = process.env;
    const args = ["dev", "--dir", join(gate.dir, "dev"), "--listen", "127.0.0.1:0"];
    gate.child = spawn(BINARY, args, { env: { PATH, HOME, ...settings }, stdio: ["ignore", "pipe", "inherit"] });
    gate.exited = once(gate.child, "exit");
    let greeting = "";
    for await (const chunk of gate.child.stdout.iterator({ destroyOnReturn: false })) {
      gate.link = (greeting += chunk).match(/(http\S+code=\S+)\n/)?.[1];
      if (gate.link) break;
    }
    assert.ok(gate.link, "`finalgate dev` printed no link");
    const lines = readFileSync(join(gate.dir, "dev/env"), "utf8").trim().split("\n");
    gate.env = Object.fromEntries(lines.map((line) => line.split(/=(.*)/, 2)));
    gate.url = gate.env.FINALGATE_URL;
    for (const role of ["admin", "worker", "reviewer", "auditor"]) gate[role] = gate.env[`FINALGATE_${role.toUpperCase()}_TOKEN`];
    const executablePath = process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
    gate.browser = await chromium.launch({ executablePath });
    return gate;
  }

  async stop() {
    await this.browser.close();
    this.child.kill();
    await this.exited;
    rmSync(this.dir, { recursive: true });
  }

  command(...args) {
    return execFileSync(BINARY, args, { env: this.env }).toString();
  }

  async call(token, method, request = {}) {
    const headers = { authorization: `Bearer ${token}` };
    const response = await fetch(`${this.url}/v1/${method}`, { method: "POST", headers, body: JSON.stringify(request) });
    const body = await response.json();
    assert.ok(response.ok, `${method}: ${JSON.stringify(body)}`);
    return body;
  }

  // Tools that take any arguments, by name, each with its contract.
  apply(contracts, more = {}) {
    const tools = Object.keys(contracts).map((name) => ({ name, inputSchema: '{"type":"object"}' }));
    return this.call(this.admin, "Apply", { manifest: { tools, contracts, ...more } });
  }

  async person(id, roles) {
    await this.call(this.admin, "UpdateDirectory", { principals: [{ id, roles }] });
    const token = { principal: id, grants: ["GRANT_REVIEWER"] };
    return (await this.call(this.admin, "CreateToken", { token })).secret;
  }

  async prepare(tool, args, more = {}) {
    const runId = more.runId ?? (await this.call(this.worker, "StartRun")).runId;
    const proposal = { runId, tool, arguments: JSON.stringify(args), ...more };
    const intent = await this.call(this.worker, "Prepare", { proposal });
    return { ...intent, runId, page: `/intents/${intent.intentId}` };
  }

  gate({ intentId, digest }) {
    return this.call(this.worker, "FinalGate", { requestId: randomUUID(), intentId, digest });
  }

  // A page in a browser of its own, which reaches only this machine. `faults` gathers its scripts' errors and
  // whatever the content policy blocked.
  async visit(options = {}) {
    const context = await this.browser.newContext({ baseURL: this.url, ...options });
    await context.route(({ hostname }) => !["127.0.0.1", "localhost"].includes(hostname), (route) => route.abort());
    const page = Object.assign(await context.newPage(), { faults: [] });
    page.on("pageerror", (error) => page.faults.push(error.message));
    page.on("console", (message) => message.text().includes("Content Security Policy") && page.faults.push(message.text()));
    return page;
  }

  async signIn(token, path = "/", options = {}) {
    const page = await this.visit(options);
    await page.goto(path);
    await page.getByLabel("Token").fill(token);
    await press(page, "Sign in with the token");
    await page.getByRole("button", { name: "Sign out" }).waitFor();
    return page;
  }
}

export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

export const see = (page, text) => page.getByText(text).first().waitFor();

export async function listen(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  const stop = () => server.close().closeAllConnections();
  return { server, port: server.address().port, stop };
}
