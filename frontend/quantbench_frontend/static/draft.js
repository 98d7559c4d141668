// The form's settings, as fields or as YAML. The server turns each into the other, and into a spec.

import { Problem, post } from "./api.js";

const form = document.getElementById("new-run");
const yaml = document.getElementById("yaml");
const controls = [...form.querySelectorAll("[name]")].filter((control) => control !== yaml);

export const isYaml = () => form.classList.contains("shows-yaml");

function readFields() {
  const fields = {};
  for (const { name, type, value, checked } of controls) {
    if (type !== "checkbox") fields[name] = value;
    else if (checked) (fields[name] ??= []).push(value);
  }
  return fields;
}

function fillFields(fields) {
  for (const control of controls) {
    if (control.type === "checkbox") control.checked = fields[control.name].includes(control.value);
    else control.value = fields[control.name];
  }
  form.querySelector(".imported").replaceChildren(); // its recipe is among the further settings now
  unfoldWhatIsSet();
}

// So that no setting takes effect unseen.
export function unfoldWhatIsSet() {
  for (const control of form.querySelectorAll(".more :checked, #further")) {
    if (control.value) control.closest("details").open = true;
  }
}

// Gives the spec, its fields, its YAML and an estimate; or throws a Problem.
export async function readDraft({ name, size } = {}) {
  const typed = isYaml() ? { yaml: yaml.value } : { fields: readFields() };
  const draft = await post("/draft", { ...typed, model_name: name, model_bytes: size });
  if (draft.problem) throw new Problem(draft.problem);
  return draft;
}

export async function switchForm() {
  const draft = await readDraft();
  if (isYaml()) fillFields(draft.fields);
  else yaml.value = draft.yaml;
  form.classList.toggle("shows-yaml");
}
