// Keeps the element #live current for as long as it has `data-refresh-seconds`.
// It polls: a browser gives a server six connections, and each tab's event stream would hold one.

const live = document.getElementById("live");
const unreachable = document.getElementById("unreachable");

async function refresh() {
  const version = live.querySelector("[data-version]")?.dataset.version;
  const response = await fetch(location.origin + location.pathname + location.search, {
    headers: version ? { "Shown-Version": version } : {},
  });
  if (!response.ok) throw new Error(`status ${response.status}`);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  patch(live, page.getElementById("live"));
  document.dispatchEvent(new Event("refreshed"));
}

// Changes only what differs, so that focus, a text selection and a half-made click all survive.
function patch(node, fresh) {
  if (node.nodeName !== fresh.nodeName || node.id !== fresh.id) {
    node.replaceWith(fresh);
  } else if (fresh.dataset?.version) {
    // The server leaves out what this page already shows, so that its charts stay as they are.
    if (node.dataset.version !== fresh.dataset.version) node.replaceWith(fresh);
  } else if (node instanceof Element) {
    patchAttributes(node, fresh);
    patchChildren(node, [...fresh.childNodes]);
  } else if (node.nodeValue !== fresh.nodeValue) {
    node.nodeValue = fresh.nodeValue;
  }
}

function patchAttributes(element, fresh) {
  for (const name of element.getAttributeNames()) {
    const setByTheReader = name === "open";
    if (!fresh.hasAttribute(name) && !setByTheReader) element.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
}

function patchChildren(element, freshChildren) {
  while (element.childNodes.length > freshChildren.length) element.lastChild.remove();
  freshChildren.forEach((fresh, index) => {
    const child = element.childNodes[index];
    if (child) patch(child, fresh);
    else element.append(fresh);
  });
}

async function follow() {
  while (live.dataset.refreshSeconds) {
    await new Promise((resolve) => setTimeout(resolve, 1000 * live.dataset.refreshSeconds));
    // A new row would move the boxes while they are being ticked.
    if (document.hidden || live.querySelector("input:checked")) continue;
    unreachable.hidden = await refresh().then(
      () => true,
      () => false,
    );
  }
}

follow();
