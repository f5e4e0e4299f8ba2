// The timeline's controls: filter, zoom, tooltip and the table of calls. Text goes in only as textContent.

const MOST_ROWS = 200;
const NARROWEST_VIEW = 200;

class Timeline {
  /** @param {HTMLElement} parent @param {Model} model */
  constructor(parent, model) {
    this.root = parent.appendChild(document.querySelector("#timeline").content.firstElementChild.cloneNode(true));
    this.model = model;
    this.chart = new Chart(this.part("canvas"));
    this.part(".remarks").textContent = model.remarks.join(" ");
    // What a lab does before the first step is rarely of interest.
    const steps = model.marks.filter((mark) => STEP_KINDS.includes(mark.kind));
    this.view = { from: steps[0]?.start ?? model.start, to: model.end };
    this.listen();
    this.filter();
    new ResizeObserver(() => this.show(this.view.from, this.view.to)).observe(this.root);
  }

  /** Takes in a model that has grown. A view that reached to the end moves along. @param {Model} model */
  update(model) {
    const shift = this.view.to >= this.model.end - 1 ? model.end - this.model.end : 0;
    Object.assign(this, { model, view: { from: this.view.from + shift, to: this.view.to + shift } });
    this.part(".remarks").textContent = model.remarks.join(" ");
    this.filter();
  }

  part(selector) {
    return this.root.querySelector(selector);
  }

  filter() {
    const isTicked = (name) => this.part(`[name=${name}]`).checked;
    const tones = ["ok", "refused", "error", "cut"].filter(isTicked);
    const [onlyFaults, onlyBack, matches] = [isTicked("faults"), isTicked("back"), matcher(this.part("[name=filter]").value)];
    const isWanted = (call) => tones.includes(call.tone) && (call.rules || !onlyFaults) && (call.seenBefore || !onlyBack);
    this.chosen = this.model.calls.filter((call) => isWanted(call) && matches(call));
    this.chart.arrange(this.chosen, this.model.marks);
    this.show(this.view.from, this.view.to);
  }

  /** Keeps the view inside the journal, and draws at the next frame. */
  show(from, to) {
    const { start, end } = this.model;
    const length = Math.min(Math.max(to - from, NARROWEST_VIEW), end - start);
    from = Math.min(Math.max(from, start), end - length);
    this.view = { from, to: from + length };
    this.frame ??= requestAnimationFrame(() => {
      this.frame = undefined;
      if (this.root.clientWidth > 0) this.draw();
    });
  }

  zoom(factor, centre = (this.view.from + this.view.to) / 2) {
    this.show(centre + (this.view.from - centre) * factor, centre + (this.view.to - centre) * factor);
  }

  pan(share) {
    const shift = (this.view.to - this.view.from) * share;
    this.show(this.view.from + shift, this.view.to + shift);
  }

  draw() {
    const isInView = (item) => item.end >= this.view.from && item.start <= this.view.to;
    const calls = this.chosen.filter(isInView);
    this.chart.draw(this.view, calls, this.model.marks.filter(isInView));
    const count = (number) => number.toLocaleString("en");
    const back = calls.filter((call) => call.seenBefore).length;
    this.part(".count").textContent =
      `${count(calls.length)} of ${count(this.model.calls.length)} calls in view` + (back ? `, ${count(back)} with an older resourceVersion` : "");
    // Watches that began earlier would fill the table wherever one looks.
    const listed = calls.filter((call) => !call.isWatch || call.start >= this.view.from);
    const [which, rows] = this.model.isLive ? ["newest", listed.slice(-MOST_ROWS).reverse()] : ["first", listed.slice(0, MOST_ROWS)];
    if (this.model.isLive) fill(this.part("tbody"), rows.map((call) => this.row(call)));
    else this.part("tbody").replaceChildren(...rows.map((call) => this.row(call)));
    this.part(".more").textContent = listed.length > MOST_ROWS ? `These are the ${which} ${MOST_ROWS}. Filter or zoom for the others.` : "";
  }

  /** @param {Call} call */
  row(call) {
    const row = document.createElement("tr");
    const what = [call.verb, call.resource, call.name].filter(Boolean).join(" ");
    for (const text of [(call.start / 1e6).toFixed(3), call.lane, what, call.outcome, showSpan(call.end - call.start), showRevision(call), call.rules]) {
      row.insertCell().textContent = text;
    }
    row.cells[3].className = `tone ${call.tone}`;
    row.cells[5].className = call.seenBefore ? "back" : "";
    return row;
  }

  /** @param {Call | Mark} item */
  describe(item) {
    const clock = new Date(Date.parse(this.model.origin) + item.start / 1e3).toJSON()?.slice(11) ?? "";
    if (item.kind) return [item.lane, item.text, clock].filter(Boolean).join("\n");
    return [
      [item.verb, item.resource, item.name].filter(Boolean).join(" "),
      `${item.outcome} after ${showSpan(item.end - item.start)}`,
      item.revision && `revision ${showRevision(item)}`,
      item.rules && `hit by ${item.rules}`,
      `${item.lane} at ${clock}`,
    ].filter(Boolean).join("\n");
  }

  listen() {
    const [canvas, tip, selection] = ["canvas", ".tip", ".selection"].map((selector) => this.part(selector));
    const actions = {
      "+": () => this.zoom(0.5),
      "-": () => this.zoom(2),
      0: () => this.show(this.model.start, this.model.end),
      ArrowLeft: () => this.pan(-0.25),
      ArrowRight: () => this.pan(0.25),
    };
    this.root.addEventListener("input", () => this.filter());
    this.root.addEventListener("click", (event) => actions[event.target.dataset.key]?.());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.pan(0));
    canvas.addEventListener("keydown", (event) => !event.ctrlKey && !event.altKey && actions[event.key]?.());
    canvas.addEventListener("dblclick", actions[0]);
    canvas.addEventListener("wheel", (event) => {
      const isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
      if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(event.deltaY / 200), this.chart.timeAt(event.offsetX));
      else if (isSideways) this.pan(event.deltaX / this.chart.plotWidth);
      else return;
      event.preventDefault();
    }, { passive: false });

    let dragFrom;
    canvas.addEventListener("pointerdown", (event) => {
      dragFrom = event.offsetX;
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", ({ offsetX: x, offsetY: y }) => {
      const item = dragFrom === undefined ? this.chart.at(x, y) : undefined;
      [tip.hidden, selection.hidden] = [!item, dragFrom === undefined];
      Object.assign(selection.style, { left: `${Math.min(x, dragFrom)}px`, width: `${Math.abs(x - dragFrom)}px` });
      if (!item) return;
      tip.textContent = this.describe(item);
      Object.assign(tip.style, { left: `${Math.max(0, Math.min(x + 12, canvas.clientWidth - tip.offsetWidth))}px`, top: `${y + 14}px` });
    });
    canvas.addEventListener("pointerup", ({ offsetX: x }) => {
      if (Math.abs(x - dragFrom) > 4) this.show(this.chart.timeAt(Math.min(x, dragFrom)), this.chart.timeAt(Math.max(x, dragFrom)));
    });
    for (const name of ["lostpointercapture", "pointerleave"]) {
      canvas.addEventListener(name, () => ([dragFrom, tip.hidden, selection.hidden] = [undefined, true, true]));
    }
  }
}
