// Draws the lanes on a canvas, and says what lies under a point.

const WIDEST_GUTTER = 210;
const MARGIN = 44;
const HEIGHTS = { axis: 24, steps: 26, rule: 20, client: 76, slimClient: 40, revisions: 104 };
const MOST_CLIENTS = 24;
const MOST_RULES = 40;
const OTHERS = "other clients";
const STEP_KINDS = ["step", "symptom", "failed"];
/** A lane's height stands for these latencies, as powers of ten of a microsecond. */
const LATENCY = { least: 2, most: 7.3 };

/** @typedef {{name: string, top: number, height: number}} Lane */

class Chart {
  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.canvas = canvas;
    this.pen = canvas.getContext("2d");
  }

  /** Chooses the lanes. The busiest clients get their own. @param {Call[]} calls @param {Mark[]} marks */
  arrange(calls, marks) {
    const counts = new Map();
    for (const call of calls) counts.set(call.lane, (counts.get(call.lane) ?? 0) + 1);
    const clients = [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a)).slice(0, MOST_CLIENTS);
    const isKube = (name) => name.startsWith("kube");
    clients.sort((a, b) => isKube(b) - isKube(a) || a.localeCompare(b));
    if (counts.size > clients.length) clients.push(OTHERS);
    let top = HEIGHTS.axis;
    const lane = (name, height) => ({ name, height, top: (top += height) - height });
    const lanes = (names, height) => new Map(names.map((name) => [name, lane(name, height)]));
    this.steps = lane("steps and notes", HEIGHTS.steps);
    this.rules = lanes([...new Set(marks.map((mark) => mark.lane))].filter(Boolean).slice(0, MOST_RULES), HEIGHTS.rule);
    this.clients = lanes(clients, clients.length > 8 ? HEIGHTS.slimClient : HEIGHTS.client);
    this.revisions = lane("revisions", HEIGHTS.revisions);
    this.height = top;
  }

  x(time) {
    return this.gutter + ((time - this.view.from) / (this.view.to - this.view.from)) * this.plotWidth;
  }

  timeAt(x) {
    return this.view.from + ((x - this.gutter) / this.plotWidth) * (this.view.to - this.view.from);
  }

  /** The left edge and the width of a span, cut to the plot. */
  extent({ start, end }, leastWidth) {
    const left = Math.max(this.gutter, this.x(start));
    return [left, Math.max(leastWidth, Math.min(this.x(end), this.gutter + this.plotWidth) - left)];
  }

  /** @param {Lane} lane */
  latencyY(lane, micros) {
    const share = (Math.log10(Math.max(micros, 1)) - LATENCY.least) / (LATENCY.most - LATENCY.least);
    return lane.top + lane.height - 9 - Math.min(1, Math.max(0, share)) * (lane.height - 14);
  }

  /** @param {Call} call */
  callY(call) {
    const lane = this.clients.get(call.lane) ?? this.clients.get(OTHERS);
    return call.isWatch ? lane.top + lane.height - 4 : this.latencyY(lane, call.end - call.start);
  }

  revisionY(revision) {
    const { top, height } = this.revisions;
    return top + height - 10 - ((revision - this.oldest) / Math.max(1, this.newest - this.oldest)) * (height - 20);
  }

  /** @param {Mark} mark @returns {Lane | undefined} */
  laneOf(mark) {
    return mark.lane ? this.rules.get(mark.lane) : this.steps;
  }

  /** @param {{from: number, to: number}} view @param {Call[]} calls @param {Mark[]} marks all of them in view */
  draw(view, calls, marks) {
    const { canvas, pen } = this;
    const [width, scale, style] = [canvas.clientWidth, devicePixelRatio, getComputedStyle(canvas)];
    this.gutter = Math.min(WIDEST_GUTTER, Math.round(width * 0.35));
    Object.assign(this, { view, calls, marks, plotWidth: Math.max(50, width - this.gutter - MARGIN) });
    const colours = {};
    this.colour = (name) => (colours[name] ??= style.getPropertyValue(`--${name}`));
    Object.assign(canvas, { width: width * scale, height: this.height * scale });
    canvas.style.height = `${this.height}px`;
    pen.scale(scale, scale);
    Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle" });
    this.drawFrame(width);
    this.drawMarks();
    this.drawCalls();
    this.drawRevisions();
  }

  box(colour, x, y, width, height) {
    this.pen.fillStyle = this.colour(colour);
    this.pen.fillRect(x, y, width, height);
  }

  label(colour, text, x, y, room = Infinity) {
    let shown = text.slice(0, 80);
    while (shown.length > 1 && this.pen.measureText(shown).width > room) shown = shown.slice(0, -2) + "…";
    this.pen.fillStyle = this.colour(colour);
    if (shown.length > 2 || shown === text) this.pen.fillText(shown, x, y);
  }

  drawFrame(width) {
    const { from, to } = this.view;
    const rough = (to - from) / Math.max(2, this.plotWidth / 90);
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
    const digits = Math.max(0, 6 - Math.floor(Math.log10(step)));
    for (let time = Math.ceil(from / step) * step; time <= to; time += step) {
      this.box("faint", Math.round(this.x(time)), HEIGHTS.axis - 6, 1, this.height);
      this.label("muted", `${(time / 1e6).toFixed(digits)} s`, this.x(time) - 2, 10);
    }
    for (const lane of [this.steps, ...this.rules.values(), ...this.clients.values(), this.revisions]) {
      this.box("line", 0, lane.top, width, 1);
      const isRule = this.rules.get(lane.name) === lane;
      this.label(isRule ? "fault" : "text", isRule ? `rule ${lane.name}` : lane.name, 8, lane.top + lane.height / 2, this.gutter - 16);
    }
    for (const lane of this.clients.values()) {
      for (const micros of [1e3, 1e6]) {
        this.box("faint", this.gutter, Math.round(this.latencyY(lane, micros)), this.plotWidth, 1);
        this.label("muted", showSpan(micros), width - MARGIN + 8, this.latencyY(lane, micros));
      }
    }
  }

  drawMarks() {
    const below = this.steps.top + HEIGHTS.steps + this.rules.size * HEIGHTS.rule;
    const shade = new Path2D();
    // Spans first, so that they cover no tick.
    for (const mark of this.marks.slice().sort((a, b) => b.end - b.start - (a.end - a.start))) {
      const [lane, [left, width]] = [this.laneOf(mark), this.extent(mark, 2)];
      if (!lane) continue;
      if (mark.kind === "window") {
        this.box("window", left, lane.top + 4, width, lane.height - 7);
        shade.rect(left, below, width, this.height);
      } else if (mark.kind === "gap") {
        this.box("gap", left, lane.top, width, this.height);
        this.label("muted", mark.text, left + 5, lane.top + lane.height / 2 + 1, width - 10);
      } else if (STEP_KINDS.includes(mark.kind)) {
        this.box({ step: "step", symptom: "fault", failed: "error" }[mark.kind], left, lane.top + 4, Math.max(2, width - 1), lane.height - 7);
        this.label("page", mark.text, left + 5, lane.top + lane.height / 2 + 1, width - 10);
      } else {
        this.box({ fired: "fault", skipped: "cut", note: "refused" }[mark.kind], left - 1, lane.top + 2, 2, lane.height - 3);
      }
    }
    this.pen.fillStyle = this.colour("shade");
    this.pen.fill(shade);
  }

  /** Of the marks that would look the same, only one is drawn. That keeps a quarter of a million calls fluid. */
  drawCalls() {
    for (const tone of ["cut", "ok", "refused", "error"]) {
      const drawn = new Set();
      this.pen.fillStyle = this.colour(tone);
      for (const call of this.calls) {
        if (call.tone !== tone) continue;
        const [[left, width], y] = [this.extent(call, 3), Math.round(this.callY(call))];
        if (drawn.size < drawn.add((Math.round(left) * 8192 + y) * 8192 + Math.round(width)).size) {
          this.pen.fillRect(left, y - 1, width, call.isWatch ? 2 : 3);
        }
      }
    }
    const ringed = new Set();
    Object.assign(this.pen, { strokeStyle: this.colour("fault"), lineWidth: 1.5 });
    for (const call of this.calls.filter((call) => call.rules)) {
      const [[left, width], y] = [this.extent(call, 3), this.callY(call)];
      if (ringed.size < ringed.add((left >> 2) * 8192 + (y >> 2)).size) this.pen.strokeRect(left - 2.5, y - 3.5, width + 5, 8);
    }
  }

  drawRevisions() {
    this.dated = this.calls.filter((call) => call.revision > 0 && call.end <= this.view.to);
    this.oldest = this.dated.reduce((oldest, call) => Math.min(oldest, call.revision), Infinity);
    this.newest = this.dated.reduce((newest, call) => Math.max(newest, call.revision, call.seenBefore), 0);
    const drawn = new Set();
    for (const isBack of [false, true]) {
      for (const call of this.dated) {
        if (call.seenBefore > 0 !== isBack) continue;
        const [x, y] = [Math.round(this.x(call.end)), Math.round(this.revisionY(call.revision))];
        if (drawn.size === drawn.add((x * 8192 + y) * 2 + isBack).size) continue;
        if (isBack) this.box("error", x - 1, this.revisionY(call.seenBefore), 2, y - this.revisionY(call.seenBefore));
        const size = isBack ? 7 : 3;
        this.box(isBack ? "error" : "ok", x - size / 2, y - size / 2, size, size);
      }
    }
    for (const revision of this.dated.length ? [this.oldest, this.newest] : []) {
      this.label("muted", String(revision), this.gutter - 8 - this.pen.measureText(String(revision)).width, this.revisionY(revision));
    }
  }

  /** @returns {Call | Mark | undefined} the nearest within a few pixels */
  at(x, y) {
    let [nearest, least] = [undefined, 8];
    const consider = (item, [left, width], distance) => {
      distance += Math.max(0, left - x, x - left - width);
      if (distance < least) [nearest, least] = [item, distance];
    };
    for (const mark of this.marks) {
      const lane = this.laneOf(mark);
      if (lane && y >= lane.top && y < lane.top + lane.height) consider(mark, this.extent(mark, 2), mark.end > mark.start ? 4 : 0);
    }
    if (y >= this.revisions.top) {
      for (const call of this.dated) consider(call, [this.x(call.end), 0], Math.abs(y - this.revisionY(call.revision)));
    } else if (!nearest) {
      for (const call of this.calls) consider(call, this.extent(call, 3), Math.abs(y - this.callY(call)) + (call.rules ? 0 : 2));
    }
    return nearest;
  }
}
