// Turns the journal's records, as they come, into the timeline's model.

const KEPT = { calls: 50_000, marks: 10_000, micros: 600e6 };
const FIRST_VIEW = 60e6;

class Traffic {
  /** @param {string} origin the proxy's time at the start */
  constructor(origin) {
    Object.assign(this, { origin, calls: [], marks: [], windows: new Map(), lost: 0 });
  }

  /** @param {string} time @returns {number} */
  micros(time) {
    const belowMillis = Number((time.match(/\.\d{3}(\d{1,3})/)?.[1] ?? "").padEnd(3, "0"));
    return (Date.parse(time) - Date.parse(this.origin)) * 1e3 + belowMillis;
  }

  /** @param {Record<string, any>} record */
  add(record) {
    const end = this.micros(record.time);
    const mark = (kind, lane, text) => this.marks.push({ kind, lane, start: end, end, text });
    if (record.type === "call") this.calls.push(callOf(record, end));
    if (record.type === "window") this.setWindow(record.plan, record.rule, record.open, end);
    if (record.type === "fault") mark(record.outcome === "skipped" ? "skipped" : "fired", record.rule, `${record.outcome}: ${record.detail}`);
    if (record.type === "note" || record.type === "notice") mark("note", "", record.message);
    if (record.type === "plan") mark("note", "", [`plan ${record.plan} is ${record.state}`, record.reason].filter(Boolean).join(": "));
    if (record.type === "dropped") this.lost += record.records;
    // A hidden tab's timers hardly run, so the bound cannot wait for the next drawing.
    if (this.calls.length > 2 * KEPT.calls || this.marks.length > 2 * KEPT.marks) this.forget(end);
  }

  /** @param {string} plan @param {string} rule @param {boolean} isOpen @param {number} time */
  setWindow(plan, rule, isOpen, time) {
    const [key, open] = [`${plan}/${rule}`, this.windows.get(`${plan}/${rule}`)];
    if (isOpen && !open) this.windows.set(key, { kind: "window", lane: rule, start: time, text: "the window is open" });
    if (!isOpen && this.windows.delete(key)) this.marks.push({ ...open, end: time });
  }

  /** @param {number} now */
  forget(now) {
    const isRecent = (item) => item.end > now - KEPT.micros;
    this.calls = this.calls.slice(-KEPT.calls).filter(isRecent);
    this.marks = this.marks.slice(-KEPT.marks).filter(isRecent);
  }

  /** @param {number} end @returns {Model} */
  model(end) {
    this.forget(end);
    const calls = this.calls.slice().sort((a, b) => a.start - b.start);
    findStepsBack(calls);
    const marks = [...this.marks, ...[...this.windows.values()].map((open) => ({ ...open, end }))];
    const remarks = this.lost ? [`${this.lost.toLocaleString("en")} records came faster than this page could take them.`] : [];
    return { calls, marks, start: Math.max(-FIRST_VIEW, end - KEPT.micros), end, origin: this.origin, remarks, isLive: true };
  }
}

/** @param {Record<string, any>} record @param {number} end @returns {Call} */
function callOf(record, end) {
  const joined = (...parts) => parts.filter(Boolean).join("/");
  const program = record.userAgent?.split(/[/ ]/, 1)[0].replace(/^grpc-go$/, "");
  const who = record.client ?? record.source.replace(/:\d+$/, "");
  const verb = record.verb ?? record.method ?? "";
  return {
    start: end - record.durationMs * 1e3,
    end,
    lane: `${record.link}: ${program ? `${program} (${who})` : who}`,
    verb,
    resource: joined(record.resource, record.subresource),
    name: record.resource ? joined(record.namespace, record.name) : (record.keys?.[0] ?? record.path ?? ""),
    outcome: record.outcome,
    revision: record.revision ?? 0,
    rules: (record.faults ?? []).map((fault) => fault.rule).join(", "),
    tone: toneOf(record.outcome),
    isWatch: verb.toLowerCase() === "watch",
    seenBefore: 0,
  };
}
