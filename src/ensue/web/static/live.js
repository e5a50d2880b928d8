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

// What tells a node from its neighbours, when one comes or goes above it.
function identity(node) {
  const heading = node.querySelector?.(":scope > h2")?.textContent;
  return [node.nodeName, node.dataset?.id, heading ?? (node.nodeName === "DIV" && node.className)].join();
}

// Changes only what differs, so that focus, scrolling and opened tracebacks survive.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
  } else {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      if (name === "open") continue;
      if (!fresh.hasAttribute(name)) old.removeAttribute(name);
      else if (old.getAttribute(name) !== fresh.getAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    }
    morphChildren(old, fresh);
  }
}

function morphChildren(old, fresh) {
  const left = [...old.childNodes];
  const identities = new Map(left.map((node) => [node, identity(node)]));
  for (const node of [...fresh.childNodes]) {
    const wanted = identity(node);
    const candidates = node.nodeType === Node.ELEMENT_NODE ? left : left.slice(0, 1);
    const index = candidates.findIndex((each) => identities.get(each) === wanted);
    if (index < 0) {
      old.insertBefore(node, left[0] ?? null);
    } else {
      left.splice(0, index).forEach((gone) => gone.remove());
      morph(left.shift(), node);
    }
  }
  left.forEach((gone) => gone.remove());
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
  const say = (text) => (document.getElementById("progress").textContent = text);
  let passed = 0;
  for (let link; (link = document.querySelector("a[data-go-on]")) && rows.children.length < PAGE; ) {
    passed += Number(link.dataset.goOn);
    say(`Still looking: ${passed.toLocaleString("en")} read so far…`);
    const page = await load(link.href).catch(() => null);
    if (!page) return say("The dashboard did not answer. Press Keep looking to try again.");
    rows.append(...(page.getElementById("rows")?.children ?? []));
    document.getElementById("pager").replaceWith(page.getElementById("pager"));
  }
  if (!document.querySelector("#pager [rel=next]")) say(rows.children.length ? "That is all." : "Nothing matches.");
}

if (content.hasAttribute("data-live")) keepCurrent();
else if (document.querySelector("a[data-go-on]")) keepLooking();
