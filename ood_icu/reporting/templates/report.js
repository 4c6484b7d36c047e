"use strict";

const collator = new Intl.Collator("en", { numeric: true });

function sortBy(heading) {
  const table = heading.closest("table");
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  const numeric = table.querySelector(`td:nth-child(${heading.cellIndex + 1})[data-value]`);
  const keyed = Array.from(table.tBodies[0].rows, (row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, key: numeric ? cell.dataset.value : cell.textContent };
  });
  keyed.sort((a, b) => {
    if (!a.key || !b.key) return !a.key - !b.key; // empty cells go last, whichever the direction
    return sign * (numeric ? a.key - b.key : collator.compare(a.key, b.key));
  });
  for (const other of table.tHead.rows[0].cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  table.tBodies[0].replaceChildren(...keyed.map(({ row }) => row));
}

for (const heading of document.querySelectorAll(".sortable thead th")) {
  heading.addEventListener("click", () => sortBy(heading));
}

// A point's description becomes its tooltip.
for (const point of document.querySelectorAll("svg path[aria-label]")) {
  const title = document.createElementNS(point.namespaceURI, "title");
  title.textContent = point.getAttribute("aria-label");
  point.append(title);
}

{% include "cards.js" %}
