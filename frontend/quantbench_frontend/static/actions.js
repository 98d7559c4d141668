// Buttons and short forms that make one call to the API, as their data attributes describe it.

import { post } from "./api.js";

const sign = document.getElementById("action-done");
sign.textContent = sessionStorage.getItem("done");
sessionStorage.removeItem("done");
// It floats over the page, which a reload leaves scrolled to where the button was.
for (const kind of ["pointerdown", "keydown"])
  document.addEventListener(kind, () => sign.replaceChildren());

async function act(source, body, button, message) {
  const { method, path, confirm: question, then, done } = source.dataset;
  if (question && !confirm(question)) return;
  message.replaceChildren();
  button.disabled = true;
  try {
    const answer = await post(filledIn(path, body), body, { method });
    if (answer?.secret) return await showSecret(source, answer.secret);
    if (done) sessionStorage.setItem("done", done);
    if (then) location.assign(then.replace("{id}", answer?.id));
    else location.reload();
  } catch (problem) {
    problem.showIn(message);
    message.scrollIntoView({ block: "nearest" });
  } finally {
    button.disabled = false;
  }
}

// A field that the path names goes there, and not in the body.
function filledIn(path, body) {
  return path.replace(/{(\w+)}/, (_, name) => {
    const value = body[name];
    delete body[name];
    return encodeURIComponent(value);
  });
}

// A reload would lose the secret, so only the list that has gained a row is fetched again.
async function showSecret(form, secret) {
  form.reset();
  form.querySelector("output").textContent = secret;
  form.querySelector(".secret").hidden = false;
  const html = await fetch(location.origin + location.pathname + location.search).then(
    (response) => response.text(),
    () => "",
  );
  const fresh = new DOMParser().parseFromString(html, "text/html").getElementById(form.dataset.list);
  if (fresh) document.getElementById(fresh.id).replaceWith(fresh);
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
