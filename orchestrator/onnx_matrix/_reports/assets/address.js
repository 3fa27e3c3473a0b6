// The address holds all of the view, by name, so that Back, a reload and a shared link bring it back after any later run.
const VIEW = ["q", "show", "sort", "model", "target"];

function view(hash = location.hash) {
  const given = new URLSearchParams(hash.slice(1));
  return Object.fromEntries(VIEW.map((key) => [key, given.get(key) ?? ""]));
}

const addressOf = (state) => `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;
const addressOfCell = (cell) => addressOf({ ...view(), model: cell.model, target: cell.target });
const cellLink = (cell, attributes, ...content) => html("a", { href: addressOfCell(cell), ...attributes }, content);

// Panels take one step of the history between them, and closing takes it back, so that Back reopens none.
function go(change, replaces = false) {
  const address = addressOf({ ...view(), ...change }), isOpen = Boolean(view().model);
  if (address !== addressOf(view())) {
    if (replaces || isOpen) history.replaceState(change.model ? history.state : null, "", address);
    else history.pushState({ isPanel: Boolean(change.model) }, "", address);
  }
  followAddress();
}

function closePanel() {
  const hasStep = history.state?.isPanel;
  go({ model: "", target: "" });
  if (hasStep) history.back();
}
