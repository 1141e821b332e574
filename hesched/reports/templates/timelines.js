// The page's data as objects. A panel is a plan or a trace; it has rows, and a row has bars with gaps between them.
// What each bar waited for was worked out when the page was written, and is only looked up here.

const byId = (id) => document.getElementById(id);
const { problems, kinds, texts, stray } = JSON.parse(byId("schedules").textContent);

const GAP = { role: "gap" };
const isGap = (bar) => bar.kind === GAP;
const isCopy = (bar) => bar.kind.role === "copy";
const isTask = (bar) => bar.kind.role === "task";

const unpacked = new Map();

// A schedule's plan, and then its trace if it has one.
function panelsOf(schedule) {
  if (!unpacked.has(schedule)) unpacked.set(schedule, schedule.panels.map((stored) => unpack(schedule, stored)));
  return unpacked.get(schedule);
}

function unpack(schedule, stored) {
  const { name, kind, start, length, timing, on, inputs } = stored.columns;
  const bars = name.map((text, number) => ({
    number, name: texts[text], kind: kinds[kind[number]], timing: timing[number],
    start: start[number], length: length[number], finish: start[number] + length[number],
    row: null, tier: 0, isCritical: false, on: null, inputs: [], consumers: [],
  }));
  for (const bar of on ? bars : []) {
    if (on[bar.number]) bar.on = bars[bar.number - on[bar.number]];
    bar.inputs = inputs[bar.number].map((back) => bars[bar.number - back]);
    for (const input of bar.inputs) input.consumers.push(bar);
  }
  for (const number of stored.critical) bars[number].isCritical = true;
  const panel = { ...stored, schedule, bars, last: bars[stored.critical.at(-1)] };
  panel.rows = stored.rows.map((row) => unpackRow(panel, row));
  return panel;
}

function unpackRow(panel, { label, role, bars, tiers }) {
  const row = { panel, label, role, bars: bars.map((number) => panel.bars[number]), tiers: 1 };
  row.bars.forEach((bar, index) => {
    bar.row = row;
    bar.tier = tiers[index] ?? 0;
    row.tiers = Math.max(row.tiers, bar.tier + 1);
  });
  row.stops = role === "marks" ? [] : withGaps(row);
  row.kinds = [...new Set(row.bars.map((bar) => bar.kind))];
  return row;
}

// Starts and lengths are stored with nine digits, and their rounding is no gap.
function withGaps(row) {
  const stops = [];
  let free = 0;
  const addGap = (finish, next) => {
    if (finish - free > 2e-8 * free) stops.push({ kind: GAP, row, start: free, finish, length: finish - free, next });
  };
  for (const bar of row.bars) {
    addGap(bar.start, bar);
    stops.push(bar);
    free = Math.max(free, bar.finish);
  }
  addGap(row.panel.makespan, null);
  return stops;
}

const labelsOf = (bar) => bar.kind.labels.map((label) => label ?? bar.name);

// Its name, and what it is where the name tells nothing.
const titleOf = (bar) => bar.kind.labels[0] === null ? bar.name : `${bar.kind.labels[0]} (${bar.name})`;

// The pairs of bars between which a bar's data flows, on its side of "inputs" or of "consumers". They lead through
// any copies, up to the tasks beyond those.
function flowsOf(bar, side) {
  return bar[side].flatMap((other) => [[bar, other], ...(isCopy(other) ? flowsOf(other, side) : [])]);
}

// The far ends of those flows.
function endsOf(bar, side) {
  const others = flowsOf(bar, side).map(([, other]) => other);
  return [...new Set(others.filter((other) => !isCopy(other) || !other[side].length))];
}

const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
const counted = (count) => count.toLocaleString("en");

function unitFor(schedule, time) {
  if (!schedule.isInSeconds) return { name: "", scale: 1 };
  if (time >= 1) return { name: "s", scale: 1 };
  return time >= 1e-3 ? { name: "ms", scale: 1e3 } : { name: "µs", scale: 1e6 };
}

function formatTime(schedule, time, digits = schedule.isInSeconds ? 4 : 6) {
  const unit = unitFor(schedule, time);
  return `${Number((time * unit.scale).toPrecision(digits))} ${unit.name}`.trim();
}
