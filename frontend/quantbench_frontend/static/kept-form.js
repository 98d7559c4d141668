// Keeps what is typed into the form through a reload, Back or a visit to another page.
// Each tab has its own, and so does each "Run again".

import { forget, recall, remember } from "./storage.js";

const query = new URLSearchParams(location.search);
const KEY = `form ${query.get("again") ?? ""}`;

// Whether a link with that parameter has just been followed. After a reload, what is kept is newer.
export function isLinkedWith(parameter) {
  return query.has(parameter) && performance.getEntriesByType("navigation")[0]?.type === "navigate";
}

export function keptForm() {
  return recall(KEY) ?? history.state;
}

export function keepForm(contents) {
  remember(KEY, contents);
}

// Once its run has started, the next form is a new one, but Back still leads to this.
export function keepOnlyForBack(contents) {
  forget(KEY);
  history.replaceState(contents, "");
}

export function clearForm() {
  keepOnlyForBack(null);
  location.reload();
}
