// Brings an element up to date with a fresh copy of it. It changes only what differs, so that
// focus, a text selection and a half-made click all survive.

// What the reader or a script has set, and the server knows nothing of.
const OWN_ATTRIBUTES = ["open", "aria-disabled", "data-unsaved"];
const OWN_CONTENT = ".problem, .secret, [data-copy]";

export function patch(node, fresh) {
  if (node.nodeName !== fresh.nodeName || node.id !== fresh.id) {
    node.replaceWith(fresh);
  } else if (!(node instanceof Element)) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
  } else if (fresh.dataset.version) {
    // The server leaves out what this page already shows, so that its charts stay as they are.
    if (node.dataset.version !== fresh.dataset.version) node.replaceWith(fresh);
  } else if (!(node.matches(OWN_CONTENT) && node.className === fresh.className)) {
    patchAttributes(node, fresh);
    patchChildren(node, [...fresh.childNodes]);
  }
}

function patchAttributes(element, fresh) {
  for (const name of element.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !OWN_ATTRIBUTES.includes(name)) element.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
}

// A child with an id is kept when others come or go before it. The rest are paired in order.
function patchChildren(element, freshChildren) {
  const left = [...element.childNodes];
  const staying = new Set(freshChildren.map(({ id }) => id).filter(Boolean));
  for (const fresh of freshChildren) {
    const place = fresh.id ? left.findIndex(({ id }) => id === fresh.id) : -1;
    for (const gone of left.splice(0, place)) gone.remove();
    if (place < 0 && (!left.length || staying.has(left[0].id))) element.insertBefore(fresh, left[0]);
    else patch(left.shift(), fresh);
  }
  for (const gone of left) gone.remove();
}
