// The table of models by targets. Filters pick cells, and a row or column shows only if it has one.
const ROWS_AT_ONCE = 200, CELLS_AT_ONCE = 1500;
const SHOWN_BY = new Map([
  ["", () => true],
  ["finding", (cell) => cell.kinds.length > 0],
  ["new", (cell) => cell.flags.includes("new")],
  ["still", (cell) => cell.flags.includes("still")],
  ["fixed", (cell) => cell.flags.includes("fixed")],
  ["fix", (cell) => cell.flags.includes("fix")],
  ["wrong", (cell) => cell.accuracy?.truth === "wrong"],
  ["app", (cell) => Boolean(cell.app)],
  ["known", (cell) => cell.known && cell.kinds.some((kind) => cell.known_kinds.includes(kind))],
  ["unseen", (cell) => ["unknown", "incomplete"].includes(cell.verdict)],
]);
const severity = (cell) => data.verdicts.indexOf(cell.verdict) + (cell.is_known ? 4.5 : 0);
const RANK_BY = new Map([
  ["", (cells) => Math.min(...cells.map(severity))],
  ["ratio", (cells) => -Math.max(...cells.map((cell) => (cell.latency?.verdict !== "baseline" && cell.latency?.ratio) || 0))],
]);
const everyTarget = [...new Map(data.cells.map((cell) => [cell.target, cell])).values()];
const map = { rows: [], columns: [], drawn: 0, of: null };

function pickedRows({ q, show, sort }) {
  const words = q.toLowerCase().split(/\s+/), isShown = SHOWN_BY.get(show) ?? ((cell) => cell.verdict === show || cell.kinds.includes(show));
  const rows = new Map(), rank = RANK_BY.get(sort) ?? (() => 0);
  for (const cell of data.cells) {
    const name = `${cell.model} ${cell.target}`.toLowerCase();
    if (isShown(cell) && words.every((word) => name.includes(word))) (rows.get(cell.model) ?? rows.set(cell.model, []).get(cell.model)).push(cell);
  }
  const ranked = [...rows].map(([model, cells]) => ({ model, cells, rank: rank(cells) }));
  const byName = new Intl.Collator("en", { numeric: true }).compare;
  return ranked.sort((one, other) => (sort === "name" ? byName(one.model, other.model) : one.rank - other.rank));
}

function drawMatrix(state) {
  const wanted = JSON.stringify([state.q, state.show, state.sort]);
  if (map.of === wanted) return;
  const rows = pickedRows(state), targets = new Set(rows.flatMap((row) => row.cells.map((cell) => cell.target)));
  Object.assign(map, { rows, columns: everyTarget.filter((column) => targets.has(column.target)), drawn: 0, of: wanted });
  const heading = (column) => html("th", { scope: "col" },
    html("span", { class: "quiet" }, column.runtime), html("b", {}, column.version),
    html("span", { class: "quiet" }, [column.provider, column.device, column.processor !== "native" && column.processor, column.emulated && "(emulated)", column.label, data.baselines.includes(column.target) && "· baseline"].filter(Boolean).join(" ")));
  byId("map").tHead.replaceChildren(html("tr", {}, html("th", { scope: "col" }, "Model"), map.columns.map(heading)));
  byId("map").tBodies[0].replaceChildren();
  drawMoreRows();
  byId("map").querySelector("a")?.setAttribute("tabindex", 0);
}

function drawMoreRows() {
  const field = (cell) => {
    if (!cell) return html("td", { class: "absent" });
    const tone = cell.word === "faster" ? "faster" : cell.verdict, flag = cell.is_known ? "known" : cell.flags.find((name) => name !== "still") ?? (cell.stands_in && "stands in");
    return html("td", {}, cellLink(cell, { class: `${tone}${cell.is_known ? " known" : ""}`, tabindex: -1, "data-cell": cell.index },
      html("span", { class: "where" }, `${cell.target} `), html("span", {}, html("b", {}, `${data.marks[tone]} ${cell.word}`), ` ${cell.figure} `, flag && html("i", {}, flag))));
  };
  const count = Math.max(20, Math.min(ROWS_AT_ONCE, Math.floor(CELLS_AT_ONCE / map.columns.length)));
  const next = map.rows.slice(map.drawn, (map.drawn += count)), cells = map.rows.reduce((sum, row) => sum + row.cells.length, 0);
  byId("map").tBodies[0].append(...next.map((row) => html("tr", {}, html("th", { scope: "row" }, row.model, row.cells[0].app && [" ", html("i", {}, "app")]),
    map.columns.map((column) => field(row.cells.find((cell) => cell.target === column.target))))));
  byId("more").hidden = map.drawn >= map.rows.length;
  const drawn = byId("more").hidden ? "" : ` The first ${map.drawn} are drawn.`;
  byId("shown").textContent = `${cells.toLocaleString("en")} of ${counted(data.cells.length, "cell")}, in ${counted(map.rows.length, "model")}.${drawn}`;
}

// The table is one stop for Tab, and arrow keys move within it.
function moveAmongCells(event) {
  const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key], field = event.target.closest("td");
  if (!step || !field || event.altKey || event.metaKey) return;
  event.preventDefault();
  const rows = byId("map").tBodies[0].rows;
  let row = field.parentElement.sectionRowIndex, column = field.cellIndex, next;
  if (row === rows.length - 1 && step[0] > 0) drawMoreRows();
  do next = rows[(row += step[0])]?.cells[(column += step[1])];
  while (next && !next.querySelector("a"));
  next?.querySelector("a").focus();
}

function keepTabStop(event) {
  if (!event.target.dataset.cell) return;
  byId("map").querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
  event.target.tabIndex = 0;
  // The first column and the header stay in place, and a browser would scroll a cell to beneath them.
  const corner = byId("map").tHead.rows[0].cells[0], frame = byId("map").parentElement;
  frame.style.scrollPadding = `${corner.offsetHeight + 4}px 0 0 ${corner.offsetWidth + 4}px`;
  if (event.target.matches(":focus-visible")) event.target.scrollIntoView({ block: "nearest", inline: "nearest" });
}
