// The REST API. Whatever goes wrong arrives as a Problem.

export class Problem extends Error {
  constructor({ cause, remedy = "", code = "failed", field = null }) {
    super(`${cause} ${remedy}`);
    Object.assign(this, { cause, remedy, code, field });
  }

  showIn(element) {
    const cause = document.createElement("b");
    cause.textContent = this.cause;
    element.replaceChildren(cause, ` ${this.remedy}`);
  }
}

// Sends a file as it is, and anything else as JSON. Not with fetch, which reports no progress.
export function post(path, body = {}, { onProgress, signal, method = "POST" } = {}) {
  return new Promise((resolve, reject) => {
    const isFile = body instanceof Blob;
    const request = new XMLHttpRequest();
    request.open(method, new URL(path, `${location.origin}/api/v1/`));
    request.responseType = "json";
    request.setRequestHeader("Content-Type", `application/${isFile ? "octet-stream" : "json"}`);
    request.upload.onprogress = (event) =>
      onProgress?.(event.total ? event.loaded / event.total : 1);
    request.onloadend = () => {
      const succeeded = request.status >= 200 && request.status < 300;
      if (succeeded) resolve(request.response);
      else reject(problemOf(request));
    };
    signal?.addEventListener("abort", () => request.abort());
    request.send(isFile ? body : JSON.stringify(body));
  });
}

function problemOf({ response, status }) {
  if (response?.cause) return new Problem(response);
  // A proxy's error page, or no answer at all.
  const cause = status
    ? `The server answered with status ${status}.`
    : "The server did not answer.";
  return new Problem({ cause, remedy: "Check that it is running, and try again." });
}
