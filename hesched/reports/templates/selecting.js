// The selected bar or gap: its arrows, and the ways from it to another.

const MOST_ARROWS = 200, HEAD = 7;

// A gap leads to the bar that ended it, and from there the chain goes on.
const causeOf = (bar) => isGap(bar) ? bar.next : bar.on;

// Without a selection, the chain begins where the critical path ends.
const stepBefore = (bar) => bar ? causeOf(bar) : view.panels[0]?.last;

// From just within the end of one bar to just within the start of the other. Within a row, it bows upward.
function arrow(source, target) {
  const [from, to] = [source, target].map((bar) => boxOf(layout, bar));
  const inset = ({ left, right }) => Math.min((right - left) / 2, 8);
  const x1 = from.right - inset(from), y1 = from.top + from.height / 2;
  const x2 = to.left + inset(to), y2 = to.top + to.height / 2;
  const bow = source.row === target.row ? 12 + Math.min((x2 - x1) / 6, 24) : 0;
  const x = (x1 + x2) / 2, y = (y1 + y2) / 2 - bow;
  const barb = (turn) => {
    const angle = Math.atan2(y2 - y, x2 - x) + turn;
    return `${rounded(x2 - HEAD * Math.cos(angle))} ${rounded(y2 - HEAD * Math.sin(angle))}`;
  };
  const tip = `${rounded(x2)} ${rounded(y2)}`;
  return `M${rounded(x1)} ${rounded(y1)}Q${rounded(x)} ${rounded(y)} ${tip}M${barb(0.45)}L${tip}L${barb(-0.45)}`;
}

function drawArrows(pairs, className) {
  const seen = pairs.filter(([source, target]) => layout.lanes.has(source.row) && layout.lanes.has(target.row)
    && source.finish <= layout.to && target.start >= layout.from);
  const d = seen.slice(0, MOST_ARROWS).map((pair) => arrow(...pair)).join("");
  return d ? [element("path", { class: "halo", d }), element("path", { class: `arrows ${className}`, d })] : [];
}

function drawSelection() {
  const bar = view.selected, layer = byId("selection");
  if (!bar) return layer.replaceChildren();
  const waiter = isGap(bar) ? bar.next : bar;
  const flows = (side) => {
    if (isGap(bar)) return [];
    return view.showsTransfers ? flowsOf(bar, side) : endsOf(bar, side).map((other) => [bar, other]);
  };
  layer.replaceChildren(
    ...drawFrames(layout, withTwin(bar, view).filter((each) => each !== bar), "twin"),
    ...drawFrames(layout, [bar], "halo"),
    ...drawFrames(layout, [bar], "selected"),
    ...drawArrows(flows("inputs").map((pair) => pair.reverse()), "inputs"),
    ...drawArrows(flows("consumers"), "consumers"),
    ...drawArrows(waiter?.on ? [[waiter.on, waiter]] : [], "cause"),
  );
}

function select(bar) {
  view.selected = bar;
  hideTooltip();
  drawSelection();
  explain(bar, view);
  countMatches();
  byId("step-back").ariaDisabled = String(!stepBefore(bar)); // A disabled button would lose the focus.
}

// Selects a bar, and brings it into view.
function goTo(bar) {
  if (!bar) return;
  if (!layout.lanes.has(bar.row)) {
    byId("transfers").checked = true;
    redraw();
  }
  const { from, to } = view.span, isWithin = from <= bar.start && bar.start < to;
  if (!isWithin && view.isZoomed) show(bar.start - Math.max(to - from - bar.length, (to - from) / 2) / 2, to - from);
  select(bar);
  scrollToLane(layout.lanes.get(bar.row));
}

// In a chart that is taller than the window, the words stay at the bottom and must not hide the lane.
function scrollToLane(lane) {
  const top = chart.getBoundingClientRect().top + lane.top, room = window.innerHeight - byId("why").offsetHeight;
  window.scrollBy(0, Math.min(top - HEADING_HEIGHT, Math.max(top + lane.height - room, 0)));
}

// Until the bar takes a fifth of the width.
function zoomTo(bar) {
  if (!bar) return;
  const length = Math.max(bar.length, view.end / 1e5);
  show(bar.start - 2 * length, 5 * length);
  goTo(bar);
}

// Those that the keys stop at. A gap that is too thin to be seen is passed over.
const stopsOf = (row) =>
  row.stops.filter((bar) => !isGap(bar) || bar === view.selected || bar.length * layout.pixelsPerTime >= 2);

const rowsWithStops = () => [...layout.lanes.keys()].filter((row) => row.stops.length);

// Of a row's stops, the last that has begun by then.
function stopAt(row, time) {
  const stops = row ? stopsOf(row) : [];
  return stops.findLast((bar) => bar.start <= time) ?? stops[0];
}

function moveAlong(steps) {
  if (!view.selected) return goTo(stopAt(rowsWithStops()[0], view.span.from));
  const stops = stopsOf(view.selected.row);
  goTo(stops[clamp(stops.indexOf(view.selected) + steps, 0, stops.length - 1)]);
}

function moveAcross(steps) {
  if (!view.selected) return moveAlong(0);
  const { row, start, finish } = view.selected, rows = rowsWithStops();
  goTo(stopAt(rows[rows.indexOf(row) + steps], clamp((start + finish) / 2, view.span.from, view.span.to)));
}
