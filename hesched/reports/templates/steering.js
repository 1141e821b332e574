// The pointer, the wheel and the keys within the chart.

let drag = null;

function pointer(event) {
  const { left, top } = chart.getBoundingClientRect();
  return { x: event.clientX - left, y: event.clientY - top };
}

const timeAt = (x) => layout.time(clamp(x, layout.left, layout.right));

// The plain wheel is the page's. A pinch arrives as the wheel with Ctrl.
chart.addEventListener("wheel", (event) => {
  const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30, point = pointer(event);
  const isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
  if (event.ctrlKey || event.metaKey) zoom(ZOOM_STEP ** (-event.deltaY * pixels / 100), timeAt(point.x));
  else if (view.isZoomed && isSideways) pan(event.deltaX * pixels / (layout.right - layout.left));
  else return hideTooltip();
  event.preventDefault();
  hover(point);
}, { passive: false });

chart.addEventListener("pointerdown", (event) => {
  if (event.button !== 0) return;
  drag = { x: pointer(event).x, ...view.span, pans: view.isZoomed && !event.shiftKey, hasMoved: false };
  chart.setPointerCapture(event.pointerId);
});

chart.addEventListener("pointermove", (event) => {
  const { x, y } = pointer(event);
  if (!drag) return hover({ x, y });
  drag.hasMoved ||= Math.abs(x - drag.x) > REACH;
  if (!drag.hasMoved) return;
  if (drag.pans) return show(drag.from - (x - drag.x) / layout.pixelsPerTime, drag.to - drag.from);
  hideTooltip();
  const box = { left: Math.min(x, drag.x), right: Math.max(x, drag.x), top: 0, height: layout.bottom };
  byId("pointed").append(element("path", { class: "span", d: outline(box) }));
});

chart.addEventListener("pointerup", (event) => {
  const { x, y } = pointer(event);
  if (drag && !drag.hasMoved) select(barAt(layout, x, y));
  if (!drag?.hasMoved || drag.pans) return;
  const [from, to] = [Math.min(x, drag.x), Math.max(x, drag.x)].map(timeAt);
  if (from < to) show(from, to - from);
});

chart.addEventListener("lostpointercapture", () => {
  drag = null;
  hideTooltip();
});
chart.addEventListener("pointerleave", hideTooltip);

const stepBack = () => goTo(stepBefore(view.selected));
const goToDifference = () => view.comparison && goTo(nextChange(view.comparison, view.selected));

const KEYS = {
  ArrowLeft: (event) => event.shiftKey ? pan(-PAN_STEP) : moveAlong(-1),
  ArrowRight: (event) => event.shiftKey ? pan(PAN_STEP) : moveAlong(1),
  ArrowUp: () => moveAcross(-1),
  ArrowDown: () => moveAcross(1),
  Home: () => moveAlong(-Infinity),
  End: () => moveAlong(Infinity),
  Enter: () => zoomTo(view.selected),
  Escape: () => view.selected ? select(null) : reset(),
  b: stepBack,
  d: goToDifference,
  "/": () => byId("find").focus(),
  "+": () => zoom(ZOOM_STEP),
  "=": () => zoom(ZOOM_STEP),
  "-": () => zoom(1 / ZOOM_STEP),
  0: reset,
};

chart.addEventListener("keydown", (event) => {
  const action = KEYS[event.key] ?? KEYS[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action(event);
});
