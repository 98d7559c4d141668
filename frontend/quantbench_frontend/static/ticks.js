// The runs that are ticked for a comparison, on whichever page or search they were found.

import { recall, remember } from "./storage.js";

const form = document.getElementById("live");
const summary = document.getElementById("ticked");
const ticked = () => recall("ticked") ?? [];

function show() {
  const ids = ticked();
  for (const box of form.querySelectorAll("[name=run]")) box.checked = ids.includes(box.value);
  summary.hidden = !ids.length;
  const words = `Ticked: ${ids.length > 1 ? "runs" : "run"} ${ids.join(", ")}.`;
  if (summary.firstElementChild.textContent !== words) summary.firstElementChild.textContent = words;
}

function tick(ids) {
  remember("ticked", [...new Set(ids)].sort((one, other) => one - other));
  show();
}

form.addEventListener("change", ({ target: { value, checked } }) => {
  tick(checked ? [...ticked(), value] : ticked().filter((id) => id !== value));
});

form.addEventListener("formdata", ({ formData }) => {
  formData.delete("run");
  for (const id of ticked()) formData.append("run", id);
});

summary.querySelector("button").addEventListener("click", () => tick([]));
document.addEventListener("refreshed", show);
addEventListener("pageshow", show);
// With any that were ticked before this script arrived.
tick([...ticked(), ...[...form.querySelectorAll(":checked")].map(({ value }) => value)]);
