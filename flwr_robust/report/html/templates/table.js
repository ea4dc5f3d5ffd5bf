// The table of all clients. It draws one page at a time, and writes only text.
"use strict";

const PAGE = 25;
const byId = (id) => document.getElementById(id);
const rows = JSON.parse(byId("rows").textContent);
const headings = [...document.querySelectorAll("#clients th")];
const natural = new Intl.Collator(undefined, { numeric: true });
const searched = ["name", "id", "reason", "group", "truth"];
const formats = {
  score: (score) => (score ? score.toFixed(2) : "–"),
  detectable: (share) => (share ? `${Math.round(100 * share)}%` : "–"),
  examples: (count) => (count ? count.toLocaleString("en") : "–"),
  weight: (weight) => (weight ? `${(100 * weight).toPrecision(3)}%` : "0"),
};
let page = 0;

function draw() {
  const wanted = byId("search").value.trim().toLowerCase();
  const status = byId("status").value;
  const found = rows.filter(
    (row) =>
      (!status || row.status.split(", ").includes(status)) &&
      searched.some((key) => row[key].toLowerCase().includes(wanted)),
  );
  const shown = found.slice(page * PAGE, (page + 1) * PAGE);
  const body = document.querySelector("#clients tbody");
  body.replaceChildren();
  for (const row of shown) {
    const line = body.insertRow();
    line.className = row.tone;
    for (const { dataset, className } of headings) {
      const cell = line.insertCell();
      cell.className = `${className} key-${dataset.key}`;
      cell.textContent = (formats[dataset.key] ?? String)(row[dataset.key]);
    }
  }
  const [first, last, total] = [page * PAGE + 1, page * PAGE + shown.length, found.length].map(
    (count) => count.toLocaleString("en"),
  );
  byId("range").textContent = shown.length ? `${first}–${last} of ${total}` : "No client matches";
  byId("previous").disabled = page === 0;
  byId("next").disabled = (page + 1) * PAGE >= found.length;
}

function turnTo(number) {
  page = number;
  draw();
}

function sortBy(heading) {
  const { key } = heading.dataset;
  const numeric = key in formats;
  const sorted = heading.getAttribute("aria-sort");
  const descending = sorted ? sorted === "ascending" : numeric;
  // A client without a detectable share ranks beyond 100%.
  const compare = numeric ? (a, b) => (a ?? 2) - (b ?? 2) : natural.compare;
  rows.sort((a, b) => compare(a[key], b[key]) * (descending ? -1 : 1));
  headings.forEach((each) => each.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  turnTo(0);
}

headings.forEach((heading) => heading.addEventListener("click", () => sortBy(heading)));
for (const link of document.querySelectorAll("[data-search]")) {
  link.addEventListener("click", () => {
    byId("search").value = link.dataset.search;
    byId("status").value = "";
    turnTo(0);
  });
}
byId("search").addEventListener("input", () => turnTo(0));
byId("status").addEventListener("input", () => turnTo(0));
byId("previous").addEventListener("click", () => turnTo(page - 1));
byId("next").addEventListener("click", () => turnTo(page + 1));
draw();
