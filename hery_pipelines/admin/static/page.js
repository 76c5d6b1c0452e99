// What the pages need beside the import dialog: menus, buttons, local times, and the parts that renew themselves.

import { openImport } from "./dialog.js";
import { download, keepCount } from "./export.js";
import { morph, parse } from "./morph.js";
import { ask, poll, say } from "./server.js";

const alert = document.getElementById("page-alert");

const working = new Set();

/** Does a button's work once at a time, and shows its error. */
async function attempt(button, work) {
  if (working.has(button)) return;
  working.add(button);
  say(alert);
  try {
    await work();
  } catch (error) {
    say(alert, error.message);
    alert.scrollIntoView({ block: "nearest" });
  }
  working.delete(button);
}

function closeMenus(except) {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(except);
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button, a");
  closeMenus(event.target);
  if (button?.dataset.import) attempt(button, () => openImport(button.dataset.import));
  if (button?.dataset.reopen) attempt(button, () => openImport(button.dataset.reopen, {}));
  if (button?.dataset.post) attempt(button, () => ask(button.dataset.post, {}).then(() => location.reload()));
  if (button?.dataset.opens) document.getElementById(button.dataset.opens).showModal();
  if (button?.matches(".menu a")) leaveMenu(button.closest(".menu"));
});

document.addEventListener("focusin", (event) => closeMenus(event.target));

document.addEventListener("keydown", (event) => {
  const menu = document.querySelector(".menu[open]");
  if (!menu) return;
  if (event.key === "Escape") leaveMenu(menu);
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) {
    event.preventDefault();
    const items = [...menu.querySelectorAll("summary, input, button:enabled, a")];
    items.at((items.indexOf(document.activeElement) + step) % items.length).focus();
  }
});

function leaveMenu(menu) {
  menu.open = false;
  menu.querySelector("summary").focus();
}

document.addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  if (!form.matches("[data-export]")) return;
  event.preventDefault();
  if (form.closest(".menu")) leaveMenu(form.closest(".menu"));
  attempt(submitter, () => download(form, submitter, document.getElementById("page-status")));
});
document.querySelectorAll("[data-counted]").forEach(keepCount);

const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
function withLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) time.textContent = clock.format(new Date(time.dateTime));
  return root;
}
withLocalTimes(document);

const panel = document.querySelector("[data-progress]");
if (panel) {
  poll(panel.dataset.progress, alert, (html) => {
    if (!html) return location.reload();
    morph(panel, parse(html));
    say(document.querySelector("[data-stage]"), panel.querySelector("h2").textContent.trim());
    return true;
  });
}

if (document.querySelector("[data-busy]")) {
  const renew = (html) => {
    const page = withLocalTimes(parse(html));
    const isBusy = page.querySelector("[data-busy]") !== null;
    for (const part of page.querySelectorAll("[data-live]")) morph(document.getElementById(part.id) ?? parse(""), part);
    return isBusy;
  };
  poll(location.href, alert, renew, 2000);
}
