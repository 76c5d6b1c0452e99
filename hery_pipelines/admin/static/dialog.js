// The import dialog. One pane shows at a time. The server keeps the choices, renders each pane, and judges all.
import { onCellKey } from "./grid.js";
import { morph, parse } from "./morph.js";
import { POLL_MILLISECONDS, ask, pause, request, say, send } from "./server.js";

const dialog = document.getElementById("import-dialog");
let current;

/** Opens the dialog that the address gives. With a body, that is one for a file which the server has. */
export async function openImport(address, body) {
  const html = await ask(address, body);
  if (dialog.open) return;
  dialog.innerHTML = html;
  current = new Import(dialog.querySelector("form"));
  dialog.showModal();
  dialog.querySelector("input:not([type=hidden])").focus();
  if (current.upload) current.whileReading("the file", () => current.go("check"));
}

/** Resolves after the click that follows a press, or after a second, since a context menu swallows the release. */
function released() {
  const up = new Promise((resolve) => addEventListener("pointerup", () => setTimeout(resolve), { once: true }));
  return Promise.race([up, pause(1000)]);
}

class Import {
  /** The choices that the server has not confirmed, by name. Each request carries them all. */
  pending = new Map();
  queue = Promise.resolve();
  step = "file";
  query = "";

  constructor(form) {
    this.form = form;
    this.upload = form.dataset.upload;
    form.addEventListener("change", (event) => this.changed(event.target));
    form.addEventListener("input", (event) => event.target.dataset.names && this.findNames(event.target));
    form.addEventListener("pointerdown", (event) => event.target.closest("button, a") && (this.pressed = released()));
    form.addEventListener("click", (event) => this.clicked(event));
    form.addEventListener("keydown", (event) => event.target.dataset.cell && onCellKey(event, this));
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (this.step === "columns" && !this.pane("columns").hidden) this.go("check");
    });
  }

  find(selector) {
    return this.form.querySelector(selector);
  }

  pane(name) {
    return this.find(`[data-pane=${name}]`);
  }

  complain(error, again) {
    say(this.find("[role=alert]"), error?.message);
    this.find("[data-alert]").hidden = !error;
    this.again = again;
    this.find("[data-do=retry]").hidden = !again;
  }

  retry() {
    this.again();
  }

  show(step) {
    this.step = step;
    for (const pane of this.form.querySelectorAll("[data-pane]")) pane.hidden = pane.dataset.pane !== step;
    let passed = true;
    for (const item of this.form.querySelectorAll("[data-step]")) {
      passed &&= item.dataset.step !== step;
      item.classList.toggle("done", passed);
      item.ariaCurrent = item.dataset.step === step ? "step" : null;
    }
  }

  /** Asks for a step, after the requests before it. Without one, it renews the pane that shows by then. */
  go(step, focus) {
    const upload = this.upload;
    const isCurrent = () => upload && upload === this.upload;
    const work = () => isCurrent() && this.exchange(step ?? (this.step === "preview" ? "preview" : "columns"), focus, isCurrent);
    const fail = (error) => isCurrent() && this.complain(error, error.mayPass && (() => this.go(step, focus)));
    return (this.queue = this.queue.then(work).catch(fail));
  }

  async exchange(step, focus, isCurrent) {
    const sent = new Map(this.pending);
    const choices = [...sent].map(([name, { value }]) => [JSON.parse(name), value]);
    if (step === "check") this.query = this.step === "preview" ? this.query.replace(/\bpage=\d+/, "") : "";
    const address = `${this.form.dataset.steps}${this.upload}/${step}${step.includes("?") ? "" : this.query}`;
    const answer = await ask(address, { choices }).then(JSON.parse, (error) => {
      // A refused choice that no control shows could never be corrected.
      for (const [name, choice] of sent) if (error.status === 400 && !choice.control?.checkVisibility()) this.pending.delete(name);
      throw error;
    });
    await this.pressed; // New HTML could move a button from under the pointer.
    if (!isCurrent()) return;
    for (const [name, choice] of sent) if (this.pending.get(name) === choice) this.pending.delete(name);
    this.complain();
    if (answer.address) {
      this.upload = null;
      dialog.close();
      return location.assign(answer.address);
    }
    this.render(answer, focus);
  }

  render({ step, html, blocked }, focus) {
    const pane = this.pane(step);
    const [wasRunning, hadFocus, isNew] = [this.find("[data-running]"), pane.contains(document.activeElement), step !== this.step];
    if (isNew) this.pane("preview").replaceChildren();
    morph(pane, parse(html), (control) => this.pending.has(control.name));
    this.show(step);
    const target = document.getElementById(blocked ? "problem" : focus);
    if (target) {
      for (const details of pane.querySelectorAll("details")) details.open ||= details.contains(target);
      target.focus();
      target.scrollIntoView({ block: focus?.startsWith("option-") ? "center" : "start" });
    } else if (isNew || (hadFocus && !pane.contains(document.activeElement))) {
      pane.querySelector("h3").focus({ preventScroll: true });
    }
    const isRunning = this.find("[data-running]");
    this.find("[role=status]").textContent = isRunning ? isRunning.querySelector("h2").textContent : wasRunning ? "The preview is ready." : "";
    if (isRunning) this.follow();
  }

  async follow() {
    if (this.following) return;
    this.following = true;
    for (let wait = 150; this.upload && this.step === "preview" && this.find("[data-running]"); wait = POLL_MILLISECONDS) {
      await pause(wait);
      if (this.step === "preview") await this.go();
      if (!this.find("[data-alert]").hidden && !this.again) break;
    }
    this.following = false;
  }

  note(control) {
    const value = control.value === "" && "blankResets" in control.dataset ? null : control.value;
    this.pending.delete(control.name); // So that they are made in their order.
    this.pending.set(control.name, { value, control });
  }

  changed(control) {
    if (control.type === "file") {
      const [file] = control.files;
      control.value = ""; // So that the same file can be chosen again, once mended.
      return file && this.take(file);
    }
    if (control.dataset.search) {
      const query = new URL(control.dataset.search, location).searchParams;
      query.set("search", control.value);
      this.query = `?${query}`;
      return this.go();
    }
    this.note(control);
    // A new scope takes back the preview that was made for the old one.
    this.go(control.closest("[data-initial]") ? "columns" : undefined);
  }

  async takeBack(cell) {
    cell.value = cell.defaultValue;
    cell.blur();
    this.pending.set(cell.name, { value: null });
    await this.go();
    cell.focus();
  }

  clicked(event) {
    const button = event.target.closest("button, a");
    if (button?.dataset.do) return this[button.dataset.do]();
    if (button?.hasAttribute("data-turn")) {
      event.preventDefault();
      this.query = button.search;
      return this.go("preview", button.hash.slice(1));
    }
    if (button?.dataset.choose && event.detail > 1) return; // Another button may have moved under a double click.
    for (const [name, value] of JSON.parse(button?.dataset.choose ?? "[]")) {
      const key = JSON.stringify(name);
      for (const other of this.pending.keys()) if (JSON.stringify(JSON.parse(other)) === key) this.pending.delete(other);
      this.pending.set(key, { value });
    }
    if (button?.dataset.go || button?.dataset.choose) this.go(button.dataset.go, button.dataset.focus);
  }

  async findNames(input) {
    const search = input.value;
    const { names } = await ask(`${input.dataset.names}&${new URLSearchParams({ search })}`).then(JSON.parse, () => ({ names: [] }));
    if (input.value === search) this.find("#names").replaceChildren(...names.map((name) => new Option(name)));
  }

  async whileReading(name, work) {
    const sending = this.find("[data-sending]");
    const { signal } = (this.sender = new AbortController());
    sending.querySelector("bdi").textContent = name;
    sending.hidden = false;
    try {
      await work(sending.querySelector("progress"), signal);
    } catch (error) {
      if (!signal.aborted) this.complain(error);
    } finally {
      if (!signal.aborted) sending.hidden = true;
    }
  }

  take(file) {
    if (!this.form.reportValidity() || !this.mayLeave()) return;
    if (file.size > Number(this.form.dataset.mostBytes)) return this.complain(new Error(this.form.dataset.tooLarge));
    this.discard();
    this.chooseFile();
    for (const step of ["columns", "preview"]) this.pane(step).replaceChildren();
    for (const control of this.form.querySelectorAll("[data-initial] input")) this.note(control);
    return this.whileReading(file.name, async (bar, signal) => {
      this.upload = (await send(this.form.dataset.send, file, (share) => (bar.value = share || 0), signal)).id;
      bar.removeAttribute("value");
      await this.go("columns");
    });
  }

  /** Goes back to the first step. The upload stays until another file is chosen. */
  chooseFile() {
    this.complain();
    this.find("[data-kept]").hidden = !this.upload;
    this.show("file");
    this.find("[type=file]").focus();
  }

  mayLeave() {
    return !this.upload || !this.find("[data-has-work]") || confirm("Your edits of this file have not been imported. Discard them?");
  }

  close() {
    if (this.mayLeave()) dialog.close();
  }

  discard() {
    this.sender?.abort();
    this.pending.clear();
    // If this is lost, the server removes the file by itself later.
    if (this.upload) request(this.form.dataset.uploads + this.upload, { method: "DELETE", keepalive: true }).catch(() => {});
    this.upload = null;
  }
}

dialog.addEventListener("cancel", (event) => {
  if (event.target === dialog && !current.mayLeave()) event.preventDefault();
});
dialog.addEventListener("close", () => {
  if (dialog.open) return; // It has been opened again since.
  current.discard();
  dialog.replaceChildren();
});
addEventListener("pagehide", () => {
  current?.discard();
  dialog.close();
});
// A file that misses the drop zone by a little must not make the browser leave the page.
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    if (!dialog.open || !event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    dialog.classList.toggle("dragging", name === "dragover");
    const [file, another] = event.dataTransfer.files;
    if (name !== "drop" || !file) return;
    if (another) current.complain(new Error("Drop one file at a time."));
    else current.take(file);
  });
}
