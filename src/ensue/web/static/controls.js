// Confirmations, ticking, and the keyboard. Every page also works without them.

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

document.addEventListener("formdata", ({ target, formData }) => {
  if (target.method !== "get") return;
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

document.addEventListener("change", ({ target }) => {
  if (target.id !== "tick-all") return;
  for (const box of document.querySelectorAll("[name=id]")) box.checked = target.checked;
});

function moveBy(step) {
  const rows = [...document.querySelectorAll("tbody tr:has(a)")];
  const next = rows[rows.indexOf(document.activeElement.closest("tr")) + step];
  (next?.querySelector("a.name") ?? next?.querySelector("a"))?.focus();
}

const KEYS = {
  "/": () => document.querySelector(".filters input:not([type=hidden])")?.focus(),
  j: () => moveBy(1),
  k: () => moveBy(-1),
  x: () => document.activeElement.closest("tr")?.querySelector("[name=id]")?.click(),
};

let lastKey = "";
document.addEventListener("keydown", (event) => {
  const typing = event.target.matches("input:not([type=checkbox]), select");
  if (typing && event.key === "Escape") event.target.blur();
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  if (lastKey === "g") {
    document.querySelector(`#menu [data-key="${CSS.escape(event.key)}"]`)?.click();
  } else if (Object.hasOwn(KEYS, event.key)) {
    event.preventDefault();
    KEYS[event.key]();
  }
  lastKey = event.key;
});

for (const current of document.querySelectorAll("#menu [aria-current], .tabs [aria-current]")) {
  current.parentElement.scrollLeft = current.offsetLeft - 100; // on a phone it may be out of sight
}
document.querySelector("form[data-go-on]")?.submit();
