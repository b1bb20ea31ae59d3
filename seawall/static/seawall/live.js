// Keeps the `data-live` parts of a page up to date, for as long as `#live` says how often. Nodes are changed in
// place, so focus, scrolling and open folds survive. Each update ends with the event `seawall:updated`.
"use strict";
{
  const TIMEOUT = 10000;
  const [live, pause, stale] = ["live", "pause", "stale"].map((id) => document.getElementById(id));
  let paused = false;
  let timer;

  // A node with a key only ever stands for that key, so a focused link cannot turn into another's.
  const identity = (node) => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;

  function update(node, fresh) {
    if (node.nodeType !== Node.ELEMENT_NODE) {
      if (node.data !== fresh.data) node.data = fresh.data;
      return;
    }
    for (const name of node.getAttributeNames()) {
      if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    }
    const spare = [...node.childNodes];
    const children = [...fresh.childNodes].map((wanted) => {
      const place = spare.findIndex((child) => identity(child) === identity(wanted));
      if (place < 0) return wanted;
      const [child] = spare.splice(place, 1);
      update(child, wanted);
      return child;
    });
    spare.forEach((child) => child.remove());
    children.forEach((child, place) => {
      if (node.childNodes[place] !== child) node.insertBefore(child, node.childNodes[place] ?? null);
    });
  }

  function show(page) {
    const focused = document.activeElement;
    for (const node of document.querySelectorAll("[data-live]")) update(node, page.getElementById(node.id));
    // Moving a node takes its focus away.
    if (document.activeElement !== focused) (focused.isConnected ? focused : document.querySelector("h1[data-live]")).focus({ preventScroll: true });
    document.dispatchEvent(new Event("seawall:updated"));
  }

  async function whyNotRefreshed() {
    const options = { headers: { "Seawall-Refresh": "1" }, signal: AbortSignal.timeout(TIMEOUT) };
    try {
      const response = await fetch(location.href, options);
      if (!response.ok) return `The server answers ${response.status}.`;
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const fresh = page.getElementById("live");
      if (!fresh) return "You are logged out, or may no longer see this. Reload the page.";
      if (!fresh.dataset.every) delete live.dataset.every;
      if (!paused) show(page);
      return "";
    } catch {
      return "The server does not answer.";
    }
  }

  async function refresh() {
    if (paused || document.hidden || !live.dataset.every) return;
    const why = await whyNotRefreshed();
    const text = why && `This page is out of date. ${why}`;
    if (stale.textContent !== text) stale.textContent = text;
    stale.hidden = !why;
    stale.parentElement.classList.toggle("stale", Boolean(why));
    refreshIn(live.dataset.every);
  }

  function refreshIn(seconds) {
    clearTimeout(timer);
    timer = setTimeout(refresh, seconds * 1000);
  }

  if (pause) pause.hidden = false;
  pause?.addEventListener("click", () => {
    paused = !paused;
    pause.textContent = paused ? "Resume updates" : "Pause updates";
    refreshIn(0);
  });
  document.addEventListener("visibilitychange", () => refreshIn(0));
  refreshIn(live.dataset.every);
}
