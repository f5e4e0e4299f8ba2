// The live page: polls the status, follows the events, and stops everything. Text goes in only as textContent.

const REFRESH_MS = 1000;
const ANSWER_LIMIT_MS = 5000;
const part = (id) => document.getElementById(id);
/** The token stays in memory, so that nothing keeps it once the tab is closed. */
const live = { token: "", traffic: undefined, timeline: undefined, isFollowing: false, stopFailure: "", eventsFailure: "" };
/** A browser makes only six connections to a server. So one tab reads the events for all, and Stop always finds one free. */
const otherTabs = new BroadcastChannel("events");
otherTabs.addEventListener("message", ({ data }) => take(data));

/** @param {string} path @param {RequestInit} options @returns {Promise<Response>} */
async function ask(path, options = { signal: AbortSignal.timeout(ANSWER_LIMIT_MS) }) {
  const answer = await fetch(path, { ...options, cache: "no-store", headers: live.token ? { Authorization: `Bearer ${live.token}` } : {} });
  part("login").hidden = answer.status !== 401;
  part("refusal").textContent = answer.status === 401 && live.token ? "The proxy does not take this token." : "";
  if (!answer.ok) throw new Error(answer.status === 401 ? "the token is missing or wrong" : (await answer.json()).message);
  return answer;
}

/** @param {{records?: Record<string, any>[], failure?: string}} news of the events, from this tab or another */
function take({ records = [], failure = "" }) {
  live.eventsFailure = failure && `Calls are not being shown: ${failure}`;
  for (const record of records) live.traffic?.add(record);
  if (failure) live.traffic?.loseContact();
}

async function readEvents() {
  const share = (news) => {
    otherTabs.postMessage(news);
    take(news);
  };
  try {
    const reader = (await ask("v1/events", {})).body.pipeThrough(new TextDecoderStream()).getReader();
    document.body.dataset.following = "";
    share({});
    for (let [rest, chunk] = ["", null]; !(chunk = await reader.read()).done; ) {
      const lines = (rest + chunk.value).split("\n");
      rest = lines.pop();
      share({ records: lines.map((line) => JSON.parse(line)) });
    }
    share({ failure: "the proxy has ended the stream" });
  } catch (error) {
    share({ failure: error.message });
  }
  delete document.body.dataset.following;
}

/** Waits for this tab's turn. When that has ended, the next refresh tries again. */
async function follow() {
  live.isFollowing = true;
  if (navigator.locks) await navigator.locks.request("events", readEvents);
  else live.eventsFailure = "Calls are shown only over HTTPS or on localhost.";
  live.isFollowing = false;
}

/** It never gives up, since a proxy that is paused or restarting will answer later. */
async function stopFaults() {
  Object.assign(part("stop"), { disabled: true, textContent: "Stopping…" });
  const warn = (cause) => {
    live.stopFailure = `The faults were NOT stopped: ${cause}. Send the proxy SIGUSR1.`;
    refresh();
  };
  const overdue = setTimeout(() => warn("no answer has come yet, and this page keeps asking"), ANSWER_LIMIT_MS);
  for (;;) {
    const error = await ask("v1/plans", { method: "DELETE", priority: "high" }).then(() => undefined, (error) => error);
    // That is how fetch says that no answer came.
    if (error instanceof TypeError) {
      await new Promise((wake) => setTimeout(wake, REFRESH_MS));
      continue;
    }
    clearTimeout(overdue);
    Object.assign(part("stop"), { disabled: false, textContent: "Stop everything" });
    live.stopFailure = "";
    return error ? warn(error.message) : refresh();
  }
}

/** @param {string} text @param {string} verdict @param {string[]} alerts */
function showState(text, verdict, alerts) {
  Object.assign(part("state"), { textContent: text, className: `verdict ${verdict}` });
  const items = [live.stopFailure, ...alerts].filter(Boolean).map((textContent) => Object.assign(document.createElement("li"), { textContent }));
  fill(part("alerts"), items);
}

/** @param {Record<string, any>} plan @param {Record<string, any>} rule */
function ruleRow(plan, rule) {
  const [row, isActive] = [document.createElement("tr"), plan.state === "active"];
  const expiry = plan.expiresInMs === undefined ? "" : `, expires in ${Math.ceil(plan.expiresInMs / 1e3)} s`;
  const state = isActive ? (rule.idle ?? "open") + (plan.dryRun ? ", dry run" : "") + expiry : plan.state;
  const does = plan.reason ?? `${rule.does}, on ${rule.on}`;
  for (const text of [`${plan.name}/${rule.name}`, state, rule.matched, rule.fired, rule.skipped, does]) row.insertCell().textContent = text;
  row.className = rule.open && !rule.idle ? "open" : isActive ? "" : "lifted";
  return row;
}

/** @param {{count: number, calls: Record<string, any>[]}} held */
function showHeld({ count, calls }) {
  const line = (it) => `${it.call} from ${it.link}: ${it.caller}, for ${showSpan(it.heldMs * 1e3)}, by ${it.rule}`;
  part("held").hidden = count === 0;
  fill(part("held").querySelector("h3"), [`${count.toLocaleString("en")} ${count === 1 ? "call is" : "calls are"} held now`]);
  fill(part("held").querySelector("ul"), calls.map((it) => Object.assign(document.createElement("li"), { textContent: line(it) })));
}

/** @param {Record<string, any>} status */
function showStatus(status) {
  const active = status.plans.filter((plan) => plan.state === "active");
  const inForce = active.filter((plan) => status.dryRun || !plan.dryRun).length;
  const summary = inForce ? `${inForce} ${inForce > 1 ? "plans" : "plan"} in force` : "no faults";
  const tripped = status.guards.filter((guard) => guard.tripped).map((guard) => `Guard ${guard.name} has tripped: ${guard.problem}`);
  const alerts = [...tripped, ...status.problems, status.draining && "The proxy is stopping.", live.eventsFailure];
  if (!active.length) live.stopFailure = "";
  showState(status.dryRun ? `dry run: ${summary}` : summary, inForce && !status.dryRun ? "failed" : "passed", alerts);
  document.title = `${status.name}: ${summary}`;
  fill(part("name"), [status.name]);
  part("fired").textContent = status.dryRun ? "Would fire" : "Fired";
  fill(part("listeners"), [status.listeners.map((it) => `${it.name} on ${it.address}: ${it.connections} connections, ${it.watches} watches`).join(" · ")]);
  showHeld(status.held);
  const plans = [...active, ...status.plans.filter((plan) => plan.state !== "active")];
  fill(part("rules"), plans.flatMap((plan) => plan.rules.map((rule) => [plan, rule])).slice(0, MOST_ROWS).map((pair) => ruleRow(...pair)));
}

/** @param {Traffic} traffic */
async function readHistory(traffic) {
  const text = await ask("v1/history").then((answer) => answer.text()).catch(() => "");
  traffic.takeHistory(text.split("\n").filter(Boolean).map((line) => JSON.parse(line)));
}

async function refresh() {
  try {
    const status = await (await ask("v1/status")).json();
    showStatus(status);
    const isFirst = !live.traffic;
    const traffic = (live.traffic ??= new Traffic(status.time));
    if (!live.isFollowing) follow();
    if (isFirst) await readHistory(traffic);
    const now = traffic.micros(status.time);
    traffic.agreeWith(status);
    if (live.timeline) live.timeline.update(traffic.model(now));
    else live.timeline = new Timeline(document.querySelector("main"), traffic.model(now));
  } catch (error) {
    live.traffic?.loseContact();
    document.title = "kubefault: not connected";
    showState("not connected", "inconclusive", [`What this page shows may be out of date: ${error.message}`]);
  }
}

part("stop").addEventListener("click", stopFaults);
part("login").addEventListener("submit", (event) => {
  event.preventDefault();
  live.token = event.target.token.value.trim();
  refresh();
});
(async () => {
  for (;;) await refresh().then(() => new Promise((wake) => setTimeout(wake, REFRESH_MS)));
})();
