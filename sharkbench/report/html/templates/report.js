// Sorts tables, filters the grid and reads charts out. The pages are whole without it.
"use strict";

// The grid's controls live in the address, so that going back, a reload and a shared link all show the same rows.
const CONTROLS = ["search", "state"];
const grid = document.getElementById("filtered");

function remember(name, value) {
  const kept = new URLSearchParams(location.hash.slice(1));
  value ? kept.set(name, value) : kept.delete(name);
  history.replaceState(null, "", `#${kept}`);
}

function sortBy(heading, sign) {
  const table = heading.closest("table");
  const collator = new Intl.Collator(undefined, { numeric: true });
  const cell = (row) => row.cells[heading.cellIndex];
  const order = (a, b) =>
    "order" in a.dataset ? a.dataset.order - b.dataset.order : collator.compare(a.textContent, b.textContent);
  table.tBodies[0].append(...[...table.tBodies[0].rows].sort((a, b) => sign * order(cell(a), cell(b))));
  for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
}

function filter() {
  const words = document.getElementById("search").value.toLowerCase().split(/\s+/);
  const state = document.getElementById("state").value;
  const fits = ({ dataset }) =>
    words.every((word) => dataset.words.toLowerCase().includes(word)) &&
    (state === "" || dataset.states.split(" ").includes(state));
  const rows = [...grid.tBodies[0].rows];
  for (const row of rows) row.hidden = ![...row.querySelectorAll(".cell")].some(fits);
  document.getElementById("count").textContent = `${rows.filter((row) => !row.hidden).length} of ${rows.length} models`;
}

function restore() {
  const kept = new URLSearchParams(location.hash.slice(1));
  for (const name of CONTROLS) document.getElementById(name).value = kept.get(name) ?? "";
  document.getElementById("state").value ||= ""; // A link may name a status that no Case has.
  const column = Number(kept.get("sort"));
  const heading = grid.tHead.rows[0].cells[Math.abs(column) - 1];
  if (heading) sortBy(heading, Math.sign(column));
  filter();
}

function readOut(figure) {
  const plot = figure.querySelector("svg");
  const dots = [...plot.querySelectorAll("circle")];
  const output = figure.querySelector("output");
  const resting = output.textContent;
  let place = -1;
  const show = (next) => {
    dots[place]?.classList.remove("read");
    dots[(place = next)]?.classList.add("read");
    output.textContent = dots[place]?.textContent ?? resting;
  };
  const open = () => dots[place] && location.assign(`${plot.dataset.runs}${dots[place].dataset.run}.html${plot.dataset.anchor}`);
  const showNearest = (event) => {
    const x = (100 * (event.clientX - plot.getBoundingClientRect().left)) / plot.clientWidth;
    const gaps = dots.map((dot) => Math.abs(parseFloat(dot.getAttribute("cx")) - x));
    show(gaps.indexOf(Math.min(...gaps)));
  };
  plot.addEventListener("pointermove", showNearest);
  plot.addEventListener("pointerleave", () => figure.matches(":focus") || show(-1));
  plot.addEventListener("click", (event) => {
    showNearest(event);
    if (event.pointerType !== "touch") open(); // A finger cannot hover, so its tap reads.
  });
  figure.addEventListener("focus", () => place < 0 && show(dots.length - 1));
  figure.addEventListener("blur", () => show(-1));
  figure.addEventListener("keydown", (event) => {
    const next = { ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: dots.length - 1 }[event.key];
    if (event.key === "Enter") open();
    if (next === undefined || event.altKey) return;
    event.preventDefault();
    show(Math.min(Math.max(next, 0), dots.length - 1));
  });
}

for (const button of document.querySelectorAll(".sortable th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    sortBy(heading, sign);
    if (grid) remember("sort", sign * (heading.cellIndex + 1));
  });
}
for (const name of grid ? CONTROLS : []) {
  for (const kind of ["input", "change"]) {
    document.getElementById(name).addEventListener(kind, (event) => {
      remember(name, event.target.value);
      filter();
    });
  }
}
for (const kind of grid ? ["pageshow", "hashchange"] : []) addEventListener(kind, restore);
document.querySelectorAll("figure").forEach(readOut);
