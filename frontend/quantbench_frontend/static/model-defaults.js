// A language model and a GPU have default settings of their own, until the user chooses otherwise.

import { unfoldWhatIsSet } from "./draft.js";

const variants = document.querySelector("[data-for-decoders]");
const sizes = document.getElementById("batch_sizes");
const runtimes = document.querySelector("[data-field=runtimes]");
const touched = new Set();
let isDecoder = false;

variants?.addEventListener("input", () => touched.add(variants));
sizes.addEventListener("input", () => touched.add(sizes));
document.getElementById("yaml").addEventListener("input", () => touched.add(variants).add(sizes));

runtimes.addEventListener("input", tickVariants); // before the form hears of it
tickVariants();

// `model` is an upload as the server describes it, or null.
export function suitModel(model) {
  if (!variants) return; // the settings are an earlier run's
  isDecoder = Boolean(model?.summary.decoder);
  if (!touched.has(sizes)) sizes.value = isDecoder ? "1" : sizes.defaultValue;
  tickVariants();
  unfoldWhatIsSet();
}

function tickVariants() {
  if (!variants || touched.has(variants)) return;
  const listed = (name) => variants.dataset[name].split(" ");
  const ticked = [...runtimes.querySelectorAll(":checked")];
  const isOnGpu = ticked.some((box) => listed("gpuRuntimes").includes(box.value));
  const added = isOnGpu ? listed(isDecoder ? "forGpuDecoders" : "forGpus") : [];
  for (const box of variants.querySelectorAll("[type=checkbox]")) {
    const isUsual = isDecoder ? listed("forDecoders").includes(box.value) : box.defaultChecked;
    box.checked = isUsual || added.includes(box.value);
  }
  if (added.length) unfoldWhatIsSet();
}
