// What the pages need beside the import dialog: menus, local times, and a progress panel that renews itself.

import { openImport } from "./dialog.js";
import { follow, say } from "./server.js";

const alert = document.getElementById("page-alert");

function closeMenus(except) {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(except);
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button, a");
  closeMenus(event.target);
  if (button?.dataset.import) {
    openImport(button.dataset.import).then(() => say(alert), (error) => say(alert, error.message));
  }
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

document.addEventListener("submit", ({ target, submitter }) => {
  if (target.closest(".menu")) leaveMenu(target.closest(".menu"));
  if (submitter?.dataset.busy) {
    submitter.textContent = submitter.dataset.busy;
    for (const button of target.querySelectorAll("button")) button.disabled = true;
  }
});

const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
for (const time of document.querySelectorAll("time")) time.textContent = clock.format(new Date(time.dateTime));

const panel = document.querySelector("[data-progress]");
if (panel && (await follow(panel, document.querySelector("main [role=status]"), alert))) location.reload();
