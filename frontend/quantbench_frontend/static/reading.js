// The settings for pictures, sound and tables, and a preview of the samples that they give.

import { element } from "./dom.js";
import { Field } from "./fields.js";

export class ReadingField extends Field {
  // `fetchPreview` uploads what it needs, and gives the server's answer.
  constructor(name, fetchPreview) {
    super(name);
    const shown = this.element.querySelector(".preview");
    this.control = this.element.querySelector("button");
    this.control.addEventListener("click", async () => {
      this.clearProblem();
      shown.replaceChildren("Reading…");
      try {
        const { samples, notes } = await fetchPreview();
        shown.replaceChildren(...notes.map((note) => element("p", {}, note)), ...samples.map(view));
      } catch (problem) {
        shown.replaceChildren();
        this.showProblem(problem);
      }
    });
  }
}

function marked({ text, mark }) {
  return mark === null ? text : element("mark", {}, text, ...(mark ? [" ", element("b", {}, mark)] : []));
}

function view({ name, text, picture, label, pieces }) {
  const src = `data:image/jpeg;base64,${picture}`;
  const caption = element("small", {}, label ? `${name}, labelled ${label}` : name);
  const parts = [element("span", {}, ...(pieces.length ? pieces.map(marked) : [text ?? ""]), caption)];
  if (picture) parts.unshift(element("img", { src, alt: "" }));
  return element("div", { className: "sample" }, ...parts);
}
