// Leads from a point of a figure to its case. A figure is an image, so the page lists where its points lie.

const REACH_PIXELS = 30, CASES_AT_ONCE = 50;
const HINT = "Click a point to open it. Or focus the figure, choose with the arrow keys, and press Enter.";

const dialog = document.getElementById("cases");
const cases = dialog && JSON.parse(dialog.dataset.cases);
let unlisted = [];

function made(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// A column holds its texts, or else each text once and a number for each case.
const cellOf = ({ texts, codes }, number) => texts[codes ? codes[number] : number];

function caseRow(number) {
  const address = cases.addresses[number], id = cases.ids[number];
  const way = address
    ? made("a", { href: address }, "Gantt chart")
    : id ? made("code", {}, `${cases.command} ${id}`) : "It has no plan.";
  const cells = [...cases.columns.map((column) => cellOf(column, number)), way];
  const headings = dialog.querySelectorAll("th");
  return made("tr", {}, ...cells.map((cell, place) => made("td", { className: headings[place].className }, cell)));
}

function listMore() {
  dialog.querySelector("tbody").append(...unlisted.splice(0, CASES_AT_ONCE).map(caseRow));
  dialog.querySelector("#more-cases").hidden = !unlisted.length;
}

function listCases(title, numbers) {
  unlisted = [...numbers];
  dialog.querySelector("h2").textContent = title;
  dialog.querySelector("tbody").replaceChildren();
  listMore();
  dialog.showModal();
  dialog.scrollTop = 0;
}

// By a link, since the Gantt chart follows one even where the page is at its address already.
function visit(address) {
  const link = document.body.appendChild(made("a", { href: address }));
  link.click();
  link.remove();
}

function described({ name, text, to }) {
  if (!Array.isArray(to)) return `${name}, ${text}`;
  const about = to.length === 1 ? cellOf(cases.columns[0], to[0]) : `${to.length.toLocaleString("en")} cases`;
  return `${name}, ${text} · ${about}`;
}

// Several points can lie on one spot, as those of two schedulers that make the same plans do.
function follow(points) {
  const [{ to }] = points, numbers = Array.isArray(to) && points.flatMap((point) => point.to);
  const address = numbers ? numbers.length === 1 && cases.addresses[numbers[0]] : to;
  if (address) visit(address);
  else if (numbers) listCases(points.map(described).join("; "), numbers);
}

function enliven(plot) {
  const series = JSON.parse(plot.dataset.series).map(([name, points], line) =>
    points.map(([x, y, text, to], place) => ({ name, line, place, x, y, text, to })));
  const points = series.flat(), ring = made("i", { className: "ring", hidden: true });
  const readout = made("p", { className: "readout quiet tool", role: "status" }, HINT);
  let chosen = null;

  function choose(point) {
    chosen = point;
    ring.hidden = !point;
    plot.classList.toggle("leads", Boolean(point?.to));
    readout.textContent = point ? described(point) : HINT;
    if (point) Object.assign(ring.style, { left: `${100 * point.x}%`, top: `${100 * point.y}%` });
  }

  const nearest = (among, distance) => among.reduce((best, each) => distance(each) < distance(best) ? each : best);

  function pointAt({ clientX, clientY }) {
    const { left, top, width, height } = plot.getBoundingClientRect();
    const distance = ({ x, y }) => Math.hypot(left + x * width - clientX, top + y * height - clientY);
    const point = nearest(points, distance);
    return distance(point) <= REACH_PIXELS ? point : null;
  }

  const along = (step) => series[chosen.line][Math.min(Math.max(chosen.place + step, 0), series[chosen.line].length - 1)];
  const across = (step) => nearest(series.at((chosen.line + step) % series.length), ({ x }) => Math.abs(x - chosen.x));
  const moves = {
    ArrowLeft: () => along(-1), ArrowRight: () => along(1), Home: () => along(-Infinity), End: () => along(Infinity),
    ArrowUp: () => across(-1), ArrowDown: () => across(1),
  };

  plot.addEventListener("pointermove", (event) => choose(pointAt(event)));
  plot.addEventListener("pointerleave", () => plot.matches(":focus-visible") || choose(null));
  plot.addEventListener("focus", () => chosen || !plot.matches(":focus-visible") || choose(points[0]));
  plot.addEventListener("blur", () => dialog?.open || choose(null));
  plot.addEventListener("click", (event) => {
    choose(pointAt(event));
    if (chosen) follow(points.filter(({ x, y }) => x === chosen.x && y === chosen.y));
  });
  plot.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Enter" && chosen) follow([chosen]);
    else if (Object.hasOwn(moves, event.key)) choose(chosen ? moves[event.key]() : points[0]);
    else return;
    event.preventDefault();
  });

  Object.assign(plot, { tabIndex: 0, role: "application", ariaLabel: `${plot.querySelector("img").alt} ${HINT}` });
  plot.append(ring);
  plot.closest("figure").append(readout);
}

document.querySelectorAll(".plot[data-series]").forEach(enliven);
dialog?.querySelector("#more-cases").addEventListener("click", listMore);
dialog?.addEventListener("click", ({ target }) => target.matches("a, #close-cases") && dialog.close());
