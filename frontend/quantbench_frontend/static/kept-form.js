// Keeps what is typed into the form through a reload, Back or a visit to another page.
// Each tab has its own, and so does each address, such as that of "Run again".

import { forget, recall, remember } from "./storage.js";

const KEY = `form ${location.search}`;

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
