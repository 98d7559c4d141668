// Reads labels as people type them, one on each line: team=vision, team: vision, or one word.

import { Problem } from "./api.js";

export function labelsIn(text) {
  const labels = new Map();
  for (const line of text.replaceAll("\t", " ").split("\n").filter((each) => each.trim())) {
    const [, ...parts] = line.match(/(.*?)(?:=|: )(.*)/) ?? line.match(/(.*?):(?!\/\/)(.*)/) ?? [];
    const [name, value] = (parts.length ? parts : [line, "yes"]).map((part) => part.trim());
    if (!name || !value) {
      const cause = `The label “${line.trim()}” has no ${name ? "value" : "name"}.`;
      throw new Problem({ cause, remedy: "Write it as team=vision, or as one word." });
    }
    if (labels.has(name) && labels.get(name) !== value) {
      const cause = `Two labels are named “${name}”.`;
      throw new Problem({ cause, remedy: "Put both values on one line, or rename one." });
    }
    labels.set(name, value);
  }
  return Object.fromEntries(labels);
}
