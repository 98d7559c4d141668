// The buttons that try a finding's remedy in a new run.

import { post } from "./api.js";

// On the document, since the result arrives after this script has run.
document.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-new-run]");
  if (!button) return;
  button.disabled = true;
  try {
    const run = await post("runs", JSON.parse(button.dataset.newRun));
    location.assign(`/runs/${run.id}`);
  } catch (problem) {
    problem.showIn(button.closest(".finding").querySelector(".problem"));
  } finally {
    button.disabled = false;
  }
});
