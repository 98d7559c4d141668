// The settings for images, sound and tables, and a preview of the samples that they give.

import { post } from "./api.js";
import { element } from "./dom.js";
import { Field } from "./fields.js";

// The keys of a spec that a preview depends on.
export const READING = ["pictures", "sound", "table", "text", "classes", "metric", "task"];

export class ReadingField extends Field {
  #isWanted = false;
  #shownFor = null;
  #reading = new AbortController();

  constructor(name) {
    super(name);
    this.control = this.element.querySelector("button");
    this.shown = this.element.querySelector(".preview");
  }

  showProblem(problem) {
    (problem.control?.closest("fieldset") ?? this.shown).after(this.message);
    super.showProblem(problem);
  }

  // `request` has the ids of the uploads, and the spec.
  async preview(request) {
    this.clear("Reading…");
    this.#isWanted = true;
    this.#shownFor = keyOf(request);
    const { signal } = this.#reading;
    try {
      const { samples, inputs, notes } = await post("runs/preview", request, { signal });
      const views = samples.map((sample, place) => view(sample, inputs[place] ?? []));
      const remarks = inputs.flat().some((each) => each.picture) ? [...notes, HOW_DRAWN] : notes;
      this.shown.replaceChildren(...remarks.map((note) => element("p", {}, note)), ...views);
    } catch (problem) {
      if (signal.aborted) return;
      this.shown.replaceChildren();
      throw problem;
    }
  }

  // Once a preview has been asked for, it follows the form.
  isBehind(request) {
    return this.#isWanted && keyOf(request) !== this.#shownFor;
  }

  clear(text = "") {
    this.#reading.abort();
    this.#reading = new AbortController();
    this.#shownFor = null;
    this.shown.replaceChildren(text);
  }
}

const HOW_DRAWN =
  "Inputs are drawn as the model gets them: 0 is mid-grey, and the first channel is drawn as red.";

function keyOf({ model_id, data_id, spec }) {
  return JSON.stringify([model_id, data_id, READING.map((key) => spec[key])]);
}

function marked({ text, mark }) {
  return mark === null ? text : element("mark", {}, text, ...(mark ? [" ", element("b", {}, mark)] : []));
}

function described({ name, dtype, shape, range, is_finite }) {
  const [low, high] = (range ?? []).map((value) => (Number.isInteger(value) ? value : +value.toPrecision(3)));
  const facts = [`${name}: ${dtype} [${shape.join(", ")}]`];
  if (range) facts.push(`from ${low} to ${high}`);
  if (!is_finite) facts.push("with NaN or infinity, so the sample is left out");
  return element("small", {}, facts.join(", "));
}

function view({ name, text, picture, label, pieces }, inputs) {
  const caption = element("small", {}, label ? `${name}, labelled ${label}` : name);
  const content = pieces.length ? pieces.map(marked) : [text ?? ""];
  const images = [picture, ...inputs.map((each) => each.picture)]
    .filter(Boolean)
    .map((jpeg) => element("img", { src: `data:image/jpeg;base64,${jpeg}`, alt: "" }));
  const words = element("span", {}, ...content, caption, ...inputs.map(described));
  return element("div", { className: "sample" }, ...images, words);
}
