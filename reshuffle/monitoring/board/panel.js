// One run: its legend and verdict, and a row for the source order and for each epoch.

import { ask, count, element, hideTooltip, showTooltip } from "./page.js";
import { cellAt, colourOf, draw, EMPTY, UNLABELLED, unpack } from "./strip.js";

const MOST_NAMES = 1000;
const MARK_PIXELS = 4;
const SETTLE_MILLISECONDS = 120;
const MEASURES = [
  ["mixing", "mixing", "How varied the labels in a batch are: 0 for one label per batch, about 1 for a shuffle."],
  ["source_distance", "from source", "How far examples moved from the source order: about 1 for a shuffle."],
  ["previous_distance", "from last", "How far examples moved from the epoch before: about 1 for a shuffle."],
];
const COVERAGE = { textContent: "examples", title: "Whether each example came exactly once." };
const BY_SOURCE = { textContent: "examples by source", title: "How many examples each source of the mix gave." };

/** Returns the strip of labels that the server packed, with that of a mix's sources if there is one. */
const stripsOf = ({ strip, mix_strip }, start, stop) => ({
  ...unpack(strip, start, stop),
  mix: mix_strip && unpack(mix_strip, start, stop),
});

export class Panel {
  constructor(run) {
    Object.assign(this, { run, version: "", rows: new Map(), picked: null, source: null, dataFault: "" });
    // What is in view: one step, or else a range of slots, or else the whole epoch.
    Object.assign(this, { step: null, range: null });
    this.facts = element("span", { className: "facts" });
    this.legend = element("div", { className: "legend" });
    this.mixLegend = element("div", { className: "legend mix" });
    this.verdict = element("p");
    this.notice = element("p", { className: "notice", role: "status" });
    this.stepNotice = element("p", { className: "warning", role: "alert" });
    this.sampling = element("p", { className: "sampling" });
    this.axis = element("span", { className: "axis" });
    const headings = MEASURES.map(([, name, title]) => element("span", { className: "number", title }, name));
    headings.push((this.coverage = element("span")));
    const heading = element("div", { className: "row heading" }, element("span"), this.axis, ...headings);
    this.pinned = element("div", { className: "pinned" }, heading);
    this.list = element("div", { className: "epochs" });
    const title = element("h2", {}, run, this.facts);
    const notices = [this.verdict, this.notice, this.stepNotice, this.sampling];
    const top = element("div", {}, title, this.legend, this.mixLegend, ...notices);
    this.element = element("section", { className: "panel" }, top, this.pinned, this.list);
    // Only the rows on screen are drawn, or recomputed.
    this.watcher = new IntersectionObserver((entries) => {
      for (const { target, isIntersecting } of entries) target.row.visible = isIntersecting;
      this.redraw();
    });
  }

  async refresh() {
    const overview = await ask("overview", { run: this.run, version: this.version });
    const { version, source, colours, mix_colours, epochs, verdict } = overview;
    this.version = version;
    this.checkData();
    if (!source) return;
    if (JSON.stringify(source) !== JSON.stringify(this.source)) this.introduce(source, colours, mix_colours);
    const wanted = new Map(epochs.map((epoch) => [`${epoch.epoch} ${epoch.digest}`, epoch]));
    for (const key of this.rows.keys()) if (key !== "source" && !wanted.has(key)) this.removeRow(key);
    for (const [key, epoch] of wanted) if (!this.rows.has(key)) this.addRow(key, epoch, this.list);
    const longest = epochs.reduce((most, epoch) => Math.max(most, epoch.slots), 0);
    Object.assign(this, { slots: Math.max(longest, source.slots), steps: longest / source.batch_size });
    this.verdict.className = `verdict ${verdict.level}`;
    this.verdict.textContent = `${{ good: "✓", remark: "ⓘ", problem: "⚠" }[verdict.level]} ${verdict.text}`;
    this.redraw();
  }

  /** Forgets all detail when the run's data stops matching it, or matches again. Opening the data can be slow. */
  async checkData() {
    if (this.checking) return;
    this.checking = true;
    const fault = await ask("data", { run: this.run }).then(() => "", (error) => error.message);
    this.checking = false;
    if (!fault) for (const row of this.rows.values()) row.failed = null; // worth another try
    if (fault === this.dataFault) return;
    this.dataFault = fault;
    for (const row of this.rows.values()) row.detail = row.failed = row.asking = null;
    this.explain(fault);
    this.redraw();
    if (this.pointer) this.hover(this.pointer.row, this.pointer.event);
  }

  explain(fault) {
    this.notice.textContent = fault && `Only the logged overview can be shown, without ids or zoom. ${fault}`;
  }

  introduce(source, colours, mixColours) {
    Object.assign(this, { source, colours, mixColours, picked: null, range: null });
    this.explain(this.dataFault);
    this.facts.textContent =
      `${count(source.examples)} examples · batches of ${count(source.batch_size)} · shuffle: ${source.shuffle}` +
      (source.buffer_size ? ` · buffer_size: ${source.buffer_size}` : "");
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
    const sources = (source.mix ?? []).map((name, code) =>
      element("span", {}, this.swatch(code, mixColours), name, " ", element("small", {}, source.mix_notes[code])),
    );
    this.mixLegend.replaceChildren(...(source.mix ? ["Lower strips, by source:", ...sources] : []));
    Object.assign(this.coverage, source.mix ? BY_SOURCE : COVERAGE);
    for (const key of this.rows.keys()) this.removeRow(key);
    this.addRow("source", { ...source, epoch: null }, this.pinned);
  }

  swatch(code, colours = this.colours) {
    const swatch = element("i");
    swatch.style.background = colourOf(code, colours);
    return swatch;
  }

  addRow(key, logged, parent) {
    const { epoch, slots, audit } = logged;
    const name = epoch === null ? "source" : `epoch ${epoch}`;
    const canvas = element("canvas", { role: "img", ariaLabel: `The labels of ${name}, in order` });
    const row = { name, epoch, slots, canvas, overview: stripsOf(logged, 0, slots), detail: null };
    const canvases = [canvas];
    if (row.overview.mix) {
      canvases.push((row.mixCanvas = element("canvas", { role: "img", ariaLabel: `The sources of ${name}, in order` })));
    }
    const strips = element("div", { className: "strips" }, ...canvases);
    row.element = element("div", { className: "row", row }, element("span", {}, name), strips);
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
    for (const each of canvases) each.onpointermove = (event) => this.hover(row, event);
    strips.onpointerleave = () => {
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
    const size = this.source.batch_size;
    if (this.hasStep) return { from: this.step * size, to: (this.step + 1) * size };
    return this.range ?? { from: 0, to: this.slots };
  }

  get hasStep() {
    return Number.isInteger(this.step) && this.step >= 0 && this.step < this.steps;
  }

  /** Shows `width` slots from `from` on, as far as the epoch has them. */
  show(from, width) {
    from = Math.max(0, Math.min(from, this.slots - width));
    Object.assign(this, { step: null, range: width < this.slots ? { from, to: from + width } : null });
  }

  /** Draws what is at hand at once, and asks for detail when the view has settled. */
  redraw() {
    if (!this.source) return;
    const { from, to } = this.shown;
    const steps = [from, Math.ceil(to) - 1].map((slot) => Math.floor(slot / this.source.batch_size));
    this.axis.replaceChildren(...[...new Set(steps)].map((step) => element("span", {}, `step ${count(step)}`)));
    this.stepNotice.textContent =
      this.step === null || this.hasStep ? "" : `There is no step ${this.step}: steps run from 0 to ${this.steps - 1}.`;
    this.describeSampling();
    const rows = [...this.rows.values()].filter((row) => row.visible);
    rows.forEach((row) => this.drawRow(row));
    clearTimeout(this.timer);
    const turn = (this.timer = setTimeout(async () => {
      for (const row of rows) {
        const wanted = to - from < this.slots || (this.picked !== null && row.overview.sampled);
        if (wanted && turn === this.timer) await this.recompute(row);
      }
    }, SETTLE_MILLISECONDS));
  }

  describeSampling() {
    const { overview } = this.rows.get("source");
    const slots = Math.min(Math.round(this.shown.to - this.shown.from), this.source.examples);
    const sample = `Each strip is a sample: ${count(overview.codes.length)} of ${count(slots)} examples. `;
    const marks =
      this.picked === null || this.dataFault
        ? "Zoom in to see them all."
        : `The marks are not: they show every “${this.source.names[this.picked]}”, taller where there are more.`;
    this.sampling.textContent = overview.sampled && slots > overview.codes.length ? sample + marks : "";
  }

  /** Returns what to ask the server for the part of `row` in view, and a name for that request. */
  requestOf(row) {
    const [start, stop] = [Math.floor(this.shown.from), Math.min(Math.ceil(this.shown.to), row.slots)];
    return { start, stop, code: this.picked ?? "", key: `${start} ${stop} ${this.picked}` };
  }

  stripOf(row) {
    return row.detail?.key === this.requestOf(row).key ? row.detail : row.overview;
  }

  drawRow(row) {
    const strip = this.stripOf(row);
    const { colours, picked } = this;
    const labelOf = (cell) => this.labelOf(strip, cell);
    const batchSize = row.epoch === null ? 0 : this.source.batch_size;
    draw(row.canvas, strip, { ...this.shown, colours, picked, batchSize, labelOf });
    if (strip.mix) {
      const sources = { colours: this.mixColours, picked: null, labelOf: (cell) => this.sourceOf(strip, cell) };
      draw(row.mixCanvas, strip.mix, { ...this.shown, batchSize, ...sources });
    }
    // A sample of the whole epoch, once stretched, is not what stands in the slots that it covers.
    const stretched = strip === row.overview && this.shown.to - this.shown.from < this.slots / 2;
    for (const each of [row.canvas, row.mixCanvas]) each?.classList.toggle("coarse", strip.sampled && stretched);
  }

  labelOf(strip, cell) {
    const code = strip.codes[cell];
    return code === UNLABELLED ? "no label" : (strip.values?.[cell] ?? this.source.names[code]);
  }

  sourceOf(strip, cell) {
    return this.source.mix[strip.mix.codes[cell]];
  }

  async recompute(row) {
    const { start, stop, code, key } = this.requestOf(row);
    if (start >= stop || row.detail?.key === key || row.asking === key || row.failed === key) return;
    row.asking = key;
    try {
      const cells = await ask("cells", { run: this.run, epoch: row.epoch ?? "", start, stop, code });
      if (row.asking === key) row.detail = { ...cells, ...stripsOf(cells, start, stop), key };
      this.explain("");
    } catch (error) {
      row.failed = key;
      this.explain(error.message);
    }
    if (row.asking === key) row.asking = null;
    this.drawRow(row);
    if (this.pointer?.row === row) this.hover(row, this.pointer.event);
  }

  hover(row, event) {
    this.pointer = { row, event };
    const box = event.target.getBoundingClientRect();
    const { from, to } = this.shown;
    const slot = from + ((event.clientX - box.left) / box.width) * (to - from);
    const strip = this.stripOf(row);
    const cell = cellAt(strip, slot, (event.clientY - box.top) / box.height);
    const distance = (mark) => (Math.abs(mark.position - slot) / (to - from)) * box.width;
    const marks = (strip.sampled && strip.marks) || [];
    const [mark] = marks.filter((each) => distance(each) < MARK_PIXELS).sort((a, b) => distance(a) - distance(b));
    if (event.buttons || (!mark && (cell < 0 || strip.codes[cell] === EMPTY))) return hideTooltip();
    const label = mark ? this.source.names[this.picked] : this.labelOf(strip, cell);
    const lines = [element("b", {}, this.swatch(mark ? this.picked : strip.codes[cell]), label)];
    if (strip.mix && !mark) {
      lines.push(element("span", {}, this.swatch(strip.mix.codes[cell], this.mixColours), this.sourceOf(strip, cell)));
    }
    if (strip.ids) {
      const { id, position } = mark ?? { id: strip.ids[cell], position: strip.positions[cell] };
      const size = this.source.batch_size;
      const place = `step ${count(Math.floor(position / size))}, row ${count(position % size)} of its batch`;
      lines.push(`id ${id}`, `${row.name}, ${row.epoch === null ? `place ${count(position)}` : place}`);
      if (mark?.count > 1) lines.push(`and ${count(mark.count - 1)} more close by`);
      if (row.epoch !== null) lines.push(element("small", {}, "✓ matches the digest of what was fed"));
    } else {
      const failed = row.failed === this.requestOf(row).key;
      lines.push(row.name, element("small", {}, failed ? "from the logged overview" : "recomputing…"));
      clearTimeout(this.hoverTimer);
      this.hoverTimer = setTimeout(() => this.recompute(row), SETTLE_MILLISECONDS / 2);
    }
    showTooltip(event, ...lines.map((line) => element("div", {}, line)));
  }
}
