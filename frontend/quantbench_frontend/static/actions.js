// Buttons and short forms that make one call to the API, as their data attributes describe it.

import { Problem, post } from "./api.js";
import { labelsIn } from "./labels.js";
import { refresh } from "./live.js";
import { checkForConflicts, isEdited, startSaving } from "./unsaved.js";

const DOUBLE_CLICK_MS = 500;
const NEW_RUN = { method: "POST", path: "runs", then: "/runs/{id}", done: "Run {id} is submitted." };

const sign = document.getElementById("action-done");
const pageProblem = document.getElementById("action-problem");
const underWay = new Set(); // by name, since a live page may replace the button itself

// `send` gives the answer. The button stays busy until the next page has replaced this one.
async function act({ method, path, confirm: question, then, done }, button, message, send) {
  const name = `${method} ${path}`;
  if (underWay.has(name) || (question && !confirm(question))) return;
  const setBusy = (busy) => {
    underWay[busy ? "add" : "delete"](name);
    button.ariaDisabled = busy || null; // unlike `disabled`, it keeps the focus
  };
  // The second half of a double click must find this button, and not one that takes its place.
  const doubleClick = new Promise((resolve) => setTimeout(resolve, DOUBLE_CLICK_MS));
  setBusy(true);
  for (const earlier of [message, pageProblem]) earlier.replaceChildren();
  try {
    const answer = await send();
    await doubleClick;
    if (answer?.secret) {
      await showSecret(button.form, answer.secret);
      return setBusy(false);
    }
    if (done) sessionStorage.setItem("done", filledIn(done, answer));
    addEventListener("pagehide", () => setBusy(false)); // Back can bring this page back
    if (then) location.assign(filledIn(then, answer));
    else location.reload();
  } catch (problem) {
    setBusy(false);
    problem.showIn(message);
    message.scrollIntoView({ block: "nearest" });
    refresh(); // the page being out of date is the usual cause
  }
}

function filledIn(text, values) {
  return text.replace(/{(\w+)}/g, (whole, name) =>
    values?.[name] === undefined ? whole : encodeURIComponent(values[name]),
  );
}

// A reload would lose the secret.
function showSecret(form, secret) {
  form.reset();
  form.querySelector("output").textContent = secret;
  form.querySelector(".secret").hidden = false;
  return refresh();
}

function entryOf({ name, type, value, checked, dataset }) {
  if (type === "checkbox") return [name, checked];
  if ("labels" in dataset) return [name, labelsIn(value)];
  return [name, "optional" in dataset ? value.trim() || null : value];
}

// A change sends only the fields that were edited, so that it undoes nothing saved elsewhere.
async function submit(form) {
  const { method, path } = form.dataset;
  let controls = [...form.querySelectorAll("[name]")];
  if (method === "PATCH") {
    await refresh();
    checkForConflicts(form);
    controls = controls.filter(isEdited);
  }
  const entries = controls.map(entryOf);
  const body = Object.fromEntries(entries.filter(([name]) => !path.includes(`{${name}}`)));
  const markSaved = startSaving(form);
  const sending = post(filledIn(path, Object.fromEntries(entries)), body, { method });
  const answer = await sending.catch((problem) => Promise.reject(withLabel(problem, controls)));
  markSaved();
  return answer;
}

// The API names a key, where the form shows a label.
function withLabel(problem, controls) {
  const control = controls.find(({ name }) => problem.cause.startsWith(`'${name}' `));
  if (!control) return problem;
  control.focus();
  const label = control.labels[0].textContent.trim();
  const rest = problem.cause.slice(`'${control.name}'`.length);
  return new Problem({ cause: `“${label}”${rest}`, remedy: problem.remedy });
}

// On the document, since a live page gains buttons after this script has run.
document.addEventListener("click", ({ target }) => {
  const button = target.closest("button[data-path], button[data-new-run]");
  if (!button) return;
  const { newRun, body = "{}" } = button.dataset;
  const action = newRun ? NEW_RUN : button.dataset;
  const message = button.closest(".finding")?.querySelector(".problem") ?? pageProblem;
  const { method, path } = action;
  act(action, button, message, () => post(path, JSON.parse(newRun ?? body), { method }));
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.dataset.path) return;
  event.preventDefault();
  const [button, message] = ["[type=submit]", ".problem"].map((each) => form.querySelector(each));
  act(form.dataset, button, message, () => submit(form));
});

sign.textContent = sessionStorage.getItem("done");
sessionStorage.removeItem("done");
// It floats over the page, which a reload leaves scrolled to where the button was.
for (const kind of ["pointerdown", "keydown"])
  document.addEventListener(kind, () => sign.replaceChildren());
