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

// The search box and the filter choose among the sites' cards. A long list starts with its first few.
const FIRST_CARDS = 10;
const [search, filter, count, more] = ["search", "filter", "count", "more"].map((id) =>
  document.getElementById(id),
);
const cards = Array.from(document.querySelectorAll("#cards .card"));
const wordsOf = (text) =>
  text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
const nameOf = (card, parts) =>
  Array.from(card.querySelectorAll(parts), (part) => wordsOf(part.textContent).join(" ")).join(" ");
const names = new Map(cards.map((card) => [card, nameOf(card, "h4 > span:first-child")]));
const places = new Map(cards.map((card) => [card, nameOf(card, "h4 > span:first-child, h4 a")]));
// "hospital 200" finds the site that is called 200.
const FILLERS = ["hospital", "site", "unit", "centre", "center", "icu", "no"];
let showsAll = false;

function showCards() {
  const typed = wordsOf(search.value);
  const wanted = typed.filter((word) => !FILLERS.includes(word));
  const found = cards.filter(
    (card) =>
      (wanted.length ? wanted : typed).every((word) => places.get(card).includes(word)) &&
      ["", card.dataset.group].includes(filter.value),
  );
  const isExact = (card) => [typed, wanted].some((each) => names.get(card) === each.join(" "));
  found.sort((a, b) => isExact(b) - isExact(a));
  const isShort = showsAll || found.length <= FIRST_CARDS + 2;
  const shown = new Set(isShort ? found : found.slice(0, FIRST_CARDS));
  for (const card of cards) {
    card.hidden = !shown.has(card);
    card.style.order = isExact(card) ? -1 : "";
  }
  count.textContent = `${found.length} of ${cards.length}`;
  more.hidden = shown.size === found.length;
  more.textContent = `Show the other ${found.length - shown.size}`;
}

function startAgain() {
  showsAll = false;
  showCards();
}

if (cards.length) {
  search.parentElement.hidden = false;
  search.addEventListener("input", startAgain);
  filter.addEventListener("change", startAgain);
  more.addEventListener("click", () => ((showsAll = true), showCards()));
  showCards();
}

for (const button of document.querySelectorAll(".print")) {
  button.hidden = false;
  button.addEventListener("click", () => {
    const { classList } = button.closest(".card");
    classList.add("printed");
    addEventListener("afterprint", () => classList.remove("printed"), { once: true });
    print();
  });
}

// Paper gets every part.
addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open])");
  const set = (open) => folded.forEach((fold) => (fold.open = open));
  set(true);
  addEventListener("afterprint", () => set(false), { once: true });
});
