// Buttons and short forms that make one call to the API, as their data attributes describe it.

import { post } from "./api.js";

async function act(source, body, button, message) {
  const { method, path, confirm: question, then } = source.dataset;
  if (question && !confirm(question)) return;
  message.replaceChildren();
  button.disabled = true;
  try {
    const answer = await post(path, body, { method });
    if (answer?.secret) showSecret(source, answer.secret);
    else if (then) location.assign(then.replace("{id}", answer?.id));
    else location.reload();
  } catch (problem) {
    problem.showIn(message);
    message.scrollIntoView({ block: "nearest" });
  } finally {
    button.disabled = false;
  }
}

function showSecret(form, secret) {
  form.reset();
  form.querySelector("output").textContent = secret;
  form.querySelector(".secret").hidden = false;
}

// A line with no "=" gets an empty value, which the server explains.
function pairsIn(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  return lines.map((line) => line.match(/([^=]*)=?(.*)/).slice(1).map((part) => part.trim()));
}

function entryOf({ name, type, value, defaultValue, checked, dataset }) {
  if (type === "checkbox") return [name, checked];
  if ("pairs" in dataset)
    return [name, value === defaultValue ? null : Object.fromEntries(pairsIn(value))];
  return [name, "optional" in dataset ? value.trim() || null : value];
}

// On the document, since a live page gains buttons after this script has run.
document.addEventListener("click", ({ target }) => {
  const button = target.closest("button[data-path]");
  if (!button) return;
  const body = JSON.parse(button.dataset.body ?? "{}");
  act(button, body, button, document.getElementById("action-problem"));
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.dataset.path) return;
  event.preventDefault();
  const body = Object.fromEntries([...form.querySelectorAll("[name]")].map(entryOf));
  act(form, body, form.querySelector("[type=submit]"), form.querySelector(".problem"));
});
