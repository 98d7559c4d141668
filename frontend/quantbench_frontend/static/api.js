// The REST API. Whatever goes wrong arrives as a Problem.

import { element } from "./dom.js";
import { forget, recall, remember } from "./storage.js";

const STARTS_SOMETHING = /^(runs|schedules|schedules\/\d+\/trigger)$/;
// After this long, the same request is taken for a new one, and not for another try.
const RETRY_WITHIN_MS = 10 * 60_000;

export class Problem extends Error {
  constructor({ cause, remedy = "", code = "failed", field = null, link = null }) {
    super(`${cause} ${remedy}`);
    Object.assign(this, { cause, remedy, code, field, link });
  }

  showIn(place) {
    const remedy = this.link ? element("a", { href: this.link }, this.remedy) : this.remedy;
    place.replaceChildren(element("b", {}, this.cause), " ", remedy);
  }
}

// Sends a file as it is, and anything else as JSON. Not with fetch, which reports no progress.
// A request whose answer was lost keeps its Idempotency-Key, so trying again starts nothing twice.
export function post(path, body = {}, { onProgress, signal, method = "POST" } = {}) {
  return new Promise((resolve, reject) => {
    const isFile = body instanceof Blob;
    const content = isFile ? body : JSON.stringify(body);
    const name = `unanswered ${path} ${content}`;
    const request = new XMLHttpRequest();
    request.open(method, new URL(path, `${location.origin}/api/v1/`));
    request.responseType = "json";
    request.setRequestHeader("Content-Type", `application/${isFile ? "octet-stream" : "json"}`);
    if (STARTS_SOMETHING.test(path)) request.setRequestHeader("Idempotency-Key", keyOf(name));
    request.upload.onprogress = (event) =>
      onProgress?.(event.total ? event.loaded / event.total : 1);
    request.onloadend = () => {
      const { status, response } = request;
      if (status && status < 500) forget(name);
      if (status >= 200 && status < 300) resolve(response);
      else reject(problemOf(status, response, request.getResponseHeader("WWW-Authenticate")));
    };
    signal?.addEventListener("abort", () => request.abort());
    request.send(content);
  });
}

function keyOf(name) {
  const earlier = recall(name);
  if (earlier?.until > Date.now()) return earlier.key;
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-"); // randomUUID needs HTTPS
  remember(name, { key, until: Date.now() + RETRY_WITHIN_MS });
  return key;
}

// `challenge` is the WWW-Authenticate header, which the answer to a wrong password lacks.
export function problemOf(status, answer, challenge) {
  if (challenge) {
    const link = `/login?next=${encodeURIComponent(location.pathname + location.search)}`;
    return new Problem({ cause: "Your session has ended.", remedy: "Sign in again.", link });
  }
  if (answer?.cause) return new Problem(answer);
  // A proxy's error page, or no answer at all.
  const cause = status
    ? `The server answered with status ${status}.`
    : "The server did not answer.";
  return new Problem({ cause, remedy: "Check that it is running, and try again." });
}
