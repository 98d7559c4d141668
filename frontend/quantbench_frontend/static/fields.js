// The form's fields: each can show a problem, and some upload a file.

import { post } from "./api.js";

export class Field {
  constructor(name) {
    this.element = document.querySelector(`[data-field="${name}"]`);
    this.control = this.element.querySelector(":is(input, button):enabled");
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

// Holds a new file or an earlier upload. A file is sent at once, so a bad one is refused at once.
export class UploadField extends Field {
  #upload = null; // a promise of the chosen file's upload
  #sending = new AbortController();

  constructor(name) {
    super(name);
    this.earlier = this.element.querySelector("select");
    this.progress = this.element.querySelector("progress");
    this.status = this.element.querySelector("[role=status]");

    this.control.addEventListener("change", () => {
      this.earlier.value = "";
      this.#showFile();
      this.stored().catch(() => {}); // already shown beside the field
    });
    this.earlier.addEventListener("change", () => this.#removeFile());
    this.element.querySelector("button").addEventListener("click", () => {
      this.#removeFile();
      this.control.focus();
    });
  }

  // The id and name that the server knows the choice by, or null when nothing is chosen.
  async stored() {
    const [file] = this.control.files;
    if (file) return (this.#upload ??= this.#send(file));
    const [option] = this.earlier.selectedOptions;
    return option.value ? { id: Number(option.value), name: option.dataset.name } : null;
  }

  #removeFile() {
    this.control.value = "";
    this.#showFile();
  }

  #showFile() {
    const [file] = this.control.files;
    this.#sending.abort();
    this.#upload = null;
    this.clearProblem();
    this.progress.hidden = true;
    this.element.classList.toggle("has-file", Boolean(file));
    this.element.querySelector(".chosen b").textContent = file?.name ?? "";
  }

  async #send(file) {
    const { signal } = (this.#sending = new AbortController());
    const path = `${this.element.dataset.resource}?${new URLSearchParams({ filename: file.name })}`;
    this.#showProgress(0);
    try {
      const stored = await post(path, file, { signal, onProgress: (sent) => this.#showProgress(sent) });
      this.#showEnd(`Stored as ${stored.name} v${stored.version}`);
      return stored;
    } catch (problem) {
      if (signal.aborted) return this.stored(); // the user has chosen something else
      this.#upload = null; // so that starting the run tries again
      this.#showEnd("Not stored");
      this.showProblem(problem);
      throw Object.assign(problem, { field: this });
    }
  }

  #showProgress(sent) {
    this.progress.hidden = false;
    this.progress.value = sent;
    this.status.textContent = sent < 1 ? `Uploading, ${Math.floor(100 * sent)}%` : "Checking…";
  }

  #showEnd(status) {
    this.progress.hidden = true;
    this.status.textContent = status;
  }
}
