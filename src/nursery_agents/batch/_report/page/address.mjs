// The page's address, which holds the view: `#TASK?filter=failed&search=timeout`.
// TASK is the id or the label of the child in the details dialog.

const DEFAULT_VIEW = {
  task: "",
  filter: "all",
  search: "",
  order: "start",
  column: "timeline",
  axis: "fit",
};

let currentView = DEFAULT_VIEW;

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // A label that was typed by hand may have a bare percent sign.
  }
}

/** Return the view that the address holds now. */
export function readAddress() {
  const [task, ...query] = location.hash.slice(1).split("?");
  const given = new URLSearchParams(query.join("?"));
  const parts = Object.entries(DEFAULT_VIEW).map(([name, text]) => [name, given.get(name) ?? text]);
  currentView = { ...Object.fromEntries(parts), task: decoded(task) };
  return currentView;
}

/** Return the address of the present view with some changes. */
export function addressWith(changes) {
  const { task, ...rest } = { ...currentView, ...changes };
  const changed = Object.entries(rest).filter(([name, text]) => text !== DEFAULT_VIEW[name]);
  const query = changed.length > 0 ? `?${new URLSearchParams(changed)}` : "";
  const fragment = task || query ? `#${encodeURIComponent(task)}${query}` : "";
  return location.href.split("#")[0] + fragment;
}

/** Change the view in the address, and add no step to the browser's history. */
export function replaceAddress(changes) {
  currentView = { ...currentView, ...changes };
  history.replaceState(history.state, "", addressWith({}));
}

/** Change the view in the address, as a step that Back undoes. `state` is kept with the step. */
export function pushAddress(changes, state) {
  currentView = { ...currentView, ...changes };
  history.pushState(state, "", addressWith({}));
}

/** Set a `select` element to a value from the address, or to its first if it has no such value. */
export function restoreChoice(select, value) {
  select.value = value;
  if (select.selectedIndex < 0) select.selectedIndex = 0;
}
