// Keeps the page current, and goes on with a filter that ran out of time.

const SHORTEST_PAUSE = 2000;
const REST = 50; // times the last request's length, so that a slow database is asked less
const PAGE = 50;

const content = document.getElementById("content");
const toggle = document.getElementById("live");

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function load(url) {
  const response = await fetch(url, { headers: { "X-Refresh": "1" }, redirect: "error" });
  if (!response.ok) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// Changes only what differs, so that focus, scrolling and opened tracebacks survive.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.dataset?.id !== fresh.dataset?.id) {
    old.replaceWith(fresh);
  } else if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
  } else {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      if (name === "open") continue;
      if (!fresh.hasAttribute(name)) old.removeAttribute(name);
      else if (old.getAttribute(name) !== fresh.getAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    }
    const before = [...old.childNodes];
    const after = [...fresh.childNodes];
    after.forEach((node, index) => (before[index] ? morph(before[index], node) : old.append(node)));
    before.slice(after.length).forEach((node) => node.remove());
  }
}

// Rows must not move while somebody is choosing among them.
function isInUse(fresh) {
  const rowsOf = (page) => [...page.querySelectorAll("tr[data-id]")].map((row) => row.dataset.id).join();
  const choosing = content.querySelector("tbody:focus-within, [name=id]:checked, tbody :is(a, button, input):hover");
  return !getSelection().isCollapsed || (choosing && rowsOf(content) !== rowsOf(fresh));
}

async function refresh() {
  const page = await load(location.href);
  const fresh = page.getElementById("content");
  if (!fresh.hasAttribute("data-live") || isInUse(fresh)) return;
  morph(content, fresh);
  morph(document.getElementById("menu"), page.getElementById("menu"));
}

async function keepCurrent() {
  let paused = sessionStorage.getItem("ensue-paused") === "true";
  let lost = false;
  const show = () => {
    toggle.textContent = paused ? "Paused" : lost ? "Out of date" : "Live";
    toggle.ariaPressed = !paused;
    toggle.classList.toggle("lost", lost && !paused);
  };
  toggle.hidden = false;
  toggle.addEventListener("click", () => {
    sessionStorage.setItem("ensue-paused", (paused = !paused));
    show();
  });
  for (let took = 0; ; ) {
    show();
    await sleep(Math.min(Math.max(SHORTEST_PAUSE, REST * took), 60000));
    if (paused || document.hidden) continue;
    lost = await refresh().then(() => false, () => true);
    const timing = performance.getEntriesByType("resource").at(-1);
    took = timing && !lost ? timing.responseStart - timing.requestStart : 0;
    performance.clearResourceTimings();
  }
}

async function keepLooking() {
  const rows = document.getElementById("rows");
  let passed = 0;
  for (let link; (link = document.querySelector("a[data-go-on]")) && rows.children.length < PAGE; ) {
    passed += Number(link.dataset.goOn);
    document.getElementById("progress").textContent = `Still looking: ${passed.toLocaleString("en")} read so far…`;
    const page = await load(link.href);
    rows.append(...(page.getElementById("rows")?.children ?? []));
    document.getElementById("pager").replaceWith(page.getElementById("pager"));
  }
  if (!document.querySelector("#pager [rel=next]")) {
    document.getElementById("progress").textContent = rows.children.length ? "That is all." : "Nothing matches.";
  }
}

if (content.hasAttribute("data-live")) keepCurrent();
else if (document.querySelector("a[data-go-on]")) keepLooking();
