const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const dialog = byId("detail"), body = byId("map").tBodies[0];
const VERDICTS = ["broken", "mismatch", "slower", "heavier", "fragile", "incomplete", "unknown", "pass", "skipped"];
const PLOTS_SHOWN = 12;
const cellAt = (link) => data.cells[link.getAttribute("href").slice("#cell-".length)];

const columns = [...byId("map").tHead.rows[0].cells].slice(1);
const rows = [...body.rows].map((element, place) => {
  const cells = [...element.querySelectorAll("a")].map(cellAt);
  return {
    element, cells, matrix: place, name: element.cells[0].textContent.toLowerCase(),
    worst: Math.min(...cells.map((cell) => VERDICTS.indexOf(cell.verdict))),
    ratio: -Math.max(...cells.map((cell) => (cell.latency?.verdict !== "baseline" && cell.latency?.ratio) || 0)),
  };
});

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/), wanted = byId("verdict").value, targets = new Set();
  const hasVerdict = (cell) => !wanted || cell.verdict === wanted || (cell.said.length > 0 && wanted === "finding") || cell.kinds.includes(wanted);
  for (const row of rows) {
    const named = row.cells.filter((cell) => words.every((word) => `${row.name} ${cell.target.toLowerCase()}`.includes(word)));
    row.element.hidden = !named.some(hasVerdict);
    for (const cell of named) targets.add(cell.target);
  }
  columns.forEach((column, place) => {
    const hidden = targets.size > 0 && !targets.has(column.dataset.target);
    if (column.hidden !== hidden) for (const row of byId("map").rows) row.cells[place + 1].hidden = hidden;
  });
  byId("shown").textContent = `Showing ${rows.filter((row) => !row.element.hidden).length} of ${rows.length} models.`;
}

function sort() {
  const key = byId("order").value;
  rows.sort((one, other) => (key === "name" ? one.name.localeCompare(other.name) : one[key] - other[key]) || one.matrix - other.matrix);
  body.append(...rows.map((row) => row.element));
}

function followAddress() {
  const index = Number(location.hash.match(/^#cell-(\d+)$/)?.[1]);
  if (!data.cells[index]) return dialog.close();
  dialog.replaceChildren();
  fill(dialog, {}, detailOf(data, index));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

function drawTrends() {
  const caption = (index, text) => html("a", { href: `#cell-${index}` }, text);
  const stepsFirst = Object.keys(data.trends).sort((one, other) => data.trends[other].steps.length - data.trends[one].steps.length);
  const plots = [
    ...stepsFirst.slice(0, PLOTS_SHOWN).map((index) => nightsPlot(data, index, caption(index, `${data.cells[index].model} on ${data.cells[index].target}, over runs`))),
    ...data.releases.slice(0, PLOTS_SHOWN).map((line) => releasesPlot(data, line, caption(line.at(-1), `${data.cells[line[0]].model} over ${data.cells[line[0]].runtime} releases`))),
  ];
  byId("trends").hidden = !plots.length;
  byId("trends").lastElementChild.append(...plots);
}

byId("search").addEventListener("input", filter);
byId("verdict").addEventListener("change", filter);
byId("order").addEventListener("change", sort);
byId("theme").addEventListener("click", () => {
  const settings = document.documentElement.dataset;
  const isDark = settings.theme ? settings.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  settings.theme = isDark ? "light" : "dark";
});
dialog.addEventListener("close", () => dialog.open || history.replaceState(null, "", location.href.split("#")[0]));
dialog.addEventListener("click", (event) => event.target === dialog && event.offsetX < 0 && dialog.close());
addEventListener("hashchange", followAddress);
filter();
drawTrends();
followAddress();
