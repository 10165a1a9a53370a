// The Order tab: the choice of runs, zooming, the theme, and keeping up with training.

import { ask, element, hideTooltip } from "./page.js";
import { Panel } from "./panel.js";

const POLL_MILLISECONDS = 2000;
const FEWEST_SLOTS = 6;
const HINT =
  "Double-click or Ctrl+scroll a strip to zoom; drag to pan. Zoomed out, a column is consecutive examples, " +
  "top to bottom. Click a label to pick it out.";
const STORAGE_KEY = "reshuffle_order.runs";

const choices = ["Run", "Beside it"].map((ariaLabel) => element("select", { ariaLabel, onchange: choose }));
const stepBox = element("input", {
  type: "number",
  min: 0,
  onchange: goToStep,
  onkeydown: (event) => event.key === "Enter" && goToStep(),
});
const main = element("main");
const status = element("p", { className: "notice", role: "status" });
let panels = [];
let runs = [];

export async function render() {
  const link = element("link", { rel: "stylesheet", href: "tab.css" });
  await new Promise((loaded) => document.head.append(Object.assign(link, { onload: loaded })));
  const button = (text, onclick) => element("button", { onclick }, text);
  const controls = [
    ...choices.map((select) => element("label", {}, select.ariaLabel, select)),
    button("Zoom in", () => zoom(0.25, 0.5)),
    button("Zoom out", () => zoom(4, 0.5)),
    button("Whole epoch", () => zoom(Infinity, 0)),
    element("label", {}, "Go to step", stepBox),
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

/** Offers the runs `found`. Those that the user chose stay chosen after a reload, and when they are trained again. */
function offer(found) {
  runs = found;
  const remembered = JSON.parse(sessionStorage.getItem(STORAGE_KEY)) ?? [];
  choices.forEach((select, place) => {
    const chosen = runs.includes(remembered[place]) ? remembered[place] : select.value;
    const options = runs.map((run) => new Option(run, run, false, run === chosen));
    select.replaceChildren(...(place ? [new Option("nothing", "")] : []), ...options);
  });
  if (!remembered.length && runs.length) remember();
  arrange();
}

function remember() {
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify(choices.map((select) => select.value)));
}

function choose() {
  remember();
  arrange();
  refresh();
}

function arrange() {
  const names = [...new Set(choices.map((select) => select.value).filter(Boolean))];
  if (JSON.stringify(names) === JSON.stringify(panels.map((panel) => panel.run))) return;
  panels = names.map((run) => panels.find((panel) => panel.run === run) ?? new Panel(run));
  main.replaceChildren(...panels.map((panel) => panel.element));
  main.classList.toggle("pair", panels.length > 1);
  goToStep();
}

/** Shows the step in the box in every run, whatever its batch size, or the whole epoch if the box is empty. */
function goToStep() {
  for (const panel of panels) Object.assign(panel, { step: stepBox.value ? stepBox.valueAsNumber : null, range: null });
  redraw();
}

function redraw() {
  panels.forEach((panel) => panel.redraw());
}

/** Scales each view by `factor` about the point that is `anchor` of the way across it, and moves it by `shift` views. */
function zoom(factor, anchor, shift = 0) {
  const views = panels.filter((panel) => panel.source).map((panel) => [panel, panel.shown]);
  factor = Math.max(factor, Math.min(1, ...views.map(([, { from, to }]) => FEWEST_SLOTS / (to - from))));
  for (const [panel, { from, to }] of views) {
    const width = Math.min((to - from) * factor, panel.slots);
    panel.show(from + (to - from - width) * anchor + width * shift, width);
  }
  stepBox.value = "";
  hideTooltip();
  redraw();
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
    grabbed = across(event);
  });
  onStrip("pointermove", (event) => {
    if (event.buttons !== 1 || grabbed === null || grabbed === across(event)) return;
    zoom(1, 0, grabbed - across(event));
    grabbed = across(event);
  });
  onStrip("lostpointercapture", () => (grabbed = null));
  // Two runs scroll together, so that their epochs stay level. A shorter one stops at its end.
  const follow = ({ target }) => {
    if (!target.matches(".epochs:is(:hover, :focus)")) return;
    for (const { list } of panels) if (list !== target) list.scrollTop = target.scrollTop;
  };
  main.addEventListener("scroll", follow, true);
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
