// The Models page's form, which uploads without starting a run.

import { Problem } from "./api.js";
import { UploadField } from "./upload-field.js";

const NOTHING = new Problem({ cause: "There is nothing to upload.", remedy: "Choose a model or data." });

const form = document.getElementById("uploading");
const button = form.querySelector("[type=submit]");
const fields = ["model", "data"].map((key) => new UploadField(key));
const chosen = () => fields.filter((field) => !field.isEmpty);

// Whether all were stored. A file that is chosen meanwhile goes too, since the page is then left.
async function storeAll() {
  const stores = chosen().map((field) =>
    field.stored().catch((problem) => {
      field.showProblem(problem);
      field.focus();
    }),
  );
  if (!(await Promise.all(stores)).every(Boolean)) return false;
  return chosen().every((field) => field.facts.id) || storeAll();
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  for (const field of fields) field.clearProblem();
  if (!chosen().length) return fields[0].showProblem(NOTHING);
  button.disabled = true;
  button.disabled = await storeAll();
  if (!button.disabled) return;
  const signs = chosen().flatMap(({ facts }) => [`Stored as ${facts.title}.`, ...facts.warnings]);
  sessionStorage.setItem("done", signs.join(" "));
  location.assign(location.pathname); // the first page, with no search, is where they show
});

// The Back button can bring this page back as it was left.
addEventListener("pageshow", () => (button.disabled = false));
