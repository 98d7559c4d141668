// The Models page's forms, which upload without starting a run.

import { Problem } from "./api.js";
import { UploadField } from "./upload-field.js";

for (const form of document.querySelectorAll("form.uploading")) {
  const field = new UploadField(form.querySelector("[data-field]").dataset.field);
  const button = form.querySelector("[type=submit]");
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    field.clearProblem();
    button.disabled = true;
    try {
      const stored = await field.stored();
      if (!stored) throw new Problem({ cause: "There is nothing to upload.", remedy: "Choose a file." });
      sessionStorage.setItem("done", [`Stored as ${stored.title}.`, ...stored.warnings].join(" "));
      location.assign(location.pathname); // the first page, with no search, is where it shows
    } catch (problem) {
      button.disabled = false;
      field.showProblem(problem);
      field.focus();
    }
  });
}
