// Finds bars by name or op type, in the upper panel. All that match stand out, in either panel.

let found = []; // Those of the upper panel, in order of start.

// A copy's name holds those of its tasks, so copies are searched only if no task matches.
function matchesIn(panel, text) {
  const holds = (words) => words !== null && words.toLowerCase().replaceAll("×", "x").includes(text);
  const matchingKinds = new Set(kinds.filter((kind) => kind.labels.some(holds)));
  const among = (bars) => bars.filter((bar) => matchingKinds.has(bar.kind) || holds(bar.name));
  const work = among(panel.bars.filter((bar) => !isCopy(bar)));
  return work.length ? work : among(panel.bars.filter(isCopy));
}

function updateMatches() {
  const text = byId("find").value.toLowerCase().replaceAll("×", "x");
  const matches = text ? view.panels.map((panel) => matchesIn(panel, text)) : [];
  found = (matches[0] ?? []).sort((one, other) => one.start - other.start);
  view.matches = found.length ? new Set(matches.flat()) : null;
  byId("find").setCustomValidity(text && !found.length ? "No task has such a name or type" : "");
  byId("matches").hidden = !text;
  countMatches();
}

function countMatches() {
  const at = found.indexOf(view.selected), count = counted(found.length);
  byId("match-count").textContent = at >= 0 ? `${counted(at + 1)} of ${count}` : `${count} found`;
}

// A task of just that name comes first.
function find() {
  updateMatches();
  if (!found.length) return redraw();
  zoomTo(found.find((bar) => bar.name === byId("find").value) ?? found[0]);
}

function goToMatch(steps) {
  const at = found.indexOf(view.selected);
  zoomTo(found.at(at < 0 ? Math.min(steps, 0) : (at + steps) % found.length));
}
