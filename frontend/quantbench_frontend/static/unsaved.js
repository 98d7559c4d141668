// Keeps what is typed into the short forms until it is saved or discarded.
// Each edit is kept with the value that it started from, which tells if someone else was quicker.

import { Problem } from "./api.js";
import { forget, recall, remember } from "./storage.js";

const keyOf = ({ dataset }) => `unsaved ${dataset.method} ${dataset.path} ${dataset.from ?? ""}`;
const editsOf = (form) => recall(keyOf(form)) ?? {};
const controlsOf = (form) => [...form.querySelectorAll("[name]:not([type=password])")];
const valueKey = ({ type }) => (type === "checkbox" ? "checked" : "value");

// As the server last sent it.
function savedValue(control) {
  if (control.type === "checkbox") return control.defaultChecked;
  if (!control.options) return control.defaultValue;
  return (control.querySelector("[selected]") ?? control.options[0]).value;
}

export function isEdited(control) {
  return control[valueKey(control)] !== savedValue(control);
}

function keep(form, edits) {
  const hasAny = Object.keys(edits).length > 0;
  if (hasAny) remember(keyOf(form), edits);
  else forget(keyOf(form));
  form.toggleAttribute("data-unsaved", hasAny);
}

// Gives what to call once the save has succeeded. What is typed meanwhile stays an edit.
export function startSaving(form) {
  const sent = editsOf(form);
  return () => {
    const edits = editsOf(form);
    for (const [name, { value }] of Object.entries(sent)) {
      if (edits[name]?.value === value) delete edits[name];
      else if (edits[name]) edits[name].from = value;
    }
    keep(form, edits);
  };
}

// Throws once for each field that has been saved elsewhere since its edit began.
export function checkForConflicts(form) {
  const edits = editsOf(form);
  for (const control of controlsOf(form).filter(isEdited)) {
    const [edit, saved] = [edits[control.name], savedValue(control)];
    if (!edit || edit.from === saved) continue;
    edit.from = saved;
    keep(form, edits);
    throw new Problem({
      cause: `“${control.labels[0].textContent.trim()}” was changed elsewhere while you edited it.`,
      remedy: `It is now “${String(saved).trim()}”. Save again to replace that with yours.`,
    });
  }
}

// A field that has no edit follows the server.
function restore(form) {
  const edits = editsOf(form);
  for (const control of controlsOf(form)) {
    const value = edits[control.name]?.value ?? savedValue(control);
    if (control[valueKey(control)] !== value) control[valueKey(control)] = value;
    if (!isEdited(control)) delete edits[control.name];
  }
  keep(form, edits);
}

function noteEdit(control) {
  const edits = editsOf(control.form);
  const from = edits[control.name]?.from ?? savedValue(control);
  edits[control.name] = { value: control[valueKey(control)], from };
  if (!isEdited(control)) delete edits[control.name];
  keep(control.form, edits);
}

document.addEventListener("input", ({ target }) => {
  if (target.form?.dataset.path && controlsOf(target.form).includes(target)) noteEdit(target);
});

document.addEventListener("reset", ({ target: form }) => {
  if (!form.dataset.path) return;
  keep(form, {});
  form.querySelector(".problem").replaceChildren();
});

document.addEventListener("refreshed", () =>
  document.querySelectorAll("#live form[data-path]").forEach(restore),
);

for (const form of document.querySelectorAll("form[data-path]")) {
  controlsOf(form).filter(isEdited).forEach(noteEdit); // typed before this script arrived
  restore(form);
  if ("unsaved" in form.dataset) form.closest("details")?.setAttribute("open", "");
}
