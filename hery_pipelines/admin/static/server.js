// Talks to the server. Every piece of HTML comes from its templates, where it was escaped.

export const POLL_MILLISECONDS = 600;
const OWN_SCRIPT = "X-Hery-Admin";
const RETRY_PAUSES = [300, 1000];
const MESSAGES = {
  0: "The server cannot be reached. Check your connection, and try again.",
  413: "The web server in front of this admin takes no file of this size. Ask whoever runs it to raise its limit.",
};

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export class Refusal extends Error {
  constructor(status, body) {
    let message = MESSAGES[status] ?? `The server answered with error ${status}. Reload the page, and try again.`;
    try {
      message = JSON.parse(body).error ?? message;
    } catch {
      // The answer was a proxy's, or there was none.
    }
    super(message);
    this.status = status;
    this.mayPass = !status || status > 500;
  }
}

/** The response, if it is a success. */
export async function request(address, options) {
  // A redirect can only be to the application's sign-in, which must not be taken for a piece of the page.
  const response = await fetch(address, { headers: { [OWN_SCRIPT]: "1" }, redirect: "manual", ...options }).catch(() => {
    throw new Refusal(0);
  });
  if (response.type === "opaqueredirect") throw new Refusal(401);
  if (!response.ok) throw new Refusal(response.status, await response.text().catch(() => ""));
  return response;
}

/** The answer's text. With a body, it is a POST. Every route may be asked twice, so a lost request is sent again. */
export async function ask(address, body) {
  for (const wait of [...RETRY_PAUSES, null]) {
    try {
      const response = await request(address, body && { method: "POST", body: JSON.stringify(body) });
      return await response.text().catch(() => Promise.reject(new Refusal(0)));
    } catch (error) {
      if (!error.mayPass || wait === null) throw error;
      await pause(wait);
    }
  }
}

/** Sends the file as the request's body. Unlike fetch, this tells how far it has come. */
export function send(address, file, onProgress, signal) {
  return new Promise((resolve, reject) => {
    const upload = new XMLHttpRequest();
    upload.open("POST", `${address}?${new URLSearchParams({ file_name: file.name })}`);
    upload.setRequestHeader("Content-Type", "application/octet-stream");
    upload.setRequestHeader(OWN_SCRIPT, "1");
    upload.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    upload.onloadend = () =>
      upload.status === 201 ? resolve(JSON.parse(upload.responseText)) : reject(new Refusal(upload.status, upload.responseText));
    signal.addEventListener("abort", () => upload.abort());
    upload.send(file);
  });
}

export function say(element, message) {
  if (element.textContent !== (message ?? "")) element.textContent = message ?? "";
  element.hidden = !message;
}

/** Asks for an address again and again, until `show` returns false for its text. It outlasts an outage. */
export async function poll(address, alert, show, milliseconds = POLL_MILLISECONDS) {
  for (let failing = false; ; ) {
    await pause(document.hidden ? 5 * milliseconds : milliseconds);
    try {
      const text = await ask(address);
      if (failing) say(alert);
      failing = false;
      if (!show(text)) return;
    } catch (error) {
      failing = error.mayPass;
      say(alert, failing ? "The server does not answer at the moment. This page keeps trying." : error.message);
      if (!failing) return;
    }
  }
}
