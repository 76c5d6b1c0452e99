// Starts exports, counts their rows beforehand, and says why one has failed.
import { ask, request, say } from "./server.js";

function queryOf(form, button) {
  const query = new URLSearchParams(new FormData(form, button));
  if (button?.dataset.editable) query.set("editable", button.dataset.editable);
  if (form.elements.column && !query.has("column")) throw new Error("Choose at least one column.");
  return query;
}

function save(address, name = "") {
  Object.assign(document.createElement("a"), { href: address, download: name }).click();
}

export async function download(form, button, status) {
  const query = queryOf(form, button);
  // The browser streams other formats to disk, and would show nothing of an error in the choices.
  if (query.get("format") !== "xlsx") return ask(`${form.action}/count?${query}`).then(() => save(`${form.action}?${query}`));
  say(status, "The workbook is being made.");
  try {
    const response = await request(`${form.action}?${query}`);
    const file = await response.blob().catch(async () => {
      await ask(`${form.action}/check?${query}`);
      throw new Error("The download broke off. Try again.");
    });
    const address = URL.createObjectURL(file);
    save(address, response.headers.get("Content-Disposition").match(/filename="(.*?)"/)[1]);
    setTimeout(() => URL.revokeObjectURL(address), 60_000);
  } finally {
    say(status);
  }
}

export function keepCount(form) {
  const output = form.querySelector("output");
  let turn = 0;
  async function count() {
    const own = ++turn;
    const counting = async () => JSON.parse(await ask(`${form.action}/count?${queryOf(form)}`)).rows;
    const result = form.checkValidity() ? await counting().catch((error) => error) : null;
    if (own !== turn) return;
    output.classList.toggle("bad", result instanceof Error);
    output.textContent = result?.message ?? (result === null ? "" : `${result.toLocaleString("en")} ${result === 1 ? "row" : "rows"}`);
  }
  form.addEventListener("change", count);
  count();
}
