// The form that starts a run. The server checks the values; this puts its answer by the right field.

import { Problem, post } from "./api.js";
import { isYaml, readDraft, switchForm, unfoldWhatIsSet } from "./draft.js";
import { Field, UploadField } from "./fields.js";
import { suitModel } from "./model-defaults.js";
import { QuarkField } from "./quark.js";
import { ReadingField } from "./reading.js";

const READING = ["pictures", "sound", "table", "classes", "metric", "task"];
const PAUSE_MS = 300;

const form = document.getElementById("new-run");
const button = form.querySelector("[type=submit]");
const switcher = document.getElementById("switch");
const fields = {
  model: new UploadField("model"),
  data: new UploadField("data"),
  calibration: new UploadField("calibration"),
  reading: new ReadingField("reading", preview),
  quark: new QuarkField("quark"),
};
for (const { dataset } of form.querySelectorAll("[data-field]"))
  fields[dataset.field] ??= new Field(dataset.field);

// A problem names its field, or else a data set by its name, or a setting by its key.
function fieldAtFault({ field, code, cause }) {
  const names = ({ facts }) => facts.name && cause.startsWith(`'${facts.name}'`);
  if (field) return fields[field];
  if (code === "bad-model") return fields.model;
  if (code === "bad-data")
    return names(fields.calibration) && !names(fields.data) ? fields.calibration : fields.data;
  const key = cause.match(/^The spec's (?:sweep\.)?(\w+)/)?.[1];
  if (key && isYaml()) return fields.yaml;
  return READING.includes(key) ? fields.reading : (fields[key] ?? fields.run);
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
    field.focus();
    return false;
  }
}

async function preview() {
  if (fields.model.isEmpty || fields.data.isEmpty)
    throw new Problem({ cause: "There is nothing to preview.", remedy: "Choose a model and data." });
  const { spec } = await readDraft();
  const [model, data] = await Promise.all([fields.model.stored(), fields.data.stored(spec)]);
  return post("runs/preview", { model_id: model.id, data_id: data.id, spec });
}

async function startRun() {
  if (fields.model.isEmpty) {
    const remedy = "Choose a file, or type a hub name.";
    throw new Problem({ cause: "There is no model to run.", remedy, field: "model" });
  }
  let { spec } = await readDraft(); // first, so that no typing mistake waits for an upload
  const [model, data, calibration] = await Promise.all(
    [fields.model, fields.data, fields.calibration].map((field) => field.stored(spec)),
  );
  if (model.summary.decoder && !isYaml()) {
    suitModel(model);
    const draft = await readDraft();
    // In full, since a spec that left them out would get a language model's default.
    const batch_sizes = draft.fields["sweep.batch_sizes"];
    spec = { ...draft.spec, sweep: { ...draft.spec.sweep, batch_sizes } };
  }
  const ids = { model_id: model.id, data_id: data?.id, calibration_id: calibration?.id };
  const run = await post("runs", { ...ids, spec });
  location.assign(`/runs/${run.id}`);
}

let latestEstimate;

function estimateSoon() {
  clearTimeout(latestEstimate);
  const own = setTimeout(async () => {
    const draft = !fields.model.isEmpty && (await readDraft(fields.model.facts).catch(() => {}));
    if (own === latestEstimate)
      document.getElementById("estimate").textContent = draft?.estimate ?? "";
  }, PAUSE_MS);
  latestEstimate = own;
}

function setBusy(busy) {
  button.disabled = busy;
  button.textContent = busy ? "Starting…" : "Start run";
}

// Of a new file or a name on the hub, it is only known once the server has read it.
async function suitEarlierUpload() {
  suitModel(fields.model.earlier.value ? await fields.model.stored() : null);
}

form.addEventListener("input", estimateSoon);
fields.model.element.addEventListener("input", suitEarlierUpload);

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  setBusy(true);
  setBusy(await attempt(startRun));
});

switcher.addEventListener("click", async () => {
  await attempt(switchForm);
  switcher.textContent = isYaml() ? "Edit as a form" : "Edit as YAML";
});

// The Back button can bring this page back as it was left.
addEventListener("pageshow", () => setBusy(false));

if (fields.model.earlier.value) suitEarlierUpload();
unfoldWhatIsSet();
estimateSoon();
