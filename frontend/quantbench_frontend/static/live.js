// Keeps the element #live current for as long as it has `data-refresh-seconds`.
// It polls: a browser gives a server six connections, and each tab's event stream would hold one.

import { Problem, problemOf } from "./api.js";
import { patch } from "./patch.js";

const PATIENCE_MS = 30_000;
const OUTAGE = new Problem({
  cause: "The server is not answering,",
  remedy: "so this page may be out of date. It will catch up by itself.",
});

const live = document.getElementById("live");
const notice = document.getElementById("out-of-date");
let latest = Promise.resolve();

// Never fails: if the page cannot be brought up to date, its notice says why.
// One at a time, or a slow answer could undo a later one.
export function refresh() {
  if (live) latest = latest.then(fetchAndPatch).then(() => notice.replaceChildren(), report);
  return latest;
}

async function fetchAndPatch() {
  const version = live.querySelector("[data-version]")?.dataset.version;
  const response = await fetch(location.origin + location.pathname + location.search, {
    headers: version ? { "Shown-Version": version } : {},
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (!response.ok) throw await problemIn(response);
  if (response.status === 204) return; // nothing has changed
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  patch(live, page.getElementById("live"));
  document.title = page.title;
  document.dispatchEvent(new Event("refreshed"));
}

async function problemIn(response) {
  const answer = await response.json(); // a proxy's error page fails here, as an outage
  if (answer.code !== "not-found" || !live.dataset.subject)
    return problemOf(response.status, answer, response.headers.get("WWW-Authenticate"));
  delete live.dataset.refreshSeconds;
  live.classList.add("deleted");
  const cause = `This ${live.dataset.subject} has been deleted.`;
  return new Problem({ cause, remedy: "The page shows it as it was last seen." });
}

function report(error) {
  const problem = error instanceof Problem ? error : OUTAGE;
  if (notice.textContent !== problem.message) problem.showIn(notice); // or it is read out again
}

function refreshIfSeen() {
  if (live?.dataset.refreshSeconds && !document.hidden) return refresh();
}

async function follow() {
  while (live?.dataset.refreshSeconds) {
    await new Promise((resolve) => setTimeout(resolve, 1000 * live.dataset.refreshSeconds));
    await refreshIfSeen();
  }
}

document.addEventListener("visibilitychange", refreshIfSeen);
follow();
