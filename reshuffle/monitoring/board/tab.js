// The Order tab: the choice of runs, zooming, the theme, and keeping up with training.

import { ask, element, hideTooltip } from "./page.js";
import { Panel } from "./panel.js";

const POLL_MILLISECONDS = 2000;
const FEWEST_SLOTS = 6;
const HINT =
  "Double-click or Ctrl+scroll a strip to zoom; drag to pan. Zoomed out, a column is consecutive examples, " +
  "top to bottom. Click a label to pick it out.";

const view = { from: 0, to: 1 };
const choices = ["Run", "Beside it"].map((ariaLabel) => element("select", { ariaLabel, onchange: choose }));
const main = element("main");
const status = element("p", { className: "notice", role: "status" });
let panels = [];
let runs = [];

export async function render() {
  const link = element("link", { rel: "stylesheet", href: "tab.css" });
  await new Promise((loaded) => document.head.append(Object.assign(link, { onload: loaded })));
  const button = (text, onclick) => element("button", { onclick }, text);
  const step = element("input", { type: "number", min: 0, onchange: () => goToStep(step.valueAsNumber) });
  const controls = [
    ...choices.map((select) => element("label", {}, select.ariaLabel, select)),
    button("Zoom in", () => zoom(0.25, 0.5)),
    button("Zoom out", () => zoom(4, 0.5)),
    button("Whole epoch", () => show(0, 1)),
    element("label", {}, "Go to step", step),
  ];
  document.body.append(element("header", {}, ...controls), element("p", { className: "hint" }, HINT), status, main);
  followTheme();
  listen();
  for (;;) {
    if (!panels.length || (document.body.clientWidth && !document.hidden)) await refresh();
    await new Promise((wake) => setTimeout(wake, POLL_MILLISECONDS));
  }
}

async function refresh() {
  try {
    const found = await ask("runs");
    if (JSON.stringify(found) !== JSON.stringify(runs)) offer(found);
    await Promise.all(panels.map((panel) => panel.refresh()));
    status.textContent = runs.length ? "" : "No run under this folder has finished an epoch yet.";
  } catch (error) {
    status.textContent = `Not up to date: ${error.message}`;
  }
}

function offer(found) {
  runs = found;
  choices.forEach((select, place) => {
    const chosen = select.value;
    const options = runs.map((run) => new Option(run, run, false, run === chosen));
    select.replaceChildren(...(place ? [new Option("nothing", "")] : []), ...options);
  });
  arrange();
}

function choose() {
  arrange();
  refresh();
}

function arrange() {
  const names = new Set(choices.map((select) => select.value).filter(Boolean));
  panels = [...names].map((run) => panels.find((panel) => panel.run === run) ?? new Panel(run, view));
  main.replaceChildren(...panels.map((panel) => panel.element));
  main.classList.toggle("pair", panels.length > 1);
}

function show(from, width) {
  view.from = Math.max(0, Math.min(from, 1 - width));
  view.to = view.from + width;
  hideTooltip();
  redraw();
}

function redraw() {
  panels.forEach((panel) => panel.redraw());
}

/** Scales the view by `factor` about the point that is `anchor` of the way across it. */
function zoom(factor, anchor) {
  const width = view.to - view.from;
  const slots = Math.max(1, ...panels.map((panel) => panel.slots ?? 1));
  const next = Math.min(1, Math.max(width * factor, FEWEST_SLOTS / slots));
  show(view.from + (width - next) * anchor, next);
}

function goToStep(step) {
  const { source, slots } = panels[0] ?? {};
  if (source && step >= 0) show((Math.floor(step) * source.batch_size) / slots, source.batch_size / slots);
}

function listen() {
  const onStrip = (type, handle) =>
    main.addEventListener(type, (event) => event.target.matches("canvas") && handle(event), { passive: false });
  const across = (event) => event.offsetX / event.target.clientWidth;
  let grabbed = null;
  onStrip("dblclick", (event) => zoom(event.shiftKey ? 8 : 1 / 8, across(event)));
  onStrip("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(Math.exp(Math.max(-50, Math.min(event.deltaY, 50)) / 100), across(event));
  });
  onStrip("pointerdown", (event) => {
    event.target.setPointerCapture(event.pointerId);
    grabbed = view.from + across(event) * (view.to - view.from);
  });
  onStrip("pointermove", (event) => {
    const width = view.to - view.from;
    if (event.buttons === 1 && grabbed !== null) show(grabbed - across(event) * width, width);
  });
  onStrip("lostpointercapture", () => (grabbed = null));
  new ResizeObserver(redraw).observe(main);
}

/** TensorBoard marks its own page when it is dark, and this frame shares that page's origin. */
function followTheme() {
  const outer = parent.document.body;
  const follow = () => {
    document.documentElement.classList.toggle("dark", outer.classList.contains("dark-mode"));
    redraw();
  };
  new MutationObserver(follow).observe(outer, { attributeFilter: ["class"] });
  follow();
}
