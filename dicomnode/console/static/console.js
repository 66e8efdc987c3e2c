// What all pages share: requests, messages, and the parts that keep themselves up to date.

const REFRESH_MS = 2000;
const TYPING_MS = 200;
const TOAST_MS = 6000;

export const $ = (selector, within = document) => within.querySelector(selector);
export const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];
export const csrf = $("meta[name=csrf]").content;

let toastTimer;
export function toast(text, isAlarm = false) {
  Object.assign($("#toast"), { textContent: text, className: isAlarm ? "alarm" : "", hidden: !text });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = true), TOAST_MS);
}

export function messageOf(body) {
  try {
    return JSON.parse(body).error;
  } catch {
    return body.startsWith("<") || !body ? "The node gave no usable answer." : body;
  }
}

// Throws an Error whose message is fit to show.
export async function ask(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("The node does not answer.");
  });
  if (response.status === 401) location.replace(`/login?then=${location.pathname}`);
  if (!response.ok) throw new Error(messageOf(await response.text()));
  return response;
}

export function post(path, content) {
  const headers = { "Content-Type": "application/json", "X-CSRF-Token": csrf };
  return ask(path, { method: "POST", headers, body: JSON.stringify(content) });
}

// Keeps the focus and what has been unfolded.
export function fill(region, html) {
  const kept = $$("details[open]", region).map((details) => details.id);
  const focused = region.contains(document.activeElement) && document.activeElement.id;
  region.innerHTML = html;
  for (const id of kept) document.getElementById(id)?.setAttribute("open", "");
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

const main = $("main");
const served = new Map($$("[data-live]").map((region) => [region.id, region.innerHTML]));
let latestRequest = 0;

async function update(path, options) {
  const number = ++latestRequest;
  const response = await ask(path, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (number !== latestRequest) return;
  if ($("main", page).dataset.shows !== main.dataset.shows) return location.reload();
  main.dataset.refresh = $("main", page).dataset.refresh;
  for (const region of $$("[data-live]", page)) {
    if (served.get(region.id) === region.innerHTML) continue;
    served.set(region.id, region.innerHTML);
    fill(document.getElementById(region.id), region.innerHTML);
  }
}

let searches = Promise.resolve();

async function refresh() {
  await searches;
  if (!document.hidden) {
    const request = update(main.dataset.refresh, { headers: { "X-Refresh": "1" } });
    $("#offline").hidden = await request.then(() => true, () => false);
  }
  setTimeout(refresh, REFRESH_MS);
}

function searchWhileTyping(form) {
  let timer;
  const search = async () => {
    await update(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    history.replaceState(null, "", main.dataset.refresh);
  };
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      searches = searches.then(search).catch((error) => toast(error.message, true));
    }, TYPING_MS);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === form.words) return;
    event.preventDefault();
    form.words.select();
  });
}

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

document.addEventListener("click", async ({ target }) => {
  if (target.dataset.copy) {
    await navigator.clipboard.writeText(document.getElementById(target.dataset.copy).innerText);
    toast("Copied.");
  } else if (target.matches("[data-back]")) {
    history.back();
  } else if (!target.closest("a, button") && getSelection().isCollapsed) {
    target.closest("[data-opens]")?.querySelector("a").click();
  }
});

toast($("#toast").textContent);
if (main.dataset.refresh) setTimeout(refresh, REFRESH_MS);
if ($("#search")) searchWhileTyping($("#search"));
