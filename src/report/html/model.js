"use strict";
// One cell's calls and marks, from the form that timeline.rs writes. Times are in microseconds.

/**
 * @typedef {"ok" | "refused" | "error" | "cut"} Tone
 * @typedef {{start: number, end: number, lane: string, verb: string, resource: string, name: string, outcome: string,
 *   revision: number, rules: string, tone: Tone, isWatch: boolean, fromSnapshot: boolean, seenBefore: number, words?: string}} Call
 * @typedef {{kind: string, lane: string, start: number, end: number, text: string}} Mark
 * @typedef {{calls: Call[], marks: Mark[], start: number, end: number, origin: string, remarks: string[],
 *   isLive?: boolean}} Model
 */

/** @param {string} outcome @returns {Tone} */
function toneOf(outcome) {
  if (/^(OK|[123]\d\d)$/.test(outcome)) return "ok";
  if (/^(reset|cancelled|disconnected|Canceled)/.test(outcome)) return "cut";
  return /^(4\d\d|denied)$/.test(outcome) && outcome !== "429" ? "refused" : "error";
}

/**
 * Marks each read that is older than what had been answered before it began: for that object, or for a list's resource.
 * One that names its snapshot, as the later pages of a list do, has asked for that.
 * @param {Call[]} calls in the order of their starts
 */
function findStepsBack(calls) {
  const dated = calls.filter((call) => call.revision > 0);
  const byEnd = dated.slice().sort((a, b) => a.end - b.end);
  const newest = new Map();
  const collection = (call) => call.lane.split(":", 1)[0] + " " + call.resource.split("/", 1)[0];
  const object = (call) => collection(call) + " " + call.name;
  let ended = 0;
  for (const call of dated) {
    for (; ended < byEnd.length && byEnd[ended].end < call.start; ended++) {
      const done = byEnd[ended];
      for (const key of [collection(done), object(done)]) newest.set(key, Math.max(newest.get(key) ?? 0, done.revision));
    }
    const seen = call.verb === "get" ? newest.get(object(call)) : call.verb === "list" ? newest.get(collection(call)) : 0;
    if (seen > call.revision && !call.fromSnapshot) call.seenBefore = seen;
  }
}

/** @returns {Model} */
function readModel(data) {
  const { texts } = data;
  const tones = [];
  const calls = data.calls.map(([start, duration, lane, verb, resource, name, outcome, revision, rules, fromSnapshot]) => ({
    start,
    end: start + duration,
    lane: texts[lane],
    verb: texts[verb],
    resource: texts[resource],
    name: texts[name],
    outcome: texts[outcome],
    revision,
    rules: texts[rules],
    tone: (tones[outcome] ??= toneOf(texts[outcome])),
    isWatch: texts[verb] === "watch" || texts[verb] === "Watch",
    fromSnapshot: fromSnapshot === 1,
    seenBefore: 0,
  }));
  calls.sort((a, b) => a.start - b.start);
  findStepsBack(calls);
  const marks = data.marks.map((mark) => ({ ...mark, lane: texts[mark.lane], text: texts[mark.text], end: mark.end ?? data.end }));
  const remarks = [
    [data.callsLeftOut, "calls are left out to keep this page small, evenly from start to end, and with them any older resourceVersions among them. Rare outcomes and faults are kept, and the journal has all"],
    [data.marksLeftOut, "marks are left out to keep this page small; the journal has them"],
    [data.lost, "records were lost before they reached the journal"],
    [data.gaps, "of the journal's gaps lost an unknown number of records"],
    [data.unreadable, "lines of the journal could not be read"],
  ].filter(([count]) => count > 0).map(([count, what]) => `${count.toLocaleString("en")} ${what}.`);
  const start = Math.min(0, calls[0]?.start ?? 0);
  return { calls, marks, start, end: Math.max(data.end, start + 1000), origin: data.origin, remarks };
}

/** @param {number} micros */
function showSpan(micros) {
  if (micros < 1e3) return `${Math.round(micros)} µs`;
  return micros < 1e6 ? `${+(micros / 1e3).toPrecision(3)} ms` : `${+(micros / 1e6).toFixed(2)} s`;
}

/** @param {Call} call */
function showRevision(call) {
  return call.seenBefore ? `${call.revision}, older than ${call.seenBefore}` : String(call.revision || "");
}

/**
 * Every word must occur in a call, unless it starts with a minus. One that starts with `=` must be a whole field.
 * @param {string} query @returns {(call: Call) => boolean}
 */
function matcher(query) {
  const terms = query.toLowerCase().split(/\s+/).map((term) => term.match(/^(-?)(=?)(.*)$/)).filter(([, , , word]) => word);
  const fields = (call) => [call.verb, call.resource, call.resource.split("/", 1)[0], call.name, ...call.name.split("/"), call.outcome, ...call.rules.split(", ")];
  return (call) => terms.every(([, minus, equals, word]) => {
    call.words ??= [call.lane, call.verb, call.resource, call.name, call.outcome, call.rules].join(" ").toLowerCase();
    const isFound = call.words.includes(word) && (!equals || fields(call).some((field) => field.toLowerCase() === word));
    return isFound !== Boolean(minus);
  });
}

/**
 * Leaves alone what the reader has selected, which would otherwise be lost at each refresh.
 * @param {HTMLElement} parent @param {(Node | string)[]} children
 */
function fill(parent, children) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(parent, true);
  if (!isSelected) parent.replaceChildren(...children);
}
