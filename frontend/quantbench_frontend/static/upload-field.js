// A field that holds new files with the name to store them under, a hub name, or an earlier upload.

import { Problem, post } from "./api.js";
import { element } from "./dom.js";
import { Field } from "./fields.js";
import { Picked, filesOf, filesWithin, foldersIn } from "./picked.js";

const TABLE_FORMAT = ["delimiter", "encoding", "header"];
const STOPPED = { cause: "The upload was stopped.", remedy: "Try again when you are ready." };
// The Hugging Face cache has such folders.
const NO_FILES = ["is empty, or holds only links, which a browser does not follow", "Choose a zip of its files."];

// A file that misses its box would be opened in place of the page.
for (const kind of ["dragover", "drop"])
  addEventListener(kind, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());

// Leaving the page would end an upload.
addEventListener("beforeunload", (event) => document.querySelector(".is-sending") && event.preventDefault());

// It sends `input` when the user changes it, and `stored` when an upload has ended well.
export class UploadField extends Field {
  #picked = null;
  #lost = ""; // the title of what was picked and can no longer be read
  #listing = null; // of a dropped folder
  #upload = null; // kept, so that correcting another field does not send these files again

  constructor(key, nameFor = (name) => name) {
    super(key);
    const part = (selector) => this.element.querySelector(selector);
    Object.assign(this, { key, nameFor, name: part(".naming input"), hub: part(".hub") });
    Object.assign(this, { earlier: part("select"), progress: part("progress") });
    this.#takeFiles(part(".drop"));
    // These come before the form hears of the event.
    this.hub?.addEventListener("input", () => (this.earlier.value = ""));
    this.earlier.addEventListener("input", () => this.hub && (this.hub.value = ""));
    for (const control of [this.hub, this.earlier, this.name])
      control?.addEventListener("input", () => this.#forgetUpload());
    part(".stop")?.addEventListener("click", () => this.#forgetUpload());
    part(".remove").addEventListener("click", () => {
      this.control.value = "";
      this.#choose(new Map());
      this.control.focus();
    });
  }

  get isEmpty() {
    return !this.#picked && !this.#lost && !this.#listing && !this.#reference && !this.earlier.value;
  }

  // What is known of it so far. It has an `id` once the server has it.
  get facts() {
    if (this.#upload?.facts) return this.#upload.facts;
    if (this.#picked || this.#lost) return { name: this.name.value, size: this.#picked?.body.size };
    if (this.#reference) return { name: this.#reference.split(/[/:]/).pop() };
    const { value, text, dataset } = this.earlier.selectedOptions[0];
    if (!value) return {};
    const [size, isDecoder] = [Number(dataset.size), "decoder" in dataset];
    return { id: Number(value), name: dataset.name, title: text, size, isDecoder };
  }

  // What a page can keep of it through a reload. Files are not among that.
  get kept() {
    const lost = this.#picked?.title ?? this.#lost;
    return this.facts.id ? this.facts : { lost, name: this.name.value, hub: this.hub?.value };
  }

  set kept(kept) {
    this.#select(kept);
    if (kept.id || this.#picked) return this.#show();
    if (this.hub) this.hub.value = kept.hub ?? "";
    this.name.value = kept.name;
    if (kept.lost) this.#lose(kept.lost, "had not been uploaded when this page was left or reloaded");
    else this.#show();
  }

  // Chooses an earlier upload, even one that the list does not have.
  #select({ id = "", name, title, size, isDecoder }) {
    this.earlier.value = id;
    if (this.earlier.selectedIndex < 0) {
      const option = element("option", { value: id, selected: true }, title);
      Object.assign(option.dataset, { name, size }, isDecoder && { decoder: "" });
      this.earlier.append(option);
    }
    this.earlier.hidden = this.earlier.length < 2;
  }

  // Takes the list of earlier uploads from a newer copy of the page.
  offerThoseOf(page) {
    const fresh = page.querySelector(`[data-field="${this.key}"] select`);
    const ids = (list) => [...list.options].map((option) => option.value).join();
    if (!fresh || ids(fresh) === ids(this.earlier)) return;
    const chosen = this.earlier.value ? this.facts : {};
    this.earlier.replaceChildren(...fresh.children);
    this.#select(chosen);
  }

  // A table is read as it is uploaded, so it goes again if the spec says to read it otherwise.
  isStoredFor(spec) {
    return Boolean(this.facts.id) && (!this.#upload || this.#upload.route === this.#route(spec));
  }

  // Uploads if need be. Gives its `facts`, or null.
  async stored(spec = {}) {
    await this.#listing;
    const picked = this.#picked;
    if (picked && !(await picked.isUnchanged()) && picked === this.#picked) {
      this.control.value = "";
      this.#lose(picked.title, "has changed on disk since you chose it");
    }
    if (this.#lost) throw this.lostProblem;
    if (!this.#picked && !this.#reference) return this.isEmpty ? null : this.facts;
    const route = this.#route(spec);
    if (route !== this.#upload?.route) {
      this.#forgetUpload();
      this.#upload = { route, sending: new AbortController() };
      this.#upload.done = this.#send(this.#upload);
    }
    return this.#upload.done;
  }

  get #reference() {
    return this.hub?.value.trim();
  }

  get #mostFiles() {
    return Number(this.element.dataset.mostFiles);
  }

  #takeFiles(box) {
    const folder = element("input", { type: "file", webkitdirectory: true });
    this.control.addEventListener("change", () => this.#choose(filesOf(this.control.files)));
    // For the same path as before, Chromium reads the file anew but reports no change.
    this.control.addEventListener("cancel", () => {
      const { files } = this.control;
      if (files.length && files[0] !== this.#picked?.files[0]) this.#choose(filesOf(files));
    });
    // Back restores the files, and does not report that either.
    addEventListener("pageshow", () => {
      if (this.#lost && this.control.files.length) this.#choose(filesOf(this.control.files));
    });
    box.querySelector(".folder").addEventListener("click", () => folder.click());
    folder.addEventListener("change", () => {
      const files = filesOf(folder.files);
      this.#choose(files);
      if (!files.size) this.#lose("Empty folder", ...NO_FILES, "That folder"); // only a file tells its name
      folder.value = this.control.value = "";
    });
    for (const kind of ["dragover", "dragleave", "drop"])
      box.addEventListener(kind, () => box.classList.toggle("is-target", kind === "dragover"));
    box.addEventListener("drop", ({ dataTransfer }) => {
      const folders = foldersIn(dataTransfer);
      if (folders) return this.#list(folders);
      if (!dataTransfer.files.length) return;
      this.control.files = dataTransfer.files;
      this.#choose(filesOf(dataTransfer.files));
    });
  }

  #list(entries) {
    const title = entries.map((entry) => entry.name).join(", ");
    const ifCurrent = (then) => (value) => this.#listing === listing && then(value);
    const listing = filesWithin(entries, this.#mostFiles).then(
      ifCurrent((files) => (files.size ? this.#choose(files) : this.#lose(title, ...NO_FILES))),
      ifCurrent(() => this.#lose(title, "cannot be read")),
    );
    this.control.value = "";
    this.#choose(new Map());
    this.#listing = listing;
    this.#show(title, "Listing its files…");
  }

  #choose(files) {
    const before = this.#picked?.title ?? this.#lost;
    const isTooMany = files.size > this.#mostFiles;
    this.#picked = files.size && !isTooMany ? new Picked(files) : null;
    if (this.#picked?.title !== before) this.name.value = this.#picked ? this.nameFor(this.#picked.name) : "";
    this.#lost = this.earlier.value = "";
    this.#listing = null;
    this.#forgetUpload();
    this.element.dispatchEvent(new Event("input", { bubbles: true }));
    if (!isTooMany) return;
    const [first] = files.keys();
    const why = `holds over ${this.#mostFiles.toLocaleString("en")} files`;
    this.#lose(first.split("/")[0], why, "Bring only what is needed.");
  }

  #lose(title, why, remedy = "Choose it again, or remove it.", subject = `'${title}'`) {
    this.#picked = this.#listing = null;
    this.#lost = title;
    this.#forgetUpload();
    const cause = `${subject} ${why}.`;
    this.lostProblem = new Problem({ cause, remedy, field: this.key });
    this.showProblem(this.lostProblem);
  }

  #route({ table = {} }) {
    if (!this.#picked) return `models/hub?${new URLSearchParams({ reference: this.#reference })}`;
    const query = new URLSearchParams({ name: this.name.value, filename: this.#picked.body.name });
    const { resource } = this.element.dataset;
    for (const key of resource === "datasets" ? TABLE_FORMAT : [])
      if (key in table) query.set(key, table[key]);
    return `${resource}?${query}`;
  }

  #forgetUpload() {
    this.#upload?.sending.abort();
    this.#upload = null;
    this.#show();
  }

  async #send(upload) {
    const [body, { signal }] = [this.#picked?.body, upload.sending];
    const onProgress = (sent) => !signal.aborted && this.#showProgress(sent);
    onProgress(0);
    this.element.scrollIntoView({ block: "nearest" });
    try {
      const answer = await post(upload.route, body, { signal, onProgress });
      const { id, name, summary, warnings = [] } = answer;
      const [title, isDecoder] = [`${name} v${answer.version}`, Boolean(summary.decoder)];
      upload.facts = { id, name, title, size: summary.size_bytes, isDecoder, warnings };
    } catch (failure) {
      const problem = signal.aborted ? new Problem(STOPPED) : failure;
      if (upload === this.#upload) this.#forgetUpload(); // so that the next try sends it again
      this.showProblem(problem);
      throw Object.assign(problem, { field: this.key });
    }
    this.control.value = ""; // or Back would bring the file back, to be sent a second time
    this.#show(undefined, [`Stored as ${upload.facts.title}`, ...upload.facts.warnings].join(". "));
    this.element.dispatchEvent(new Event("stored", { bubbles: true }));
    return upload.facts;
  }

  #showProgress(sent) {
    const ofFiles = sent < 1 ? `Uploading, ${Math.floor(100 * sent)}%` : "Checking…";
    this.#show(undefined, this.#picked ? ofFiles : "Downloading and exporting…");
    Object.assign(this.progress, { hidden: !this.#picked, value: sent });
    this.element.classList.add("is-sending");
  }

  #show(title = this.#picked?.title ?? this.#lost, status = "") {
    const { classList } = this.element;
    classList.remove("is-sending");
    classList.toggle("has-file", Boolean(title));
    classList.toggle("lost-file", Boolean(this.#lost));
    classList.toggle("is-empty", this.isEmpty);
    this.progress.hidden = true;
    this.element.querySelector(".chosen b").textContent = title;
    this.element.querySelector(".chosen small").textContent = status;
    if (this.hub) this.element.querySelector(".hub-status").textContent = title ? "" : status;
  }
}
