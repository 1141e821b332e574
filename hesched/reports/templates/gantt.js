// Ties the chart to its controls, and to the page's address: #problem=0&scheduler=1&beside=2, by their places.

const ADDRESS = "#problem=";

function showByNumbers(problemNumber, schedulerNumber, besideNumber) {
  const problem = problems[problemNumber] ?? problems[0], { schedules } = problem;
  const schedule = schedules[schedulerNumber] ?? schedules[0], beside = schedules[besideNumber];
  showPlans(problem, schedule, beside && canBeBeside(beside, schedule) ? beside : null);
}

// The state marks an address that the reader has been at. Coming back to it, the browser knows where to scroll.
function writeAddress() {
  const { problem, schedule, beside } = view, other = beside ? `&beside=${problem.schedules.indexOf(beside)}` : "";
  const address = `${ADDRESS}${problems.indexOf(problem)}&scheduler=${problem.schedules.indexOf(schedule)}${other}`;
  history.replaceState({ isVisited: true }, "", address);
}

function readAddress() {
  const numbers = new URLSearchParams(location.hash.startsWith(ADDRESS) ? location.hash.slice(1) : "");
  view.isZoomed = false;
  showByNumbers(...["problem", "scheduler", "beside"].map((name) => Number.parseInt(numbers.get(name), 10)));
}

function arrive() {
  history.replaceState({ isVisited: true }, "");
  chart.closest(".gantt").scrollIntoView();
  chart.focus({ preventScroll: true });
}

const isNewAddress = () => location.hash.startsWith(ADDRESS) && !history.state?.isVisited;

window.addEventListener("hashchange", () => {
  if (location.hash.startsWith(ADDRESS)) readAddress();
  if (isNewAddress()) arrive();
});

// Only now do the images above the chart have their heights.
window.addEventListener("load", () => isNewAddress() && arrive());

// A link to the address that the page has already changes nothing, so the browser reports nothing.
document.addEventListener("click", (event) => {
  const link = event.target.closest(`[href^="${ADDRESS}"]`);
  if (link?.getAttribute("href") !== location.hash || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  readAddress();
  arrive();
});

// In another problem, the same schedulers are shown if it has them.
function chooseProblem() {
  const number = byId("problem").selectedIndex, labels = problems[number].schedules.map(({ label }) => label);
  showByNumbers(number, labels.indexOf(view.schedule.label), labels.indexOf(view.beside?.label));
  writeAddress();
}

function choosePlans() {
  showByNumbers(byId("problem").selectedIndex, byId("scheduler").selectedIndex, byId("beside").selectedIndex - 1);
  writeAddress();
}

const CHANGES = {
  problem: chooseProblem, scheduler: choosePlans, beside: choosePlans,
  colouring: redraw, transfers: redraw, critical: redraw, changes: redraw,
};
const CLICKS = {
  "zoom-in": KEYS["+"], "zoom-out": KEYS["-"], reset, "step-back": stepBack, "next-difference": goToDifference,
  "next-match": () => goToMatch(1), "previous-match": () => goToMatch(-1),
};
for (const [id, action] of Object.entries(CHANGES)) byId(id).addEventListener("change", action);
for (const [id, action] of Object.entries(CLICKS)) byId(id).addEventListener("click", action);
byId("find").addEventListener("input", find);
byId("find").addEventListener("keydown", (event) => event.key === "Enter" && goToMatch(event.shiftKey ? -1 : 1));

for (const [name, isPrinted] of [["beforeprint", true], ["afterprint", false]]) {
  window.addEventListener(name, () => {
    view.isPrinted = isPrinted;
    redraw();
  });
}

byId("problem").append(...problems.map(({ title }) => new Option(title)));
byId("problem-choice").hidden = problems.length === 1;
readAddress();

// Drawing changes the chart's height, which the observer must not see while it reports.
new ResizeObserver(() => requestAnimationFrame(() => chartWidth() !== layout.width && redraw())).observe(chart);
