// Values that last for as long as this tab does, through reloads, Back and a new sign-in.

// Whoever signs in next must not find them.
const user = document.querySelector("meta[name=user]")?.content ?? "";

export function recall(key) {
  return JSON.parse(sessionStorage.getItem(`${user} ${key}`));
}

export function remember(key, value) {
  sessionStorage.setItem(`${user} ${key}`, JSON.stringify(value));
}

export function forget(key) {
  sessionStorage.removeItem(`${user} ${key}`);
}
