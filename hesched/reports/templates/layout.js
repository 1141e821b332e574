// Where everything goes, in pixels. A lane is the place of a row.

const HEADING_HEIGHT = 30, AXIS_HEIGHT = 42, RIGHT_MARGIN = 20, CHARACTER_WIDTH = 6.6;
const MARGIN = 5; // Above and below a lane's bars. It holds the lines that mark them.
const MANY_ROWS = 40, TALLEST_TIERS = 80;
const REACH = 3; // Around the pointer, so that the thinnest bar can be hit.

// Without the margins. Tiers get thinner as they get more, but no two copies ever share a place.
function heightOf(row, isCrowded) {
  if (row.role !== "link") return isCrowded ? 12 : 22;
  return Math.min(Math.max(row.tiers * 4, Math.min(row.tiers, 4) * (isCrowded ? 6 : 9)), TALLEST_TIERS);
}

function layOut(view, width) {
  const shown = view.panels.map((panel) => panel.rows.filter((row) => view.showsTransfers || row.role !== "link"));
  const rows = shown.flat(), longest = rows.reduce((most, row) => Math.max(most, row.label.length), 0);
  const left = Math.min(width / 3, 200, Math.max(70, longest * CHARACTER_WIDTH + 16)), right = width - RIGHT_MARGIN;
  const lanes = new Map();
  let bottom = 0;
  const panels = view.panels.map((panel, index) => {
    const top = bottom += HEADING_HEIGHT;
    for (const row of shown[index]) {
      const height = heightOf(row, rows.length > MANY_ROWS) + 2 * MARGIN;
      lanes.set(row, { row, top: bottom, height, tierHeight: (height - 2 * MARGIN) / row.tiers });
      bottom += height;
    }
    return { panel, top, bottom };
  });
  const { from, to } = view.span, pixelsPerTime = (right - left) / (to - from);
  return {
    width, left, right, bottom, panels, lanes, pixelsPerTime, from, to,
    x: (time) => left + (time - from) * pixelsPerTime,
    time: (x) => from + (x - left) / pixelsPerTime,
  };
}

const isOnAxis = (layout, time) => layout.from <= time && time <= layout.to;
const isInView = (layout, bar) => bar.finish >= layout.from && bar.start <= layout.to;

// The visible part of a bar or a gap, at least one pixel wide. One that is out of view lies at the edge.
function boxOf(layout, bar) {
  const lane = layout.lanes.get(bar.row), within = (time) => clamp(layout.x(time), layout.left, layout.right);
  const left = within(bar.start), right = Math.max(within(bar.finish), left + 1);
  if (isGap(bar)) return { left, right, top: lane.top + MARGIN, height: lane.height - 2 * MARGIN };
  return { left, right, top: lane.top + MARGIN + bar.tier * lane.tierHeight, height: lane.tierHeight };
}

const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

// The nearest bar to a point, or else the gap that the point lies in.
function barAt(layout, x, y) {
  const lane = [...layout.lanes.values()].find(({ top, height }) => top <= y && y < top + height);
  if (!lane || x < layout.left - REACH || x > layout.right + REACH) return null;
  const time = layout.time(x), away = (bar) => Math.max(bar.start - time, time - bar.finish, 0) * layout.pixelsPerTime;
  const near = lane.row.stops.filter((bar) => away(bar) <= (isGap(bar) ? 0 : REACH));
  const distance = (bar) => {
    const { top, height } = boxOf(layout, bar);
    return isGap(bar) ? Infinity : Math.hypot(away(bar), Math.max(top - y, y - top - height, 0));
  };
  return near.length ? near.reduce((best, bar) => distance(bar) < distance(best) ? bar : best) : null;
}

// Scripts from Hangul on are about twice as wide as Latin.
const widthOf = (letters) =>
  letters.reduce((sum, letter) => sum + CHARACTER_WIDTH * (letter >= "\u1100" && letter !== "→" ? 1.8 : 1), 0);

// The first of several texts that fits, or else as much as fits of the first.
function fitted(choices, width) {
  const whole = choices.find((text) => widthOf([...text]) <= width);
  if (whole !== undefined) return whole;
  const letters = [...choices[0]].slice(0, Math.max(width / CHARACTER_WIDTH, 0));
  while (letters.length && widthOf(letters) + CHARACTER_WIDTH > width) letters.pop();
  return letters.length > 2 ? `${letters.join("")}…` : "";
}
