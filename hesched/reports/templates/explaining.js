// The words about a bar or a gap: what it is, its times, and what it waited for.

const MOST_LISTED = 8;

// The bar, and the same step in the other panel, from the top down.
function withTwin(bar, view) {
  const twin = view.comparison?.twins.get(bar);
  if (!twin) return [bar];
  return bar.row.panel === view.panels[0] ? [bar, twin] : [twin, bar];
}

function spanInWords({ row, start, length, finish }) {
  const [took, from, to] = [length, start, finish].map((time) => formatTime(row.panel.schedule, time));
  return `${took}, from ${from} to ${to}`;
}

// Lines of text. The first is the title.
function factsOf(bar, view) {
  const { schedule, columns } = bar.row.panel;
  if (isGap(bar)) return [`${bar.row.label} is idle`, `${headingOf(bar.row.panel, view)}: ${spanInWords(bar)}`];
  const times = withTwin(bar, view).map((each) => {
    const place = each.kind.site === bar.kind.site ? "" : ` on ${each.kind.site}`;
    const critical = each.isCritical ? ", on the critical path" : "";
    return `${headingOf(each.row.panel, view)}${place}: ${spanInWords(each)}${critical}`;
  });
  const isEstimated = !isCopy(bar) && schedule.estimated.includes(columns.name[bar.number]);
  return [
    titleOf(bar),
    bar.kind.detail + (isCopy(bar) ? ` · size ${texts[columns.size[bar.number]]}` : ""),
    ...times,
    ...schedule.tags.map((tag) => `These times are ${tag}`),
    ...(isEstimated ? ["The prediction is an estimate: never profiled"] : []),
  ];
}

// A button that selects the bar, to stand in a sentence.
function linkTo(bar) {
  const what = { copy: "the copy of ", permute: "the Permute " }[bar.kind.role] ?? "";
  const where = isCopy(bar) ? `over ${bar.kind.site}` : `on ${bar.row.label}`;
  const button = html("button", "link", `${what}${titleOf(bar)} ${where}`);
  button.addEventListener("click", () => {
    chart.focus({ preventScroll: true }); // The button itself is about to go.
    goTo(bar);
  });
  return button;
}

// The sentences came with the page, and have a bar's own times in braces.
function waitOf(bar) {
  const { columns, schedule } = bar.row.panel;
  if (!columns.words) return ["The page has no room for what it waited for; hesched explain says so for any plan."];
  return texts[columns.words[bar.number]].split(/\{(\w+)\}/).map((part, index) => {
    if (index % 2 === 0) return part;
    return part === "on" ? linkTo(bar.on) : formatTime(schedule, columns[part][bar.number]);
  });
}

function endOfGap({ next }) {
  if (!next) return ["Nothing more runs here before the end."];
  return ["The gap ended when ", linkTo(next), " began. ", ...waitOf(next)];
}

function listOf(selected, side) {
  const bars = endsOf(selected, side);
  if (!bars.length) return [];
  const links = bars.slice(0, MOST_LISTED).flatMap((bar, index) => [index ? ", " : "", linkTo(bar)]);
  const rest = bars.length > MOST_LISTED ? ` and ${counted(bars.length - MOST_LISTED)} more` : "";
  return [html("p", side, `${capitalised(side)}: `, ...links, rest)];
}

function explain(bar, view) {
  byId("why").classList.toggle("is-empty", !bar);
  if (!bar) return byId("why").replaceChildren(html("p", "quiet", "Select a bar or a gap to see what it waited for."));
  const [title, ...facts] = factsOf(bar, view);
  byId("why").replaceChildren(
    html("p", "facts", html("strong", "", title), ...facts.map((fact) => html("span", "", fact))),
    html("p", "wait", ...(isGap(bar) ? endOfGap(bar) : waitOf(bar))),
    ...(isGap(bar) ? [] : ["inputs", "consumers"].flatMap((side) => listOf(bar, side))),
  );
}
