// What the user has picked or dropped: a file, several files, or folders.

import { tarOf } from "./tar.js";

const CHECKED_AT_ONCE = 200;
// The server would ignore these folders, and a clone's .git holds a second copy of the weights.
const UNWANTED = /\/\.(git|cache)(\/|$)/;

export class Picked {
  // `files` is a Map from each path to its file. More than one file is sent as a tar.
  constructor(files) {
    const paths = [...files.keys()];
    const tops = [...new Set(paths.map((path) => path.split("/")[0]))];
    const isFolder = tops.length === 1 && paths[0].includes("/");
    const main = tops.find((name) => name.endsWith(".onnx")) ?? tops[0];
    const isAlone = paths.length === 1 && !isFolder;
    const count = `${paths.length.toLocaleString("en")} ${paths.length > 1 ? "files" : "file"}`;
    this.files = [...files.values()];
    this.name = isFolder ? main : main.replace(/\.[^.]*$/, "");
    // A run's command names its uploads, so the tar is called what a command would be given.
    const filename = isFolder || main.endsWith(".onnx") ? main : `${this.name}.tar`;
    this.body = isAlone ? this.files[0] : new File([tarOf(files)], filename);
    this.title = isAlone ? main : `${main}${isFolder ? "" : ", …"} (${count})`;
  }

  // A browser refuses to read a file that has changed since it was picked.
  async isUnchanged() {
    const read = (file) => file.slice(0, 1).arrayBuffer();
    try {
      for (let start = 0; start < this.files.length; start += CHECKED_AT_ONCE)
        await Promise.all(this.files.slice(start, start + CHECKED_AT_ONCE).map(read));
      return true;
    } catch {
      return false;
    }
  }
}

export function filesOf(list) {
  const byPath = [...list].map((file) => [file.webkitRelativePath || file.name, file]);
  return new Map(byPath.filter(([path]) => !UNWANTED.test(path)));
}

// Call this during the event, after which the browser empties `dataTransfer`.
export function foldersIn(dataTransfer) {
  const entries = [...dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  return entries.some((entry) => entry.isDirectory) ? entries : null;
}

// It stops once it has found more than `most`, since the folder may be a whole disk.
export async function filesWithin(entries, most, found = new Map()) {
  const answerTo = (call) => new Promise(call);
  for (const entry of entries.filter(({ fullPath }) => !UNWANTED.test(fullPath))) {
    if (found.size > most) break;
    if (entry.isFile) {
      found.set(entry.fullPath.slice(1), await answerTo(entry.file.bind(entry)));
      continue;
    }
    const reader = entry.createReader(); // it gives a hundred entries at a time
    for (let some; found.size <= most && (some = await answerTo(reader.readEntries.bind(reader))).length; )
      await filesWithin(some, most, found);
  }
  return found;
}
