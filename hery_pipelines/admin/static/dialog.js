// The import dialog. It is one form, of which one pane shows at a time; the server renders each and judges all.

import { ask, follow, say, send } from "./server.js";

const dialog = document.getElementById("import-dialog");
let current;

export async function openImport(address) {
  const html = await ask(address);
  if (dialog.open) return;
  dialog.innerHTML = html;
  current = new Import(dialog.querySelector("form"));
  dialog.showModal();
  dialog.querySelector("input:not([type=hidden])").focus();
}

class Import {
  constructor(form) {
    this.form = form;
    this.alert = this.find("[role=alert]");
    this.carried = [...form.querySelectorAll("[data-carried]")];
    this.step = "file";
    this.turn = 0;
    form.addEventListener("change", (event) => this.attempt(() => this.changed(event.target)));
    form.addEventListener("click", (event) => this.attempt(() => this.clicked(event)));
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (this.step === "columns") this.attempt(() => this.preview());
    });
  }

  find(selector) {
    return this.form.querySelector(selector);
  }

  pane(name) {
    return this.find(`[data-pane=${name}]`);
  }

  async attempt(work) {
    try {
      await work();
    } catch (error) {
      say(this.alert, error.message);
    }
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
    this.pane(step).querySelector("[type=file], h3")?.focus();
  }

  /** One of the upload's steps. Null if something later has been asked for meanwhile. */
  async post(step) {
    const turn = ++this.turn;
    const answer = await ask(`${this.form.dataset.steps}${this.upload}/${step}`, this.form).catch((error) => {
      if (turn === this.turn) throw error;
    });
    if (turn !== this.turn) return null;
    say(this.alert);
    return answer;
  }

  changed(control) {
    if (control.type === "file") {
      const [file] = control.files;
      control.value = ""; // So that the same file can be chosen again, once mended.
      return file && this.take(file);
    }
    if (this.step === "preview") this.back(); // The scope was changed, so the preview no longer holds.
    return this.upload && (this.reading = this.read());
  }

  clicked(event) {
    const button = event.target.closest("button, a");
    // The second half of a double click may land on the next pane's Import button.
    if (button?.dataset.do === "confirm" && event.detail > 1) return;
    if (button?.dataset.do) return this[button.dataset.do](button);
    if (button?.dataset.option) return this.settle(button.dataset.option, button.value);
    if (button?.hasAttribute("data-turn")) {
      event.preventDefault();
      return this.turnPage(new URL(button.href));
    }
  }

  async take(file) {
    if (!this.form.reportValidity()) return;
    this.startOver();
    if (file.size > Number(this.form.dataset.mostBytes)) throw new Error(this.form.dataset.tooLarge);
    const sending = this.find("[data-sending]");
    const bar = sending.querySelector("progress");
    const { signal } = (this.sender = new AbortController());
    sending.querySelector("bdi").textContent = file.name;
    sending.hidden = false;
    try {
      this.upload = (await send(this.form.dataset.upload, file, (share) => (bar.value = share || 0), signal)).id;
      bar.removeAttribute("value");
      await (this.reading = this.read());
    } catch (error) {
      if (!signal.aborted) throw error;
    } finally {
      if (!signal.aborted) sending.hidden = true;
    }
  }

  async read() {
    const html = await this.post("columns");
    if (html === null) return;
    const reading = this.find("[data-reading]");
    if (reading) {
      const focused = reading.contains(document.activeElement) && document.activeElement.id;
      const fresh = Object.assign(document.createElement("template"), { innerHTML: html });
      reading.replaceWith(fresh.content.querySelector("[data-reading]"));
      if (focused !== false) (document.getElementById(focused) ?? this.find("[data-reading] h3")).focus();
    } else {
      this.pane("columns").innerHTML = html;
      for (const input of this.carried) input.remove(); // The options' own controls hold them now.
    }
    if (this.step === "file") this.show("columns");
  }

  /** Answers a question by setting its control. */
  async settle(option, value) {
    const control = [...this.form.elements].find((each) => each.name === option);
    control.value = value;
    if (control.closest("[data-reading]")) control.focus();
    this.reading = this.read();
    if (this.step !== "preview") return this.reading;
    this.back();
    await this.preview();
  }

  leaveOut() {
    for (const select of this.form.querySelectorAll(".mapping .open select")) select.selectedIndex = select.length - 1;
    return (this.reading = this.read());
  }

  async preview() {
    await this.reading.catch(() => (this.reading = this.read()));
    if (this.find("[data-blocked]")) return this.find("[data-problem]").focus();
    const html = await this.post("preview");
    if (html === null) return;
    this.pane("preview").innerHTML = html;
    this.show("preview");
    const panel = this.find("[data-progress]");
    if (panel && (await follow(panel, this.find("[role=status]"), this.alert))) {
      const result = await ask(panel.dataset.then);
      if (!panel.isConnected) return;
      this.pane("preview").innerHTML = result;
      this.find("[role=status]").textContent = "The preview is ready.";
      this.show("preview");
    }
  }

  async turnPage(address) {
    const html = await ask(address);
    if (this.step !== "preview") return;
    this.pane("preview").innerHTML = html;
    this.find(address.hash).focus();
    this.find(address.hash).scrollIntoView();
  }

  async confirm(button) {
    button.disabled = true;
    try {
      const answer = await this.post("confirm");
      if (answer === null) return;
      this.upload = null;
      dialog.close();
      location.assign(JSON.parse(answer).address);
    } finally {
      button.disabled = false;
    }
  }

  back() {
    this.pane("preview").replaceChildren();
    this.show("columns");
  }

  startOver() {
    this.discard();
    say(this.alert);
    this.find("[data-sending]").hidden = true;
    this.pane("columns").replaceChildren();
    this.pane("preview").replaceChildren();
    this.pane("file").append(...this.carried);
    this.show("file");
  }

  close() {
    dialog.close();
  }

  discard() {
    this.turn++;
    this.sender?.abort();
    // If this is lost, the server removes the file by itself later.
    if (this.upload) fetch(this.form.dataset.uploads + this.upload, { method: "DELETE", keepalive: true }).catch(() => {});
    this.upload = null;
  }
}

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
    if (another) say(current.alert, "Drop one file at a time.");
    else current.attempt(() => current.take(file));
  });
}
