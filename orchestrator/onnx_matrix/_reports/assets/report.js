const dialog = byId("detail"), PLOTS_SHOWN = 12, THEME = "onnx-matrix-theme";
let opened = null, isTyping = false;

// A sandboxed page, as some CI viewers make it, is refused its storage.
function withStorage(use) {
  try {
    use(localStorage);
  } catch {}
}

function followAddress() {
  const state = view(), cell = cellOf(state.model, state.target);
  if (byId("search").value !== state.q) byId("search").value = state.q;
  byId("verdict").value = state.show;
  byId("order").value = state.sort;
  drawMatrix(state);
  const others = data.cells.filter((other) => !cell && other.model === state.model);
  byId("lost").hidden = Boolean(cell) || !state.model;
  byId("lost").replaceChildren(`This run has no cell for ${state.model} on ${state.target}. `, ...others.flatMap((other) => [cellLink(other, {}, other.target), " "]));
  if (cell === opened) return;
  const before = opened;
  opened = cell;
  if (cell) {
    dialog.replaceChildren();
    fill(dialog, {}, detailOf(cell));
    if (dialog.open) byId("close").focus();
    else dialog.showModal();
    dialog.scrollTop = 0;
  } else if (before) {
    dialog.close();
    if (document.activeElement === document.body || dialog.contains(document.activeElement)) document.querySelector(`[data-cell="${before.index}"]`)?.focus({ preventScroll: true });
  }
}

function drawTrends() {
  const stepsFirst = Object.keys(data.trends).sort((one, other) => data.trends[other].steps.length - data.trends[one].steps.length);
  const lines = data.releases.map(timedAlike).filter((cells) => cells.length > 2);
  const plots = [
    ...stepsFirst.slice(0, PLOTS_SHOWN).map((index) => data.cells[index]).map((cell) => nightsPlot(cell, cellLink(cell, {}, `${cell.model} on ${cell.target}, over runs`))),
    ...lines.slice(0, PLOTS_SHOWN).map((cells) => releasesPlot(cells, cellLink(cells.at(-1), {}, `${cells[0].model} over ${cells[0].runtime} releases`))),
  ];
  byId("trends").hidden = !plots.length;
  byId("trends").lastElementChild.append(...plots);
}

function followClick(event) {
  const link = event.target.closest("a[href^='#']"), isBeside = event.target === dialog && event.offsetX < 0;
  if (event.target.matches(".copy")) return copy(event.target);
  if (event.target.id === "close" || isBeside) return closePanel();
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  // A link to a cell keeps the filters, and a link to a filter keeps the order.
  const { model, target, q, show } = view(link.getAttribute("href"));
  go({ model, target, ...(model ? {} : { q, show }) });
  if ("reveals" in link.dataset) byId("map").querySelector("a")?.focus();
}

byId("search").addEventListener("input", () => {
  go({ q: byId("search").value }, isTyping);
  isTyping = true;
});
byId("search").addEventListener("blur", () => (isTyping = false));
byId("verdict").addEventListener("change", () => go({ show: byId("verdict").value }));
byId("order").addEventListener("change", () => go({ sort: byId("order").value }));
byId("more").addEventListener("click", drawMoreRows);
byId("map").addEventListener("keydown", moveAmongCells);
byId("map").addEventListener("focusin", keepTabStop);
byId("theme").addEventListener("click", () => {
  const settings = document.documentElement.dataset;
  const isDark = settings.theme ? settings.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  settings.theme = isDark ? "light" : "dark";
  withStorage((stored) => stored.setItem(THEME, settings.theme));
});
withStorage((stored) => stored.getItem(THEME) && (document.documentElement.dataset.theme = stored.getItem(THEME)));
dialog.addEventListener("close", () => opened && !dialog.open && closePanel());
addEventListener("click", followClick);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || dialog.open || event.target.matches("input")) return;
  event.preventDefault();
  byId("search").focus();
});
addEventListener("hashchange", followAddress);
drawTrends();
followAddress();
