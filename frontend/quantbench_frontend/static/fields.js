// The form's fields: each can show a problem, and some upload a file.

import { Problem, post } from "./api.js";

const STOPPED = {
  cause: "The upload was stopped.",
  remedy: "Start the run again when you are ready.",
};

export class Field {
  constructor(name) {
    this.element = document.querySelector(`[data-field="${name}"]`);
    this.control = this.element.querySelector(":is(input, textarea, button):enabled");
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

// Holds a new file with the name to store it under, or an earlier upload.
export class UploadField extends Field {
  #upload = null; // kept, so that correcting another field does not send this file again
  #sending = new AbortController();

  constructor(name) {
    super(name);
    this.name = this.element.querySelector(".naming input");
    this.earlier = this.element.querySelector("select");
    this.progress = this.element.querySelector("progress");
    this.status = this.element.querySelector("[role=status]");

    this.control.addEventListener("change", () => this.#showFile());
    this.name.addEventListener("input", () => this.#forgetUpload());
    this.element.querySelector("button").addEventListener("click", () => {
      this.control.value = "";
      this.#showFile();
      this.control.focus();
    });
  }

  get isEmpty() {
    return !this.control.files.length && !this.earlier.value;
  }

  // Uploads the file if need be. Gives the id and name that the server knows it by, or null.
  async stored() {
    if (this.isEmpty) return null;
    const [file] = this.control.files;
    if (file) return (this.#upload ??= this.#send(file));
    return { id: Number(this.earlier.value), name: this.earlier.selectedOptions[0].dataset.name };
  }

  #showFile() {
    const filename = this.control.files[0]?.name ?? "";
    this.#forgetUpload();
    this.clearProblem();
    this.earlier.value = "";
    this.name.value = filename.replace(/\.[^.]*$/, "");
    this.element.classList.toggle("has-file", Boolean(filename));
    this.element.querySelector(".chosen b").textContent = filename;
  }

  #forgetUpload() {
    this.#sending.abort();
    this.#upload = null;
    this.#showStatus("");
  }

  async #send(file) {
    const { signal } = (this.#sending = new AbortController());
    const query = new URLSearchParams({ name: this.name.value, filename: file.name });
    const onProgress = (sent) => this.#showProgress(sent);
    this.#showProgress(0);
    this.element.scrollIntoView({ block: "nearest" });
    try {
      const stored = await post(`${this.element.dataset.resource}?${query}`, file, {
        signal,
        onProgress,
      });
      this.#showStatus(`Stored as ${stored.name} v${stored.version}`);
      return stored;
    } catch (failure) {
      const problem = signal.aborted ? new Problem(STOPPED) : failure;
      this.#forgetUpload(); // so that the next try sends it again
      this.showProblem(problem);
      throw Object.assign(problem, { field: this });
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
  }
}
