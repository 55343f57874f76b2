// Sorts tables and filters the grid. The pages are whole without it.
"use strict";

function sortBy(heading) {
  const table = heading.closest("table");
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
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
  const rows = [...document.getElementById("filtered").tBodies[0].rows];
  for (const row of rows) {
    const hasWords = words.every((word) => row.dataset.words.toLowerCase().includes(word));
    row.hidden = !hasWords || (state !== "" && !row.dataset.states.split(" ").includes(state));
  }
  document.getElementById("count").textContent = `${rows.filter((row) => !row.hidden).length} of ${rows.length} models`;
}

for (const button of document.querySelectorAll(".sortable th button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}
if (document.getElementById("filtered")) {
  for (const control of document.querySelectorAll(".filters input, .filters select")) {
    control.addEventListener("input", filter);
    control.addEventListener("change", filter);
  }
  filter();
}
