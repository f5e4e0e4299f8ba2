// Turns the journal's records, as they come, into the timeline's model.

const KEPT = { calls: 50_000, faulted: 10_000, marks: 10_000, spans: 10_000, micros: 600e6 };
const FIRST_VIEW = 60e6;

class Traffic {
  /** @param {string} origin the proxy's time at the start */
  constructor(origin) {
    Object.assign(this, { origin, calls: [], faulted: [], marks: [], spans: [], windows: new Map(), lost: 0 });
    // Up to `cutAt` calls are missing. `silentSince` is set while the proxy is out of reach.
    Object.assign(this, { lastHeard: 0, lastClosed: 0, cutAt: -Infinity, silentSince: undefined });
    // Until the history has come, live records wait here. It then covers the time from `historyFrom` to `historyTo`.
    Object.assign(this, { early: [], firstMark: 0, historyFrom: 0, historyTo: -Infinity });
  }

  /** @param {Record<string, any>[]} records from before the page was opened, the oldest first */
  takeHistory(records) {
    const early = this.early;
    this.early = undefined;
    for (const record of records) this.add(record);
    const timeOf = (record, otherwise) => (record ? this.micros(record.time) : otherwise);
    const firstCall = records.find((record) => record.type === "call" && !record.faults) ?? records.find((record) => record.type === "call");
    this.firstMark = timeOf(records.find((record) => record.type !== "notice"), 0);
    this.historyFrom = Math.min(0, timeOf(firstCall, 0));
    this.historyTo = timeOf(records.at(-1), -Infinity);
    for (const record of early) this.add(record);
  }

  /** @param {string} time @returns {number} */
  micros(time) {
    const belowMillis = Number((time.match(/\.\d{3}(\d{1,3})/)?.[1] ?? "").padEnd(3, "0"));
    return (Date.parse(time) - Date.parse(this.origin)) * 1e3 + belowMillis;
  }

  /** @param {Record<string, any>} record */
  add(record) {
    const end = this.micros(record.time);
    if (this.early?.length < KEPT.calls) this.early.push(record);
    if (this.early || end <= this.historyTo) return;
    this.lastHeard = Math.max(this.lastHeard, end);
    const mark = (kind, lane, text) => this.marks.push({ kind, lane, start: end, end, text });
    if (record.type === "call") (record.faults ? this.faulted : this.calls).push(callOf(record, end));
    if (record.type === "window") this.setWindow(record.plan, record.rule, record.open, end);
    if (record.type === "fault") mark(record.outcome === "skipped" ? "skipped" : "fired", `${record.plan}/${record.rule}`, `${record.outcome}: ${record.detail}`);
    if (record.type === "note" || record.type === "notice") mark("note", "", record.message);
    if (record.type === "plan") mark("note", "", [`plan ${record.plan} is ${record.state}`, record.reason].filter(Boolean).join(": "));
    if (record.type === "dropped") this.lost += record.records;
    // A hidden tab's timers hardly run, so the bound cannot wait for the next drawing.
    if (["calls", "faulted", "marks", "spans"].some((list) => this[list].length > 2 * KEPT[list])) this.forget(end);
  }

  /** @param {string} plan @param {string} rule @param {boolean} isOpen @param {number} time */
  setWindow(plan, rule, isOpen, time) {
    const [key, open] = [`${plan}/${rule}`, this.windows.get(`${plan}/${rule}`)];
    if (isOpen && !open) this.windows.set(key, { kind: "window", lane: key, start: time, text: "the window is open" });
    if (!isOpen && this.windows.delete(key)) this.spans.push({ ...open, end: time });
    if (!isOpen) this.lastClosed = Math.max(this.lastClosed, time);
  }

  /** Sets the windows right, since records may have been missed. @param {Record<string, any>} status */
  agreeWith(status) {
    const now = this.micros(status.time);
    this.lastHeard = Math.max(this.lastHeard, now);
    if (this.silentSince !== undefined) this.spans.push({ kind: "gap", lane: "", start: this.silentSince, end: now, text: "no contact with the proxy" });
    this.silentSince = undefined;
    const open = status.plans.flatMap((plan) => plan.rules.filter((rule) => rule.open).map((rule) => [plan.name, rule.name]));
    const keys = new Set(open.map((names) => names.join("/")));
    // A record can overtake the status, and is then the newer of the two.
    for (const [key, { start }] of this.windows) if (!keys.has(key) && start < now) this.setWindow(...key.split("/"), false, now);
    if (this.lastClosed <= now) for (const names of open) this.setWindow(...names, true, now);
  }

  /** Nothing is known from here on, so no window is drawn further. */
  loseContact() {
    this.silentSince ??= this.lastHeard;
    for (const key of this.windows.keys()) this.setWindow(...key.split("/"), false, this.lastHeard);
  }

  /** @param {number} now */
  forget(now) {
    const isRecent = (item) => item.end > now - KEPT.micros;
    for (const list of ["calls", "faulted", "marks", "spans"]) {
      this.cutAt = Math.max(this.cutAt, this[list].at(-KEPT[list] - 1)?.end ?? -Infinity);
      this[list] = this[list].slice(-KEPT[list]).filter(isRecent);
    }
  }

  /** @param {number} end @returns {Model} */
  model(end) {
    this.forget(end);
    const calls = [...this.calls, ...this.faulted].sort((a, b) => a.start - b.start);
    findStepsBack(calls);
    const start = Math.max(Math.min(-FIRST_VIEW, this.firstMark), end - KEPT.micros);
    const unknown = [
      { kind: "gap", lane: "", start, end: this.historyFrom, text: "calls were not kept" },
      { kind: "gap", lane: "", start: Math.max(start, this.historyFrom), end: this.cutAt, text: "too much traffic to keep it all" },
    ].filter((gap) => gap.end > gap.start);
    const marks = [...unknown, ...this.spans, ...this.marks, ...[...this.windows.values()].map((open) => ({ ...open, end }))];
    const outage = this.spans.findLast((span) => span.kind === "gap");
    const remarks = [
      this.lost && `${this.lost.toLocaleString("en")} records came faster than this page could take them.`,
      outage && `The last gap in the contact with the proxy began at ${(outage.start / 1e6).toFixed(1)} s, and lasted ${showSpan(outage.end - outage.start)}.`,
    ].filter(Boolean);
    return { calls, marks, start, end, origin: this.origin, remarks, isLive: true };
  }
}

/** @param {Record<string, any>} record @param {number} end @returns {Call} */
function callOf(record, end) {
  const joined = (...parts) => parts.filter(Boolean).join("/");
  const program = record.userAgent?.split(/[/ ]/, 1)[0].replace(/^grpc-go$/, "");
  const who = record.client ?? record.source.replace(/:\d+$/, "");
  const verb = record.verb ?? record.method ?? record.review ?? "";
  const isFromApiserver = ["webhook", "aggregated"].includes(record.link);
  return {
    start: end - record.durationMs * 1e3,
    end,
    lane: `${record.link}: ${isFromApiserver ? record.upstream : program ? `${program} (${who})` : who}`,
    verb,
    resource: joined(record.resource, record.subresource),
    name: record.resource ? joined(record.namespace, record.name) : (record.keys?.[0] ?? record.path ?? ""),
    outcome: record.outcome,
    revision: record.revision ?? 0,
    rules: (record.faults ?? []).map((fault) => `${fault.plan}/${fault.rule}`).join(", "),
    tone: toneOf(record.outcome),
    isWatch: verb.toLowerCase() === "watch",
    fromSnapshot: record.fromSnapshot === true,
    seenBefore: 0,
  };
}
