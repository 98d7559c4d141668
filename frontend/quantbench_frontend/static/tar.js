// Several files as one tar. It has no checksums of the content, so no file has to be read here.

const BLOCK = 512;
const encode = (text) => new TextEncoder().encode(text);

// `files` is a Map from each path to its file.
export function tarOf(files) {
  const parts = [...files].flatMap(([path, file]) => {
    // The GNU way to give a name of any length.
    const name = new Blob([`${path}\0`]);
    return [...member("L", name), ...member("0", file)];
  });
  return new Blob([...parts, new Uint8Array(2 * BLOCK)]);
}

function member(type, content) {
  const header = new Uint8Array(BLOCK);
  const octal = (number, digits) => encode(number.toString(8).padStart(digits, "0"));
  header.set(encode("file"), 0);
  header.set(octal(content.size, 12), 124);
  header.set(encode(`        ${type}`), 148);
  header.set(encode("ustar  "), 257);
  header.set([...octal(header.reduce((sum, byte) => sum + byte, 0), 6), 0], 148);
  return [header, content, new Uint8Array((BLOCK - (content.size % BLOCK)) % BLOCK)];
}
