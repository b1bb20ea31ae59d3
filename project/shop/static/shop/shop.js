// Sends each form with fetch, and shows the answer and what Seawall said about it.
"use strict";

const SHOWN_HEADERS = ["Cache-Status", "Idempotent-Replayed", "Retry-After"];
const KEPT_REQUESTS = 6;

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function cell(tag, value) {
  if (typeof value === "number") return element(tag, "", value.toLocaleString("en"));
  if (typeof value === "boolean") return element(tag, "", value ? "yes" : "no");
  if (/^\d{4}-\d\d-\d\dT/.test(value)) return element(tag, "", new Date(value).toLocaleTimeString());
  return element(tag, "", String(value));
}

function table(rows) {
  if (!rows.length) return element("p", "note", "None yet.");
  const line = (tag, values) => element("tr", "", ...values.map((value) => cell(tag, value)));
  const names = Object.keys(rows[0]).map((name) => name.replaceAll("_", " "));
  return element("table", "", line("th", names), ...rows.map((row) => line("td", Object.values(row))));
}

function show(answer) {
  const fields = Object.entries(answer);
  const single = fields.filter(([, value]) => !Array.isArray(value));
  const lists = fields.filter(([, value]) => Array.isArray(value));
  document.getElementById("answer").replaceChildren(
    ...(single.length ? [table([Object.fromEntries(single)])] : []),
    ...lists.flatMap(([name, rows]) => [element("h2", "", name), table(rows)]),
  );
}

// What is on show answered an earlier question, such as another city's forecast.
function forget(form) {
  if (form.method === "get") document.getElementById("answer").replaceChildren();
}

function log(status, good, started, notes) {
  const list = document.getElementById("requests");
  const took = `${Math.round(performance.now() - started)} ms`;
  const parts = [element("b", good ? "good" : "bad", status), element("span", "", took), notes.join(" · ")];
  list.prepend(element("li", "", ...parts));
  list.children[KEPT_REQUESTS]?.remove();
}

async function send(form, signal) {
  const fields = new URLSearchParams(new FormData(form));
  const key = form.querySelector("[data-key]");
  // The admin's session cookie would make the request a private one, which the output cache never shares.
  const options = { method: form.method, credentials: "omit", cache: "no-store", signal };
  const started = performance.now();
  try {
    const response = await (form.method === "post"
      ? fetch(form.action, { ...options, body: fields, headers: key ? { "Idempotency-Key": key.value } : {} })
      : fetch(`${form.action}?${fields}`, options));
    const answer = await response.json().catch(() => ({ detail: response.statusText }));
    const said = SHOWN_HEADERS.filter((name) => response.headers.has(name));
    const notes = said.map((name) => `${name}: ${response.headers.get(name)}`);
    if (response.ok) show(answer);
    else notes.unshift(answer.detail ?? JSON.stringify(answer));
    if (!response.ok) forget(form);
    log(response.status, response.ok, started, notes);
  } catch {
    forget(form);
    log("none", false, started, [signal.aborted ? "You gave up." : "The server cannot be reached."]);
  }
}

for (const form of document.forms) {
  const giveUp = form.querySelector("[data-give-up]");
  const newKey = form.querySelector("[data-new-key]");

  function setWaiting(waiting) {
    form.ariaBusy = waiting;
    for (const button of form.querySelectorAll("button")) button.disabled = button === giveUp ? !waiting : waiting;
  }

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const controller = new AbortController();
    if (giveUp) giveUp.onclick = () => controller.abort();
    setWaiting(true);
    const times = Number(event.submitter?.dataset.times ?? 1);
    await Promise.all(Array.from({ length: times }, () => send(form, controller.signal)));
    setWaiting(false);
    document.dispatchEvent(new Event("answered"));
  });

  if (newKey) {
    newKey.onclick = () => (form.querySelector("[data-key]").value = Math.random().toString(36).slice(2));
    newKey.click();
  }
  if ("onLoad" in form.dataset) form.requestSubmit();
}
