// The form that starts a run. The server checks the values; this puts its answer by the right field.

import { Problem, post } from "./api.js";
import { Field, UploadField } from "./fields.js";
import { QuarkField } from "./quark.js";
import { ReadingField } from "./reading.js";

const LIMITS = ["max_drop", "min_agreement", "min_sqnr_db", "max_latency_ms"];
const READING = ["pictures", "table", "classes", "metric"];
const LISTS = ["batch_sizes", "threads", "concurrency"];

const form = document.getElementById("new-run");
const button = form.querySelector("[type=submit]");
const fields = Object.fromEntries([
  ...["model", "data", "calibration"].map((name) => [name, new UploadField(name)]),
  ["reading", new ReadingField("reading", preview)],
  ["quark", new QuarkField("quark")],
  ...["variants", "runtimes", ...LISTS, "axes", ...LIMITS, "further", "run"].map((name) => [
    name,
    new Field(name),
  ]),
]);

// A word goes as it was typed, so that the server can quote it.
function numbersIn(text) {
  const words = text.split(/[\s,]+/).filter(Boolean);
  return words.map((word) => (/^-?\d+$/.test(word) ? Number(word) : word));
}

function axesIn(text) {
  const axes = text.split(";").filter((part) => part.trim());
  const pairs = axes.map((part) => part.split(/[:=](?=[^:=]*$)/));
  return Object.fromEntries(pairs.map(([name, sizes = ""]) => [name.trim(), numbersIn(sizes)]));
}

function readSpec() {
  const values = new FormData(form);
  const filled = (names, read) =>
    Object.fromEntries(
      names.filter((name) => values.get(name)).map((name) => [name, read(values.get(name))]),
    );
  return {
    variants: values.getAll("variants"),
    runtimes: values.getAll("runtimes"),
    sweep: { ...filled(LISTS, numbersIn), ...filled(["axes"], axesIn) },
    ...filled(LIMITS, Number),
    ...fields.reading.settings,
  };
}

async function withFurtherSettings(spec) {
  const text = fields.further.control.value;
  if (!text.trim()) return spec;
  try {
    const further = (await post("imports/spec", new Blob([text]))).spec;
    return { ...spec, ...further, sweep: { ...spec.sweep, ...further.sweep } };
  } catch (problem) {
    throw Object.assign(problem, { field: fields.further });
  }
}

function lacking(name, cause, remedy) {
  return Object.assign(new Problem({ cause, remedy }), { field: fields[name] });
}

// A problem names a data set by its name, and a setting by its key.
function fieldAtFault({ code, cause }, data, calibration) {
  const names = (upload) => upload && cause.startsWith(`'${upload.name}'`);
  if (code === "bad-model") return fields.model;
  if (code === "bad-data")
    return names(calibration) && !names(data) ? fields.calibration : fields.data;
  const key = cause.match(/^The spec's (?:sweep\.)?(\w+)/)?.[1];
  return READING.includes(key) ? fields.reading : (fields[key] ?? fields.run);
}

async function preview() {
  if (fields.model.isEmpty || fields.data.isEmpty)
    throw lacking("reading", "There is nothing to preview.", "Choose a model and data first.");
  const [model, data] = await Promise.all([fields.model.stored(), fields.data.stored()]);
  const spec = fields.reading.settings;
  return post("runs/preview", { model_id: model.id, data_id: data.id, spec });
}

async function startRun() {
  const spec = await withFurtherSettings(readSpec());
  if (fields.model.isEmpty)
    throw lacking("model", "There is no model to run.", "Choose a file, or type a hub name.");
  if (!spec.runtimes.length)
    throw lacking("runtimes", "No runtime is ticked.", "Tick at least one.");
  spec.variants.push(...(await fields.quark.variants()));
  const [model, data, calibration] = await Promise.all(
    [fields.model, fields.data, fields.calibration].map((field) => field.stored()),
  );
  const ids = { model_id: model.id, data_id: data?.id, calibration_id: calibration?.id };
  try {
    return await post("runs", { ...ids, spec });
  } catch (problem) {
    throw Object.assign(problem, { field: fieldAtFault(problem, data, calibration) });
  }
}

function setBusy(busy) {
  button.disabled = busy;
  button.textContent = busy ? "Starting…" : "Start run";
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  for (const field of Object.values(fields)) field.clearProblem();
  setBusy(true);
  try {
    const run = await startRun();
    location.assign(`/runs/${run.id}`);
  } catch (problem) {
    setBusy(false);
    problem.field.showProblem(problem);
    problem.field.focus();
  }
});

// The Back button can bring this page back as it was left.
addEventListener("pageshow", () => setBusy(false));
