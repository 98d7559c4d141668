// The form's settings, as fields or as YAML. The server turns each into the other, and into a spec.

import { Problem, post } from "./api.js";
import { unfold } from "./fields.js";

const form = document.getElementById("new-run");
const yaml = document.getElementById("yaml");
const controls = [...form.querySelectorAll("[name]")].filter((control) => control !== yaml);
let alike = {}; // the fields and the YAML, when they last stood for the same spec

export const isYaml = () => form.classList.contains("shows-yaml");

export function readSettings() {
  const fields = {};
  for (const { name, type, value, checked } of controls) {
    if (type !== "checkbox") fields[name] = value;
    else if (checked) (fields[name] ??= []).push(value);
  }
  return { fields, yaml: yaml.value, showsYaml: isYaml() };
}

export function fillSettings({ fields, yaml: text, showsYaml }) {
  for (const control of controls) {
    const value = fields[control.name];
    if (control.type !== "checkbox") control.value = value ?? control.value;
    else if (!control.disabled) control.checked = value?.includes(control.value);
  }
  yaml.value = text;
  form.classList.toggle("shows-yaml", showsYaml);
  document.getElementById("switch").textContent = showsYaml ? "Edit as a form" : "Edit as YAML";
  unfoldWhatIsSet();
}

// So that no setting takes effect unseen.
export function unfoldWhatIsSet() {
  for (const control of controls) {
    const { type, checked, value, dataset } = control;
    if (type === "checkbox" ? checked : value !== (dataset.usual ?? "")) unfold(control);
  }
  form.querySelectorAll(".upload:not(.is-empty)").forEach(unfold);
}

// Gives the spec, its fields, its YAML and an estimate; or throws a Problem.
// `model` has the model's facts, and `brought` those of each variant that was made elsewhere.
export async function readDraft(model = {}, brought = []) {
  const { fields, yaml: text, showsYaml } = readSettings();
  const draft = await post("/draft", {
    fields,
    [showsYaml ? "yaml" : "hidden_yaml"]: text,
    model_name: model.name,
    model_bytes: model.size,
    brought: brought.map(({ name = "", id }) => ({ name, model_id: id })),
  });
  if (draft.problem) throw new Problem(draft.problem);
  return draft;
}

// What has not been edited since the last switch comes back exactly as it was typed.
export async function switchForm() {
  const typed = readSettings();
  const [shown, other] = typed.showsYaml ? ["yaml", "fields"] : ["fields", "yaml"];
  const same = (one, two) => JSON.stringify(one) === JSON.stringify(two);
  const source = same(typed[shown], alike[shown]) ? alike : await readDraft();
  if (!same(typed, readSettings())) return isYaml() === typed.showsYaml && switchForm();
  fillSettings({ ...typed, [other]: source[other], showsYaml: !typed.showsYaml });
  alike = readSettings();
}

// `values` has what Further settings put in the place of each field's own value.
export function showOverridden(values) {
  for (const control of controls) {
    const note = control.parentElement.querySelector(":scope > .overridden");
    const value = values[control.name];
    if (!note) continue;
    note.textContent = value === undefined ? "" : `Further settings override this: ${value || "none"}.`;
    if (value !== undefined && !note.dataset.seen) unfold(control);
    note.dataset.seen = value === undefined ? "" : "yes";
  }
}

// The control for a path in a spec, such as sweep.batch_sizes[1], unless another one overrides it.
export function controlFor(path) {
  const control = controls.find(({ name }) => `${path}.`.replaceAll("[", ".").startsWith(`${name}.`));
  const isUsed = control && !control.parentElement.querySelector(":scope > .overridden:not(:empty)");
  return isUsed ? control : null;
}
