// A language model and a GPU have default settings of their own, until the user chooses otherwise.

import { unfoldWhatIsSet } from "./draft.js";

const variants = document.querySelector("[data-for-decoders]");
const sizes = document.getElementById("batch_sizes");
const runtimes = document.querySelector("[data-field=runtimes]");
let isDecoder = false;

export const touched = { variants: false, sizes: false };

variants?.addEventListener("input", () => (touched.variants = true));
sizes.addEventListener("input", () => (touched.sizes = true));
document.getElementById("yaml").addEventListener("input", () => (touched.variants = touched.sizes = true));
runtimes.addEventListener("input", tickVariants); // before the form hears of it

// Of a new file or a name on the hub, the kind is only known once the server has read it.
export function suitModel(facts) {
  if (!variants) return; // the settings are an earlier run's
  isDecoder = Boolean(facts.isDecoder);
  if (!touched.sizes) sizes.value = isDecoder ? "1" : sizes.defaultValue;
  tickVariants();
}

function tickVariants() {
  if (!variants || touched.variants) return;
  const listed = (name) => variants.dataset[name].split(" ");
  const ticked = [...runtimes.querySelectorAll(":checked")];
  const isOnGpu = ticked.some((box) => listed("gpuRuntimes").includes(box.value));
  const added = isOnGpu ? listed(isDecoder ? "forGpuDecoders" : "forGpus") : [];
  for (const box of variants.querySelectorAll("[type=checkbox]")) {
    const isUsual = isDecoder ? listed("forDecoders").includes(box.value) : box.defaultChecked;
    box.checked = isUsual || added.includes(box.value);
  }
  if (added.length || isDecoder) unfoldWhatIsSet();
}
