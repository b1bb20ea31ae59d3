// Shows the latest checkouts, and asks again while one is under way. It uses the helpers of shop.js.
"use strict";

const POLL_EVERY = 1000;
const STATE_COLOURS = { done: "good", failed: "bad", "timed out": "bad" };
let shownCheckouts, nextPoll;

function confirmButton(url) {
  const button = element("button", "", "Confirm as the partner");
  button.onclick = async () => {
    const started = performance.now();
    const response = await fetch(url, { method: "post", credentials: "omit" }).catch(() => null);
    log(response?.status ?? "none", response?.ok, started, ["The partner's confirmation"]);
    watch();
  };
  return button;
}

function checkoutCard(checkout) {
  const head = element("tr", "", ...["step", "state", "time", "undo job"].map((name) => cell("th", name)));
  const rows = checkout.steps.map(({ name, state, at, undo }) =>
    element("tr", "", cell("td", name), element("td", STATE_COLOURS[state] ?? "", state), cell("td", at), cell("td", undo)),
  );
  const link = Object.assign(element("a", "", `Its job in the admin (${checkout.state})`), { href: checkout.job_url });
  return element(
    "section",
    "card",
    element("h2", "", `Payment ${checkout.payment}: ${checkout.status}`),
    element("table", "", head, ...rows),
    checkout.error ? element("p", "bad", checkout.error) : "",
    element("p", "actions", checkout.confirm_url ? confirmButton(checkout.confirm_url) : "", link),
  );
}

async function watch() {
  const place = document.getElementById("checkouts");
  let isUnderWay = true;
  try {
    const text = await (await fetch(place.dataset.url, { credentials: "omit", cache: "no-store" })).text();
    const { in_stock, checkouts } = JSON.parse(text);
    isUnderWay = checkouts.some((checkout) => !checkout.has_ended);
    // Drawing the same again would take the button from under a click.
    if (text !== shownCheckouts) {
      place.replaceChildren(element("p", "note", `${in_stock} docks are in stock.`), ...checkouts.map(checkoutCard));
    }
    shownCheckouts = text;
  } catch {
    // The shop may be restarting, and its checkouts go on afterwards.
  }
  clearTimeout(nextPoll);
  if (isUnderWay) nextPoll = setTimeout(watch, POLL_EVERY);
}

document.addEventListener("answered", watch);
watch();
