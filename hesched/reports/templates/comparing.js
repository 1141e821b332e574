// Which bars of two panels are the same step, and which tasks differ. Each task came with a number for its times, which
// is the same in two panels just where hs.diff finds the same times.

// Returns each bar's twin in the other panel, and for each task that differs: "moved", "shifted" or "further".
function compare(a, b) {
  const twins = new Map(), left = new Map();
  for (const bar of b.bars) left.set(bar.name, [...left.get(bar.name) ?? [], bar]);
  // Returns those that it found no twin for. A bar goes with its namesake in the same place, or else with any other.
  const pair = (bars, fits) => bars.filter((bar) => {
    const namesakes = left.get(bar.name) ?? [];
    const at = namesakes.findIndex((other) => other.kind.role === bar.kind.role && fits(bar, other));
    if (at < 0) return true;
    const [twin] = namesakes.splice(at, 1);
    twins.set(bar, twin).set(twin, bar);
    return false;
  });
  const placeOf = (bar) => isCopy(bar) ? bar.kind.site : bar.row.label;
  pair(pair(a.bars, (bar, other) => placeOf(bar) === placeOf(other)), (bar) => !isCopy(bar));

  const changes = new Map();
  for (const bar of [...a.bars, ...b.bars].filter(isTask)) {
    const change = changeBetween(bar, twins.get(bar));
    if (change) changes.set(bar, change);
  }
  return { a, b, twins, changes, isWithTrace: a.schedule === b.schedule };
}

function changeBetween(bar, twin) {
  if (!twin) return "further";
  if (bar.kind.site !== twin.kind.site) return "moved";
  return bar.timing === twin.timing ? null : "shifted";
}

function comparisonInWords({ a, b, twins, changes, isWithTrace }) {
  const count = (panel, change) => panel.bars.filter((bar) => changes.get(bar) === change).length;
  const paired = a.bars.filter((bar) => isTask(bar) && twins.has(bar)).length;
  const [tasks, moved, shifted] = [paired, count(a, "moved"), count(a, "shifted")].map(counted);
  const strayed = count(a, "moved") ? `${moved} ran elsewhere, and ${shifted} more` : shifted;
  const summary = isWithTrace
    ? `Of ${tasks} tasks, ${strayed} took over ${stray * 100}% more or less time than predicted.`
    : `Of ${tasks} tasks, ${moved} moved, and ${shifted} more have other times.`;
  const nameOf = (panel) => isWithTrace ? `the ${panel.heading} panel` : panel.schedule.label;
  const further = [a, b].filter((panel) => count(panel, "further"))
    .map((panel) => `Runs that only ${nameOf(panel)} has: ${counted(count(panel, "further"))}.`);
  return [summary, ...further].join(" ");
}

// The first task that differs after a bar, or the very first. Each pair counts once, by its bar in the upper panel.
function nextChange({ a, twins, changes }, after) {
  const earliest = (bar) => Math.min(bar.start, (twins.get(bar) ?? bar).start);
  const bars = [...changes.keys()].filter((bar) => bar.row.panel === a || !twins.has(bar));
  bars.sort((one, other) => earliest(one) - earliest(other));
  const at = bars.findIndex((bar) => after && (bar === after || twins.get(bar) === after));
  return bars[(at + 1) % bars.length];
}
