// Finds the bar under the pointer, and shows its predicted and measured times.

const tooltip = byId("tooltip");
const REACH = 3; // In pixels, so that the thinnest bar can be hit.

// The nearest bar in the row at y. Of transfers that overlap there, the shortest, which is the hardest to reach.
function barAt(layout, x, y) {
  const lane = layout.panels.flatMap(({ lanes }) => lanes).find(({ top, height }) => top <= y && y < top + height);
  if (!lane || x < layout.left - REACH || x > layout.right + REACH) return null;
  const { start, length } = lane.row, time = layout.time(x);
  let found = null, nearest = REACH / layout.pixelsPerTime;
  start.forEach((_, index) => {
    const distance = Math.max(start[index] - time, time - start[index] - length[index], 0);
    if (distance < nearest || (found && distance === nearest && length[index] < length[found.index])) {
      [found, nearest] = [{ lane, index }, distance];
    }
  });
  return found;
}

// The same task or transfer in another panel, if it is there.
function twinOf({ lane, index }, lanes) {
  const own = lane.row, same = lanes.find(({ row }) => row === own);
  if (same) return { lane: same, index };
  for (const other of lanes.filter(({ row }) => row.isLink === own.isLink)) {
    const at = other.row.name.findIndex((name, each) =>
      name === own.name[index] && (!own.isLink || other.row.detail[each] === own.detail[index]));
    if (at >= 0) return { lane: other, index: at };
  }
  return null;
}

function hideBar() {
  tooltip.hidden = true;
  chart.querySelectorAll(".hovered").forEach((frame) => frame.remove());
}

function showBar(layout, schedule, bar, x) {
  hideBar();
  const { row } = bar.lane, name = row.name[bar.index];
  const size = row.isLink ? ` · size ${texts[row.size[bar.index]]}` : "";
  const lines = [texts[name], texts[row.detail[bar.index]] + size];
  for (const { panel, lanes } of layout.panels) {
    const twin = twinOf(bar, lanes);
    if (!twin) continue;
    const { lane, index } = twin, start = lane.row.start[index], length = lane.row.length[index];
    const [took, from, to] = [length, start, start + length].map((time) => formatTime(schedule, time));
    const critical = lane.row.critical.includes(index) ? ", on the critical path" : "";
    const place = row.isLink || lane.row.label === row.label ? "" : ` on ${lane.row.label}`; // A policy moved it.
    lines.push(`${panel.heading}${place}: ${took}, from ${from} to ${to}${critical}`);
    const span = spanOf(layout, lane.row, index);
    if (span) chart.append(element("path", { class: "hovered", d: outline([span], lane.top + 3, lane.height - 8) }));
  }
  for (const tag of schedule.tags) lines.push(`These times are ${tag}`);
  if (!row.isLink && schedule.estimated.includes(name)) lines.push("The prediction is an estimate: never profiled");

  tooltip.replaceChildren(...lines.map((textContent) => Object.assign(document.createElement("div"), { textContent })));
  tooltip.hidden = false;
  const below = bar.lane.top + bar.lane.height + 4;
  const fitsBelow = chart.getBoundingClientRect().top + below + tooltip.offsetHeight < window.innerHeight;
  tooltip.style.left = `${Math.max(0, Math.min(x + 12, layout.width - tooltip.offsetWidth))}px`;
  tooltip.style.top = `${fitsBelow ? below : bar.lane.top - tooltip.offsetHeight - 4}px`;
}
