// The form's fields: each can show a problem, and some upload a file.

import { Problem, post } from "./api.js";
import { element } from "./dom.js";
import { tarOf } from "./tar.js";

const TABLE_FORMAT = ["delimiter", "encoding", "header"];
const STOPPED = {
  cause: "The upload was stopped.",
  remedy: "Start the run again when you are ready.",
};

export class Field {
  constructor(name) {
    this.element = document.querySelector(`[data-field="${name}"]`);
    this.control = this.element.querySelector(":is(input, textarea, button, a):not(:disabled)");
    this.message = this.element.querySelector(".problem");
    this.element.addEventListener("input", () => this.clearProblem());
  }

  showProblem(problem) {
    problem.showIn(this.message);
    this.control.setAttribute("aria-invalid", "true");
  }

  clearProblem() {
    this.message.replaceChildren();
    this.control.removeAttribute("aria-invalid");
  }

  focus() {
    this.element.closest("details")?.setAttribute("open", "");
    this.control.focus({ preventScroll: true });
    this.element.scrollIntoView({ block: "center" });
  }
}

// Holds a new file or folder with the name to store it under, a hub name, or an earlier upload.
export class UploadField extends Field {
  #upload = null; // kept, so that correcting another field does not send this file again
  #sentTo = ""; // the route of that upload, with its query
  #file = null;
  #sending = new AbortController();

  constructor(name) {
    super(name);
    this.key = name;
    this.name = this.element.querySelector(".naming input");
    this.earlier = this.element.querySelector("select");
    this.progress = this.element.querySelector("progress");
    this.status = this.element.querySelector("[role=status]");
    this.hub = this.element.querySelector(".hub");
    const folder = element("input", { type: "file", webkitdirectory: true });

    this.control.addEventListener("change", () => this.#choose(this.control.files[0]));
    this.element.querySelector(".folder").addEventListener("click", () => folder.click());
    folder.addEventListener("change", () => {
      const files = [...folder.files];
      const name = files[0]?.webkitRelativePath.split("/")[0];
      this.#choose(name && new File([tarOf(files)], `${name}.tar`));
      folder.value = "";
    });
    this.hub?.addEventListener("input", () => {
      this.earlier.value = "";
      this.#forgetUpload();
    });
    this.earlier.addEventListener("change", () => this.hub && (this.hub.value = ""));
    this.name.addEventListener("input", () => this.#forgetUpload());
    this.element.querySelector(".remove").addEventListener("click", () => {
      this.control.value = "";
      this.#choose(null);
      this.control.focus();
    });
  }

  get isEmpty() {
    return !this.#file && !this.hub?.value.trim() && !this.earlier.value;
  }

  // What is known of it before it is uploaded.
  get facts() {
    if (this.#file) return { name: this.name.value, size: this.#file.size };
    if (this.hub?.value.trim()) return { name: this.hub.value.trim().split(/[/:]/).pop() };
    const { name, size } = this.earlier.selectedOptions[0].dataset;
    return { name, size: size && Number(size) };
  }

  // Uploads the file if need be. Gives the id and name that the server knows it by, or null.
  // A table is read as it is uploaded, so it goes again if the spec says to read it otherwise.
  async stored({ table = {} } = {}) {
    if (this.isEmpty) return null;
    const file = this.#file;
    if (file) {
      const query = new URLSearchParams({ name: this.name.value, filename: file.name });
      const { resource } = this.element.dataset;
      for (const key of resource === "datasets" ? TABLE_FORMAT : [])
        if (key in table) query.set(key, table[key]);
      const route = `${resource}?${query}`;
      if (route !== this.#sentTo) this.#forgetUpload();
      this.#sentTo = route;
      return (this.#upload ??= this.#send(route, file));
    }
    if (this.hub?.value.trim()) {
      const query = new URLSearchParams({ reference: this.hub.value });
      return (this.#upload ??= this.#send(`models/hub?${query}`));
    }
    const { name, decoder } = this.earlier.selectedOptions[0].dataset;
    return { id: Number(this.earlier.value), name, summary: { decoder: decoder !== undefined } };
  }

  #choose(file) {
    this.#file = file;
    const filename = file?.name ?? "";
    this.#forgetUpload();
    this.clearProblem();
    this.earlier.value = "";
    this.name.value = filename.replace(/\.[^.]*$/, "");
    this.element.classList.toggle("has-file", Boolean(filename));
    this.element.querySelector(".chosen b").textContent = filename;
    this.element.dispatchEvent(new Event("input", { bubbles: true }));
  }

  #forgetUpload() {
    this.#sending.abort();
    this.#upload = null;
    this.#showStatus("");
  }

  async #send(route, file) {
    const { signal } = (this.#sending = new AbortController());
    const onProgress = (sent) => file && this.#showProgress(sent);
    if (file) this.#showProgress(0);
    else this.#showStatus("Downloading and exporting…");
    this.element.scrollIntoView({ block: "nearest" });
    try {
      const stored = await post(route, file, { signal, onProgress });
      const said = [`Stored as ${stored.name} v${stored.version}`, ...(stored.warnings ?? [])];
      this.#showStatus(said.join(". "));
      return stored;
    } catch (failure) {
      const problem = signal.aborted ? new Problem(STOPPED) : failure;
      this.#forgetUpload(); // so that the next try sends it again
      this.showProblem(problem);
      throw Object.assign(problem, { field: this.key });
    }
  }

  #showProgress(sent) {
    this.#showStatus(sent < 1 ? `Uploading, ${Math.floor(100 * sent)}%` : "Checking…");
    this.progress.hidden = false;
    this.progress.value = sent;
  }

  #showStatus(text) {
    this.progress.hidden = true;
    this.status.textContent = text;
    if (this.hub) this.element.querySelector(".hub-status").textContent = this.#file ? "" : text;
  }
}
