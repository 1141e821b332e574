// What the chart shows: which plans, and which span of time.

const ZOOM_STEP = 1.6, PAN_STEP = 0.2, DEEPEST_ZOOM = 1e7;
const NARROWEST = 240, PRINTED_WIDTH = 680; // That of A4 or Letter within the margins, so that type keeps its size.

const view = {
  problem: null, schedule: null, beside: null, panels: [], comparison: null, end: 1,
  span: { from: 0, to: 1 }, isZoomed: false, selected: null, matches: null, isPrinted: false,
};
let layout;

const chartWidth = () => view.isPrinted ? PRINTED_WIDTH : Math.max(chart.clientWidth, NARROWEST);

function redraw() {
  view.showsTransfers = byId("transfers").checked;
  view.showsCritical = byId("critical").checked;
  view.showsChanges = byId("changes").checked;
  view.colouring = byId("colouring").value;
  layout = layOut(view, chartWidth());
  chart.classList.toggle("zoomed", view.isZoomed);
  hideTooltip();
  draw(layout, view);
  if (view.selected && !layout.lanes.has(view.selected.row)) select(null);
  drawSelection();
}

// A span that was kept from a longer plan may lie beyond the end of this one.
function show(from, length) {
  length = clamp(length, view.end / DEEPEST_ZOOM, view.end);
  view.isZoomed = length < view.end * (1 - 1e-9);
  from = view.isZoomed ? clamp(from, 0, Math.max(view.end, view.span.to) - length) : 0;
  view.span = { from, to: from + length };
  redraw();
}

// About a time, or else the selected bar's start, or else the middle.
function zoom(factor, about) {
  const { from, to } = view.span, length = Math.max((to - from) / factor, view.end / DEEPEST_ZOOM);
  about ??= view.selected && isInView(layout, view.selected) ? Math.max(view.selected.start, from) : (from + to) / 2;
  show(about - (about - from) * length / (to - from), length);
}

function pan(share) {
  const { from, to } = view.span;
  if (view.isZoomed) show(from + share * (to - from), to - from);
}

const reset = () => show(0, view.end);

// Within one problem the zoomed span and the selected task stay, so that plans can be compared there.
function showPlans(problem, schedule, beside) {
  const before = problem === view.problem && view.selected && isTask(view.selected) ? view.selected : null;
  const panels = beside ? [schedule, beside].map((each) => panelsOf(each)[0]) : panelsOf(schedule);
  view.isZoomed &&= problem === view.problem;
  fillColourings(schedule, problem === view.problem ? view.colouring : null);
  Object.assign(view, { problem, schedule, beside, panels, selected: null });
  view.comparison = panels.length === 2 ? compare(...panels) : null;
  view.end = Math.max(0, ...panels.map((panel) => panel.end)) || 1;
  if (!view.isZoomed) view.span = { from: 0, to: view.end };
  fillSelectors();
  fillNotes();
  updateMatches();
  redraw();
  select((before && panels[0]?.bars.find((bar) => isTask(bar) && bar.name === before.name)) ?? null);
}

// The selectors are always set from what is drawn, so the two cannot disagree.
function fillSelectors() {
  const { problem, schedule, beside } = view;
  const option = (each, chosen) =>
    new Option(each.isValid ? each.label : `${each.label} (INVALID)`, each.label, false, each === chosen);
  byId("problem").selectedIndex = problems.indexOf(problem);
  byId("scheduler").replaceChildren(...problem.schedules.map((each) => option(each, schedule)));
  byId("beside").replaceChildren(
    new Option(schedule.panels.length > 1 ? "its trace" : "nothing", ""),
    ...problem.schedules.map((each) => Object.assign(option(each, beside), { disabled: !canBeBeside(each, schedule) })),
  );
  byId("beside-choice").hidden = problem.schedules.length === 1;
  byId("critical-choice").hidden = !view.panels.some((panel) => panel.last);
}

function fillColourings({ colourings }, kept) {
  byId("colouring").replaceChildren(...colourings.map((name) => new Option(name, name, false, name === kept)));
  byId("colouring-choice").hidden = colourings.length === 1;
}

function fillNotes() {
  const { schedule, beside, comparison } = view, shown = beside ? [schedule, beside] : [schedule];
  const invalid = shown.filter((each) => !each.isValid).map(({ label }) => beside ? label : "This plan");
  byId("invalid").hidden = !invalid.length;
  byId("invalid").textContent = invalid.map((name) => `${name} is INVALID: it failed validation when run.`).join(" ");
  const notes = shown.filter((each) => each.note).map(({ label, note }) => beside ? `${label}: ${note}` : note);
  byId("note").hidden = !notes.length;
  byId("note").textContent = notes.join(" ");
  byId("differences").hidden = !comparison;
  byId("difference-count").textContent = comparison ? comparisonInWords(comparison) : "";
  byId("next-difference").hidden = !comparison?.changes.size;
}

const canBeBeside = (other, schedule) => other !== schedule && other.panels.length > 0 && schedule.panels.length > 0;
