// The field that shows what becomes of a pasted Quark configuration.

import { post } from "./api.js";
import { element } from "./dom.js";
import { Field } from "./fields.js";

const PAUSE_MS = 400;

export class QuarkField extends Field {
  #timer;

  constructor(name) {
    super(name);
    this.preview = this.element.querySelector(".imported");
    this.control.addEventListener("input", () => {
      this.element.querySelector("[name=without_quark]").checked = false;
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => this.import(), PAUSE_MS);
    });
  }

  async import() {
    const text = this.control.value;
    const isCurrent = () => text === this.control.value;
    this.preview.replaceChildren();
    if (!text.trim()) return;
    try {
      const imported = await post("imports/quark", new Blob([text]));
      if (isCurrent()) this.#show(imported);
    } catch (problem) {
      if (isCurrent()) this.showProblem(problem);
    }
  }

  #show({ spec, not_honoured, notes }) {
    const [{ steps }] = spec.variants;
    const recipe = steps.map((step) => Object.keys(step)[0]).join(", then ");
    const refusals = Object.entries(not_honoured).map(([key, why]) =>
      element("li", {}, "Not honoured: ", element("code", {}, key), `, as ${why}.`),
    );
    this.preview.replaceChildren(
      element("p", {}, `Its variant has these steps: ${recipe}.`),
      element("ul", {}, ...refusals, ...notes.map((note) => element("li", {}, note))),
    );
  }
}
