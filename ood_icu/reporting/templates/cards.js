// The search box and the counts by use choose among the cards. A long list starts with its first few.
const FIRST_CARDS = 6;
// "hospital 200" finds the site that is called 200.
const FILLERS = ["hospital", "site", "unit", "centre", "center", "icu", "no"];
const [search, count, more, noMatch] = ["search", "count", "more", "no-match"].map((id) =>
  document.getElementById(id),
);
const filters = Array.from(document.querySelectorAll(".finder button"));
const wordsOf = (text) =>
  text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
const cards = Array.from(document.querySelectorAll("#cards .card"), (element) => {
  const name = element.querySelector("h3 > span").textContent;
  const region = element.querySelector("h3 > a")?.textContent ?? "";
  const isSite = element.classList.contains("site");
  const place = isSite ? name : name.replace("A new site in ", "");
  const words = wordsOf(`${place} ${region} ${element.dataset.codes}`);
  return { element, isSite, name: wordsOf(place).join(" "), text: words.join(" ") };
});
let group = "";
let showsAll = false;

// A card whose whole name was typed is the only site that matches, so "20" does not bring "200".
function matchingCards() {
  const typed = wordsOf(search.value);
  const wanted = typed.filter((word) => !FILLERS.includes(word));
  const isExact = (card) => [typed, wanted].some((words) => card.name === words.join(" "));
  const found = cards.filter(
    (card) =>
      (card.isSite || (typed.length && !group)) &&
      (wanted.length ? wanted : typed).every((word) => card.text.includes(word)) &&
      ["", card.element.dataset.group].includes(group),
  );
  const exact = found.filter((card) => typed.length && card.isSite && isExact(card));
  return exact.length ? exact : found.sort((a, b) => a.isSite - b.isSite);
}

function showCards() {
  const found = matchingCards();
  const isSearching = Boolean(search.value.trim() || group);
  const isShort = showsAll || found.length <= FIRST_CARDS + 2;
  const matches = new Set(found);
  const shown = new Set(isShort ? found : found.slice(0, FIRST_CARDS));
  for (const card of cards) {
    card.element.hidden = !shown.has(card);
    card.element.classList.toggle("match", matches.has(card));
  }
  document.body.classList.toggle("searching", isSearching);
  for (const button of filters) button.ariaPressed = button.value === group;
  count.textContent = isSearching ? `${found.filter((card) => card.isSite).length} found` : "";
  noMatch.hidden = found.length > 0;
  more.hidden = shown.size === found.length;
  more.textContent = `Show the other ${found.length - shown.size}`;
}

function choose(text, chosenGroup) {
  [search.value, group, showsAll] = [text, chosenGroup, false];
  showCards();
}

if (cards.length) {
  search.hidden = false;
  search.addEventListener("input", () => choose(search.value, ""));
  for (const button of filters) {
    button.addEventListener("click", () => choose("", button.value === group ? "" : button.value));
  }
  more.addEventListener("click", () => {
    showsAll = true;
    showCards();
  });
  // A link leaves the search, since what it points to may be hidden.
  document.addEventListener("click", (event) => {
    if (event.target.closest("a") && (search.value || group)) choose("", "");
  });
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

// Paper gets the date and every formula. A card that is printed alone gets its details too.
addEventListener("beforeprint", () => {
  const today = new Date().toLocaleDateString("en-GB", { dateStyle: "long" });
  document.getElementById("printed-on").textContent = ` · printed on ${today}`;
  const parts = ":is(.formula, .printed details, .lone details, #terms details):not([open])";
  const folded = document.querySelectorAll(parts);
  const set = (open) => folded.forEach((fold) => (fold.open = open));
  set(true);
  addEventListener("afterprint", () => set(false), { once: true });
});
