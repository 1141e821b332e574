// The tooltip of the bar under the pointer, with its predicted and measured times.

const tooltip = byId("tooltip");

function hideTooltip() {
  tooltip.hidden = true;
  byId("pointed").replaceChildren();
}

function hover({ x, y }) {
  const bar = barAt(layout, x, y);
  if (!bar) return hideTooltip();
  byId("pointed").replaceChildren(...drawFrames(layout, withTwin(bar, view), "hovered"));
  tooltip.replaceChildren(...factsOf(bar, view).map((fact) => html("div", "", fact)));
  tooltip.hidden = false;
  const lane = layout.lanes.get(bar.row), below = lane.top + lane.height + 4;
  const fitsBelow = chart.getBoundingClientRect().top + below + tooltip.offsetHeight < window.innerHeight;
  tooltip.style.left = `${clamp(x + 12, 0, layout.width - tooltip.offsetWidth)}px`;
  tooltip.style.top = `${fitsBelow ? below : lane.top - tooltip.offsetHeight - 4}px`;
}
