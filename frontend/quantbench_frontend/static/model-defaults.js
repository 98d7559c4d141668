// A language model has variants and a batch size of its own, until the user chooses otherwise.

import { unfoldWhatIsSet } from "./draft.js";

const variants = document.querySelector("[data-for-decoders]");
const sizes = document.getElementById("batch_sizes");
const touched = new Set();

variants?.addEventListener("input", () => touched.add(variants));
sizes.addEventListener("input", () => touched.add(sizes));
document.getElementById("yaml").addEventListener("input", () => touched.add(variants).add(sizes));

// `model` is an upload as the server describes it, or null.
export function suitModel(model) {
  if (!variants) return; // the settings are an earlier run's
  const isDecoder = Boolean(model?.summary.decoder);
  const own = variants.dataset.forDecoders.split(" ");
  if (!touched.has(variants)) {
    for (const box of variants.querySelectorAll("[type=checkbox]"))
      box.checked = isDecoder ? own.includes(box.value) : box.defaultChecked;
  }
  if (!touched.has(sizes)) sizes.value = isDecoder ? "1" : sizes.defaultValue;
  unfoldWhatIsSet();
}
