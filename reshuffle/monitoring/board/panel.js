// One run: its legend, and a row for the source order and for each epoch.

import { ask, count, element, hideTooltip, showTooltip } from "./page.js";
import { cellAt, colourOf, draw, EMPTY, UNLABELLED, unpack } from "./strip.js";

const MOST_NAMES = 1000;
const SETTLE_MILLISECONDS = 120;
const MEASURES = [
  ["mixing", "mixing", "How varied the labels in a batch are: 0 for one label a batch, about 1 for a shuffle."],
  ["source_distance", "from source", "How far examples moved from the source order: about 1 for a shuffle."],
  ["previous_distance", "from last", "How far examples moved from the epoch before: about 1 for a shuffle."],
];

export class Panel {
  /** `view` holds the shares of an epoch, `from` and `to`, that all panels show. */
  constructor(run, view) {
    Object.assign(this, { run, view, version: "", rows: new Map(), picked: null, source: null });
    this.facts = element("span", { className: "facts" });
    this.legend = element("div", { className: "legend" });
    this.problems = element("p", { className: "problems" });
    this.notice = element("p", { className: "notice", role: "status" });
    this.axis = element("span", { className: "axis" });
    const headings = MEASURES.map(([, name, title]) => element("span", { className: "number", title }, name));
    const coverage = element("span", { title: "Whether each example came exactly once." }, "examples");
    const heading = element("div", { className: "row heading" }, element("span"), this.axis, ...headings, coverage);
    this.pinned = element("div", { className: "pinned" }, heading);
    this.list = element("div");
    const title = element("h2", {}, run, this.facts);
    const top = element("div", {}, title, this.legend, this.problems, this.notice);
    this.element = element("section", { className: "panel" }, top, element("div", {}, this.pinned, this.list));
    // Only the rows on screen are drawn, or recomputed.
    this.watcher = new IntersectionObserver((entries) => {
      for (const { target, isIntersecting } of entries) target.row.visible = isIntersecting;
      this.redraw();
    });
  }

  async refresh() {
    const { version, source, colours, epochs } = await ask("overview", { run: this.run, version: this.version });
    this.version = version;
    if (!source) return;
    if (JSON.stringify(source) !== JSON.stringify(this.source)) this.introduce(source, colours);
    const wanted = new Map(epochs.map((epoch) => [`${epoch.epoch} ${epoch.digest}`, epoch]));
    for (const key of this.rows.keys()) if (key !== "source" && !wanted.has(key)) this.removeRow(key);
    for (const [key, epoch] of wanted) if (!this.rows.has(key)) this.addRow(key, epoch, this.list);
    this.slots = epochs.reduce((most, epoch) => Math.max(most, epoch.slots), source.slots);
    const troubled = epochs.filter((epoch) => epoch.audit.problems.length);
    const last = troubled.at(-1);
    this.problems.textContent = last
      ? `⚠ ${troubled.length} of ${epochs.length} epochs have problems. ` +
        `Epoch ${last.epoch}: ${last.audit.problems.join(" ")}`
      : "";
    this.redraw();
  }

  introduce(source, colours) {
    Object.assign(this, { source, colours, picked: null });
    this.facts.textContent =
      `${count(source.examples)} examples · batches of ${count(source.batch_size)} · shuffle: ${source.shuffle}`;
    const entries = source.names.slice(0, MOST_NAMES).map((name, code) => {
      const onclick = () => {
        this.picked = this.picked === code ? null : code;
        entries.forEach((entry, other) => (entry.ariaPressed = other === this.picked));
        this.redraw();
      };
      return element("button", { onclick, title: name, ariaPressed: false }, this.swatch(code), name);
    });
    const rest = source.names.length - entries.length;
    this.legend.replaceChildren(...entries, rest ? `and ${count(rest)} more` : "");
    for (const key of this.rows.keys()) this.removeRow(key);
    this.addRow("source", { epoch: null, slots: source.slots, strip: source.strip }, this.pinned);
  }

  swatch(code) {
    const swatch = element("i");
    swatch.style.background = colourOf(code, this.colours);
    return swatch;
  }

  addRow(key, { epoch, slots, strip, audit }, parent) {
    const name = epoch === null ? "source" : `epoch ${epoch}`;
    const canvas = element("canvas", { role: "img", ariaLabel: `The labels of ${name}, in order` });
    const row = { name, epoch, slots, canvas, overview: unpack(strip, 0, slots), detail: null };
    row.element = element("div", { className: "row", row }, element("span", {}, name), canvas);
    if (audit) {
      const numbers = MEASURES.map(([measure]) => audit[measure]?.toFixed(2) ?? "–");
      const breaks = audit.breaks === null ? "" : audit.breaks ? `; ${count(audit.breaks)} breaks` : "; intact";
      const verdict = (audit.problems.length ? "⚠ " : "") + audit.coverage + breaks;
      row.element.append(
        ...numbers.map((number) => element("span", { className: "number" }, number)),
        element("span", { title: [verdict, ...audit.problems].join("\n") }, verdict),
      );
      row.element.classList.toggle("troubled", audit.problems.length > 0);
    }
    canvas.onpointermove = (event) => this.hover(row, event);
    canvas.onpointerleave = () => {
      this.pointer = null;
      hideTooltip();
    };
    this.rows.set(key, row);
    parent.append(row.element);
    this.watcher.observe(row.element);
  }

  removeRow(key) {
    this.watcher.unobserve(this.rows.get(key).element);
    this.rows.get(key).element.remove();
    this.rows.delete(key);
  }

  get shown() {
    return { from: this.view.from * this.slots, to: this.view.to * this.slots };
  }

  /** Draws what is at hand at once, and asks for detail when the view has settled. */
  redraw() {
    if (!this.source) return;
    const { from, to } = this.shown;
    const [first, last] = [from, Math.ceil(to) - 1].map((slot) => Math.floor(slot / this.source.batch_size));
    this.axis.replaceChildren(...[first, last].map((step) => element("span", {}, `step ${count(step)}`)));
    const rows = [...this.rows.values()].filter((row) => row.visible);
    rows.forEach((row) => this.drawRow(row));
    clearTimeout(this.timer);
    const turn = (this.timer = setTimeout(async () => {
      if (this.view.to - this.view.from >= 1) return;
      for (const row of rows) if (turn === this.timer) await this.recompute(row);
    }, SETTLE_MILLISECONDS));
  }

  /** Returns the slots of `row` in view, and a name for that range. */
  rangeOf(row) {
    const [start, stop] = [Math.floor(this.shown.from), Math.min(Math.ceil(this.shown.to), row.slots)];
    return { start, stop, key: `${start}-${stop}` };
  }

  stripOf(row) {
    return row.detail?.key === this.rangeOf(row).key ? row.detail : row.overview;
  }

  drawRow(row) {
    const strip = this.stripOf(row);
    const { colours, picked } = this;
    const spell = (cell) => this.spell(strip, cell);
    const batchSize = row.epoch === null ? 0 : this.source.batch_size;
    draw(row.canvas, strip, { ...this.shown, colours, picked, batchSize, spell });
    // A sample of the whole epoch, once stretched, is not what stands in the slots that it covers.
    const sampled = strip === row.overview && strip.codes.length < row.slots;
    row.canvas.classList.toggle("coarse", sampled && this.view.to - this.view.from < 0.5);
  }

  spell(strip, cell) {
    const code = strip.codes[cell];
    return code === UNLABELLED ? "no label" : (strip.values?.[cell] ?? this.source.names[code]);
  }

  async recompute(row) {
    const { start, stop, key } = this.rangeOf(row);
    if (start >= stop || row.detail?.key === key || row.asking === key) return;
    row.asking = key;
    try {
      const cells = await ask("cells", { run: this.run, epoch: row.epoch ?? "", start, stop });
      if (row.asking === key) row.detail = { ...cells, ...unpack(cells.strip, start, stop), key };
      row.failed = null;
      this.notice.textContent = "";
    } catch (error) {
      row.failed = key;
      this.notice.textContent = `Only the logged overview can be shown, without ids or zoom. ${error.message}`;
    }
    if (row.asking === key) row.asking = null;
    this.drawRow(row);
    if (this.pointer?.row === row) this.hover(row, this.pointer.event);
  }

  hover(row, event) {
    this.pointer = { row, event };
    const box = row.canvas.getBoundingClientRect();
    const { from, to } = this.shown;
    const slot = from + ((event.clientX - box.left) / box.width) * (to - from);
    const strip = this.stripOf(row);
    const cell = cellAt(strip, slot, (event.clientY - box.top) / box.height);
    if (event.buttons || cell < 0 || strip.codes[cell] === EMPTY) return hideTooltip();
    const lines = [element("b", {}, this.swatch(strip.codes[cell]), this.spell(strip, cell))];
    if (strip.ids) {
      const [position, size] = [strip.positions[cell], this.source.batch_size];
      const place = `step ${count(Math.floor(position / size))}, row ${count(position % size)} of its batch`;
      lines.push(`id ${strip.ids[cell]}`, `${row.name}, ${row.epoch === null ? `place ${count(position)}` : place}`);
      if (row.epoch !== null) lines.push(element("small", {}, "✓ matches the digest of what was fed"));
    } else {
      const failed = row.failed === this.rangeOf(row).key;
      lines.push(row.name, element("small", {}, failed ? "from the logged overview" : "recomputing…"));
      clearTimeout(this.hoverTimer);
      if (!failed) this.hoverTimer = setTimeout(() => this.recompute(row), SETTLE_MILLISECONDS / 2);
    }
    showTooltip(event, ...lines.map((line) => element("div", {}, line)));
  }
}
