// The form that starts a run. The server checks the values; this puts its answer by the right field.

import { Problem, post } from "./api.js";
import * as settings from "./draft.js";
import { Field } from "./fields.js";
import { clearForm, isLinkedWith, keepForm, keepOnlyForBack, keptForm } from "./kept-form.js";
import { suitModel, touched } from "./model-defaults.js";
import { QuarkField } from "./quark.js";
import { READING, ReadingField } from "./reading.js";
import { UploadField } from "./upload-field.js";

const PAUSE_MS = 300;
const DONE_TYPING_MS = 1500;

const form = document.getElementById("new-run");
const button = form.querySelector("[type=submit]");
const [model, data, calibration] = ["model", "data", "calibration"].map((key) => new UploadField(key));
// Under the model's own name, a variant would become that model's newest version.
const besideTheModel = (name) => ([model.facts.name, "model"].includes(name) ? `${name}-variant` : name);
const variantFiles = [...form.querySelectorAll(".brought [data-field]")].map(
  ({ dataset }) => new UploadField(dataset.field, besideTheModel),
);
const uploads = [model, data, calibration, ...variantFiles];
const [reading, quark] = [new ReadingField("reading"), new QuarkField("quark")];
const fields = { reading, quark, ...Object.fromEntries(uploads.map((field) => [field.key, field])) };
for (const { dataset } of form.querySelectorAll("[data-field]"))
  fields[dataset.field] ??= new Field(dataset.field);

let lastEdit = 0;
let refreshing; // the timer
let previewing = false; // while its uploads are under way
let filesByVariant = {};

async function readDraft() {
  const brought = variantFiles.filter((field) => !field.isEmpty);
  const draft = await settings.readDraft(model.facts, brought.map((field) => field.facts));
  filesByVariant = Object.fromEntries(draft.brought.map((name, place) => [name, brought[place]]));
  settings.showOverridden(draft.overridden);
  return draft;
}

// A problem names its field, or else a data set or a variant by its name, or a setting by its path.
function fieldAtFault(problem) {
  const { field, code, cause } = problem;
  const names = ({ facts }) => facts.name && cause.startsWith(`'${facts.name}'`);
  if (field) return fields[field];
  if (code === "not-found") return fieldOfDeleted(problem) ?? fields.run;
  if (code === "bad-model") return filesByVariant[cause.match(/^The file of '(.*?)'/)?.[1]] ?? model;
  if (code === "bad-data") return names(calibration) && !names(data) ? calibration : data;
  const [start, path] = cause.match(/^The spec's ([\w.[\]]+)/) ?? [];
  if (!path) return fields.run;
  if (settings.isYaml()) return fields.yaml;
  const control = settings.controlFor(path);
  if (!control) {
    const isOfReading = READING.includes(path.split(".")[0]) && !fields.further.control.value;
    return isOfReading ? reading : fields.further;
  }
  if (control.type !== "checkbox") {
    const label = control.labels[0].firstChild.textContent.trim();
    Object.assign(problem, { control, cause: label + cause.slice(start.length) });
  }
  return fields[control.closest("[data-field]").dataset.field];
}

// An earlier upload can be deleted while the form still has it.
function fieldOfDeleted(problem) {
  const [, noun, id] = problem.cause.match(/no (model|data set) with the id (\d+)/) ?? [];
  const candidates = noun === "model" ? [model, ...variantFiles] : [data, calibration];
  const field = candidates.find(({ facts }) => facts.id === Number(id));
  if (!field) return null;
  const remedy = "Choose another, or upload it again.";
  Object.assign(problem, { cause: `'${field.facts.name}' has been deleted.`, remedy });
  return field;
}

// Whether `work` went well. If not, its problem is shown.
async function attempt(work) {
  for (const field of Object.values(fields)) field.clearProblem();
  try {
    await work();
    return true;
  } catch (problem) {
    const field = fieldAtFault(problem);
    field.showProblem(problem);
    field.focus(problem.control);
    return false;
  }
}

// Stores those uploads, and gives the request for the form as it stands when that has ended.
async function requestWith(needed) {
  const edit = lastEdit;
  if (model.isEmpty) {
    const remedy = "Choose a file, or type a hub name.";
    throw new Problem({ cause: "There is no model to run.", remedy, field: "model" });
  }
  const early = await readDraft(); // first, so that no typing mistake waits for an upload
  await Promise.all(needed.map((field) => field.stored(early.spec)));
  const { spec } = await readDraft();
  if (edit === lastEdit) return { model_id: model.facts.id, data_id: data.facts.id, spec };
  while (performance.now() < lastEdit + DONE_TYPING_MS)
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  return requestWith(needed);
}

async function startRun() {
  const request = await requestWith(uploads);
  const run = await post("runs", { ...request, calibration_id: calibration.facts.id });
  const warnings = uploads.flatMap((field) => field.facts.warnings ?? []);
  if (warnings.length) sessionStorage.setItem("done", warnings.join(" "));
  keepOnlyForBack(contents());
  location.assign(`/runs/${run.id}`);
}

async function preview() {
  reading.clear("Reading…");
  previewing = true;
  try {
    if (model.isEmpty || data.isEmpty) {
      const remedy = "Choose a model and data.";
      throw new Problem({ cause: "There is nothing to preview.", remedy, field: "reading" });
    }
    await reading.preview(await requestWith([model, data]));
    reading.shown.firstChild?.scrollIntoView?.({ block: "nearest" });
  } catch (problem) {
    reading.shown.replaceChildren();
    throw problem;
  } finally {
    previewing = false;
  }
}

// The estimate, the overridden fields and the preview follow the form. Nothing is uploaded for them.
function refreshSoon() {
  clearTimeout(refreshing);
  const own = (refreshing = setTimeout(async () => {
    const draft = await readDraft().catch(() => null);
    if (own !== refreshing) return;
    document.getElementById("estimate").textContent = (!model.isEmpty && draft?.estimate) || "";
    if (draft && [model, data].every((field) => field.isStoredFor(draft.spec))) refreshPreview(draft.spec);
    else reading.clear(previewing ? "Reading…" : "");
  }, PAUSE_MS));
}

function refreshPreview(spec) {
  const request = { model_id: model.facts.id, data_id: data.facts.id, spec };
  if (!reading.isBehind(request)) return;
  for (const field of [model, data, reading]) field.clearProblem();
  reading.preview(request).catch((problem) => fieldAtFault(problem).showProblem(problem));
}

function contents() {
  const kept = Object.fromEntries(uploads.map((field) => [field.key, field.kept]));
  return { settings: settings.readSettings(), touched, uploads: kept };
}

// The upload that a link from Models names joins those that were kept.
function withLinked(kept) {
  const linked = {};
  for (const field of [model, data]) if (isLinkedWith(field.key)) linked[field.key] = field.kept;
  if (isLinkedWith("variant")) {
    const variant = variantFiles[0].kept;
    const hasRoom = ({ id, lost, hub }) => id === variant.id || !(id || lost || hub);
    linked[(variantFiles.find(({ key }) => hasRoom(kept[key])) ?? variantFiles.at(-1)).key] = variant;
  }
  return { ...kept, ...linked };
}

function restore(kept) {
  const chosen = withLinked(kept.uploads);
  for (const field of uploads) field.kept = chosen[field.key];
  Object.assign(touched, kept.touched);
  settings.fillSettings(kept.settings);
  document.getElementById("restored").hidden = false;
  quark.import();
  if (["model", "data", "variant"].some(isLinkedWith)) keepForm(contents());
}

function setBusy(busy) {
  button.disabled = busy;
  button.textContent = busy ? "Starting…" : "Start run";
}

function changed() {
  keepForm(contents());
  refreshSoon();
}

for (const kind of ["input", "stored"]) model.element.addEventListener(kind, () => suitModel(model.facts));
form.addEventListener("stored", () => keepForm(contents()));
form.addEventListener("input", () => {
  lastEdit = performance.now();
  changed();
});

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  setBusy(true);
  setBusy(await attempt(startRun));
});

// A run can take hours, so only its button starts it.
form.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !event.target.matches("input:not([type=file]), select")) return;
  event.preventDefault();
  if (reading.element.contains(event.target)) attempt(preview);
});

reading.control.addEventListener("click", () => attempt(preview));
document.getElementById("clear").addEventListener("click", clearForm);
document.getElementById("switch").addEventListener("click", async () => {
  if (await attempt(settings.switchForm)) changed();
});

// The Back button can bring this page back as it was left.
addEventListener("pageshow", () => setBusy(false));

// Another tab may have uploaded something.
addEventListener("focus", async () => {
  const html = await fetch(location.origin + location.pathname).then(
    (response) => response.text(),
    () => "",
  );
  const page = new DOMParser().parseFromString(html, "text/html");
  for (const field of uploads) field.offerThoseOf(page);
});

if (keptForm()) restore(keptForm());
suitModel(model.facts);
settings.unfoldWhatIsSet();
refreshSoon();
