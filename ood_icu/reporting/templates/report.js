"use strict";

const collator = new Intl.Collator("en", { numeric: true });

function sortBy(heading) {
  const table = heading.closest("table");
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  const numeric = heading.classList.contains("number");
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

// The search box and the filter choose among the cards. A long list starts with its first few.
const FIRST_CARDS = 10;
const [search, filter, count, more] = ["search", "filter", "count", "more"].map((id) =>
  document.getElementById(id),
);
const cards = Array.from(document.querySelectorAll(".card"));
const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").trim().toLowerCase();
const names = new Map(cards.map((card) => [card, plain(card.querySelector("span").textContent)]));

function showCards(all) {
  const wanted = plain(search.value);
  const found = cards.filter(
    (card) => names.get(card).includes(wanted) && ["", card.dataset.group].includes(filter.value),
  );
  const isExact = (card) => names.get(card) === wanted;
  found.sort((a, b) => isExact(b) - isExact(a));
  const shown = new Set(all || found.length <= FIRST_CARDS + 2 ? found : found.slice(0, FIRST_CARDS));
  for (const card of cards) {
    card.hidden = !shown.has(card);
    card.style.order = isExact(card) ? -1 : "";
  }
  count.textContent = `${found.length} of ${cards.length}`;
  more.hidden = shown.size === found.length;
  more.textContent = `Show the other ${found.length - shown.size}`;
}

function showEveryCard() {
  search.value = filter.value = "";
  showCards(true);
}

search.parentElement.hidden = cards.length < 2;
search.addEventListener("input", () => showCards(false));
filter.addEventListener("change", () => showCards(false));
more.addEventListener("click", () => showCards(true));
showCards(location.hash.startsWith("#site-"));

// A link to a hidden card shows it, and paper gets every part.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#site-']");
  if (link && document.querySelector(link.hash).hidden) showEveryCard();
});
addEventListener("beforeprint", () => {
  showEveryCard();
  const folded = document.querySelectorAll("details:not([open])");
  const set = (open) => folded.forEach((fold) => (fold.open = open));
  set(true);
  addEventListener("afterprint", () => set(false), { once: true });
});
