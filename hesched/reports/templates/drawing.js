// Draws the panels. All a row's bars of one look are one path, and bars thinner than a pixel are merged, so the cost of
// a frame depends on the chart's size more than on the plan's. Names only ever become textContent.

const chart = byId("chart");
const TICK_SPACING = 85;
const MARK_SHAPES = {
  release: "m0 5l5 9h-10z", deadline: "m0 -5l5 -9h-10z", "missed deadline": "m0 -5l5 -9h-10z",
  "dropped frame": "m-4 6l8 8m0 -8l-8 8",
};
const classOf = (words) => words.replace(" ", "-");

function element(tag, attributes, text = "") {
  const made = document.createElementNS(chart.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function html(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const rounded = (pixels) => Math.round(pixels * 10) / 10;
const outline = ({ left, right, top, height }) =>
  `M${rounded(left)} ${rounded(top)}H${rounded(right)}v${rounded(height)}H${rounded(left)}z`;

// Boxes that are drawn as one path. They come in order of their starts. Wide ones keep a gap to their neighbours, and
// thin ones at one height join.
class Shapes {
  #boxes = [];
  #lastAt = new Map();

  add({ left, right, top, height }) {
    const last = this.#lastAt.get(top);
    if (right - left > 4) right -= 1;
    if (last && left <= last.right + 0.01) {
      last.right = Math.max(last.right, right);
    } else {
      this.#boxes.push({ left, right, top, height });
      this.#lastAt.set(top, this.#boxes.at(-1));
    }
  }

  get filled() {
    return this.#boxes.map(outline).join("");
  }

  get stroked() {
    return this.#boxes.map(({ left, right, top }) => `M${rounded(left)} ${top}H${rounded(right)}`).join("");
  }
}

function shapesFor(all, key) {
  return all.get(key) ?? all.set(key, new Shapes()).get(key);
}

// Tiers keep a gap where they have room for one. Those thinner than a pixel share it.
function inTier(box, row) {
  if (row.tiers === 1) return box;
  return box.height < 1 ? { ...box, top: Math.floor(box.top), height: 1 } : { ...box, height: box.height * 0.75 };
}

const lookOf = (kind, view) => kind.looks[view.colouring] ?? kind.looks.backend;

function drawBars(layout, view, { row, top, height }) {
  const found = new Map(), faded = new Map(), lines = new Map(), names = [];
  for (const bar of row.bars) {
    if (!isInView(layout, bar)) continue;
    const box = boxOf(layout, bar), look = lookOf(bar.kind, view), isFaded = view.matches && !view.matches.has(bar);
    shapesFor(isFaded ? faded : found, look?.fill).add(inTier(box, row));
    const change = view.showsChanges && view.comparison?.changes.get(bar);
    if (change) shapesFor(lines, change === "shifted" ? "shifted" : "moved").add({ ...box, top: top + 3 });
    if (view.showsCritical && bar.isCritical) {
      const under = row.tiers > 1 ? 0.75 * box.height - 1.5 : box.height + 2; // Below a tier comes the next.
      shapesFor(lines, "critical").add({ ...box, top: rounded(box.top + under) });
    }
    const name = look && box.right - box.left > 2 * CHARACTER_WIDTH && fitted(labelsOf(bar), box.right - box.left - 4);
    const place = { x: (box.left + box.right) / 2, y: top + height / 2 };
    if (name) names.push(element("text", { class: "name", ...place, ...(isFaded ? {} : { fill: look.ink }) }, name));
  }
  const paths = (all, manner) => [...all].map(([fill, shapes]) =>
    element("path", { class: `${fill ? "tasks" : "transfers"} ${manner}`, ...(fill && { fill }), d: shapes.filled }));
  const marking = [...lines].map(([name, shapes]) => element("path", { class: name, d: shapes.stroked }));
  return [...paths(faded, "faded"), ...paths(found, ""), ...marking, ...names];
}

// Releases and deadlines.
function drawMarks(layout, { row, top, height }) {
  const marks = row.panel.marks.filter((mark) => mark.row === row.label && isOnAxis(layout, mark.time));
  return Object.entries(MARK_SHAPES).flatMap(([kind, shape]) => {
    const places = new Set(marks.filter((mark) => mark.kind === kind).map((mark) => Math.round(layout.x(mark.time))));
    const d = [...places].map((x) => `M${x} ${top + height / 2}${shape}`).join("");
    return d ? [element("path", { class: `mark ${classOf(kind)}`, d })] : [];
  });
}

function drawLane(layout, view, lane) {
  const place = { x: layout.left - 8, y: lane.top + lane.height / 2 };
  const label = element("text", { class: "device", ...place }, fitted([lane.row.label], layout.left - 10));
  label.append(element("title", {}, lane.row.label));
  return [label, ...drawBars(layout, view, lane), ...drawMarks(layout, lane)];
}

function drawAxis(layout, schedule) {
  const unit = unitFor(schedule, layout.to), from = layout.from * unit.scale, to = layout.to * unit.scale;
  const rough = (to - from) / Math.max(2, (layout.right - layout.left) / TICK_SPACING);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.8);
  const parts = [];
  for (let count = Math.ceil(from / step); count * step <= to; count++) {
    const x = layout.x(count * step / unit.scale);
    for (const { top, bottom } of layout.panels) {
      parts.push(element("line", { class: "grid", x1: x, x2: x, y1: top, y2: bottom }));
    }
    parts.push(element("text", { class: "tick", x, y: layout.bottom + 12 }, Number((count * step).toPrecision(12))));
  }
  const middle = { x: (layout.left + layout.right) / 2, y: layout.bottom + 31 };
  const title = `time (${unit.name || "the task graph's own unit"})`;
  return [...parts, element("text", { class: "tick", ...middle }, title)];
}

// Beside another scheduler's, a panel needs its own scheduler's name.
const headingOf = (panel, view) =>
  view.beside ? `${panel.schedule.label}, ${panel.heading}` : capitalised(panel.heading);

function drawPanel(layout, view, { panel, top, bottom }) {
  const { schedule, makespan } = panel, tags = schedule.tags.map((tag) => ` [${tag}]`).join("");
  const heading = `${headingOf(panel, view)}${panel.heading === "measured" ? " in a traced run" : ""}`;
  const parts = [
    element("text", { class: "heading", x: 0, y: top - 11 }, `${heading}: ${formatTime(schedule, makespan)}${tags}`),
  ];
  if (isOnAxis(layout, makespan)) {
    parts.push(element("line", { class: "end", x1: layout.x(makespan), x2: layout.x(makespan), y1: top, y2: bottom }));
  }
  return parts;
}

function legendEntries(layout, view) {
  const rows = [...layout.lanes.keys()], entries = new Map(), box = "M1 1h12v12H1z", line = "M0 7h14";
  const looks = rows.flatMap((row) => row.kinds.map((kind) => lookOf(kind, view)).filter(Boolean));
  looks.sort((one, other) => one.category.localeCompare(other.category, "en", { numeric: true }));
  for (const { category, fill } of looks) entries.set(category, { class: "tasks", fill, d: box });
  if (rows.some((row) => row.role === "link")) entries.set("transfer", { class: "transfers", d: box });
  for (const { kind } of view.panels.flatMap((panel) => panel.marks)) {
    const d = `M7 ${kind.endsWith("deadline") ? 17 : -3}${MARK_SHAPES[kind]}`;
    entries.set(kind, { class: `mark ${classOf(kind)}`, d });
  }
  if (view.showsCritical && view.panels.some((panel) => panel.last)) {
    entries.set("on the critical path", { class: "critical", d: line });
  }
  const changes = new Set(view.showsChanges ? view.comparison?.changes.values() : []);
  const [moved, shifted] = view.beside ? ["moved", "other times"] : ["ran elsewhere", "took another time"];
  if (changes.has("moved") || changes.has("further")) entries.set(moved, { class: "moved", d: line });
  if (changes.has("shifted")) entries.set(shifted, { class: "shifted", d: line });
  return entries;
}

function drawLegend(layout, view) {
  byId("legend").replaceChildren(...[...legendEntries(layout, view)].map(([name, attributes]) => {
    const swatch = element("svg", { viewBox: "0 0 14 14", "aria-hidden": true });
    swatch.append(element("path", attributes));
    return html("li", "", swatch, name);
  }));
}

function draw(layout, view) {
  const lanes = [...layout.lanes.values()], isEmpty = !layout.panels.length;
  const band = { class: "band", x: layout.left, width: layout.right - layout.left };
  const bands = lanes.map(({ top, height }) => element("rect", { ...band, y: top + 1, height: height - 2 }));
  chart.setAttribute("viewBox", `0 0 ${layout.width} ${isEmpty ? 1 : layout.bottom + AXIS_HEIGHT}`);
  byId("bars").replaceChildren(
    ...bands,
    ...(isEmpty ? [] : drawAxis(layout, view.schedule)),
    ...layout.panels.flatMap((panel) => drawPanel(layout, view, panel)),
    ...lanes.flatMap((lane) => drawLane(layout, view, lane)),
  );
  drawLegend(layout, view);
  const [from, to] = [layout.from, layout.to].map((time) => formatTime(view.schedule, time, 6));
  byId("window").textContent = isEmpty ? "" : `Showing ${from} to ${to}`;
}

// A frame around each of these bars that can be seen. It is wide enough to be found, however thin the bar.
function drawFrames(layout, bars, className) {
  return bars.filter((bar) => layout.lanes.has(bar.row) && isInView(layout, bar)).map((bar) => {
    const box = boxOf(layout, bar), more = Math.max(5 - (box.right - box.left), 0) / 2;
    const d = outline({ ...box, left: box.left - more, right: box.right + more });
    return element("path", { class: className, d });
  });
}
