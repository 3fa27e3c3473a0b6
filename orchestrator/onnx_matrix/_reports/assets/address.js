// The address holds all of the view, by name, so that Back, a reload and a shared link bring it back after any later run.
const VIEW = ["q", "show", "sort", "model", "target"];

function view(hash = location.hash) {
  const given = new URLSearchParams(hash.slice(1));
  return Object.fromEntries(VIEW.map((key) => [key, given.get(key) ?? ""]));
}

const addressOf = (state) => `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;
const addressOfCell = (cell) => addressOf({ ...view(), model: cell.model, target: cell.target });
const cellLink = (cell, attributes, ...content) => html("a", { href: addressOfCell(cell), ...attributes }, content);

function go(change, replaces = false) {
  const address = addressOf({ ...view(), ...change });
  if (address !== addressOf(view())) history[replaces ? "replaceState" : "pushState"](null, "", address);
  followAddress();
}
