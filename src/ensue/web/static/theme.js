// Runs before the first paint, so that the page never flashes in the other theme.

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("ensue-theme") ?? "system";

document.addEventListener("click", (event) => {
  if (event.target.id !== "theme") return;
  const systemIsDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const other = systemIsDark ? "light" : "dark";
  root.dataset.theme = root.dataset.theme === other ? "system" : other;
  localStorage.setItem("ensue-theme", root.dataset.theme);
});
