// Talks to the server. Every piece of HTML comes from its templates, where it was escaped.

const POLL_MILLISECONDS = 600;
const UNREACHABLE = "The server cannot be reached. Check your connection, and try again.";

export class Refusal extends Error {
  constructor(status, body) {
    let message = status ? `The server answered with error ${status}. Reload the page, and try again.` : UNREACHABLE;
    try {
      message = JSON.parse(body).error ?? message;
    } catch {
      // The answer was a proxy's, or there was none.
    }
    super(message);
    this.status = status;
  }
}

/** The answer's text. With a form, it is a POST. */
export async function ask(address, form) {
  const post = form ? { method: "POST", body: new URLSearchParams(new FormData(form)) } : {};
  // A redirect can only be to the application's sign-in, which must not be taken for a piece of the page.
  const response = await fetch(address, { ...post, redirect: "manual" }).catch(() => {
    throw new Refusal(0);
  });
  if (response.type === "opaqueredirect") throw new Refusal(401);
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response.text();
}

/** Sends the file as the request's body. Unlike fetch, this tells how far it has come. */
export function send(address, file, onProgress, signal) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", `${address}?${new URLSearchParams({ file_name: file.name })}`);
    request.setRequestHeader("Content-Type", "application/octet-stream");
    request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    request.onloadend = () =>
      request.status === 201
        ? resolve(JSON.parse(request.responseText))
        : reject(new Refusal(request.status, request.responseText));
    signal.addEventListener("abort", () => request.abort());
    request.send(file);
  });
}

export function say(alert, message) {
  if (alert.textContent !== (message ?? "")) alert.textContent = message ?? "";
  alert.hidden = !message;
}

/** Renews a progress panel. True once its import is over; false if the panel is gone or may no longer ask. */
export async function follow(panel, status, alert) {
  let shown, failing = false;
  for (let pause = 150; ; pause = document.hidden ? 5 * POLL_MILLISECONDS : POLL_MILLISECONDS) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (!panel.isConnected) return false;
    try {
      const html = await ask(panel.dataset.progress);
      if (!panel.isConnected) return false;
      if (failing) say(alert);
      failing = false;
      if (!html) return true;
      if (html === shown) continue;
      const linkHadFocus = panel.contains(document.activeElement);
      panel.innerHTML = shown = html;
      if (linkHadFocus) panel.querySelector("a")?.focus();
      const stage = panel.querySelector("h2").textContent.trim();
      if (status.textContent !== stage) status.textContent = stage;
    } catch (error) {
      if (!panel.isConnected) return false;
      failing = !error.status || error.status >= 500;
      say(alert, failing ? "The server does not answer at the moment. This page keeps trying." : error.message);
      if (!failing) return false;
    }
  }
}
