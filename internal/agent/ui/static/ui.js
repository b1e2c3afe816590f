// The agent renders every page. This script fetches them with the session, keeps them
// current, and asks before an action. It never turns users' text into markup.

const $ = (id) => document.getElementById(id);
const app = $("app");

const pause = 1000; // between two updates, in ms
const longestPoll = 5000; // after which the agent answers even if nothing has changed
const grace = 3000; // for an answer, before the page says that there is none
const patience = 20000; // before a request is given up
const logLimit = 512 * 1024; // characters of a log that the page holds
const noAnswer = "The agent does not answer.";

// The session is no cookie, because a cookie would also go to tasks on other ports of this host.
const sessionKey = "troupe-session";
const session = () => localStorage.getItem(sessionKey);

function request(url, { method, headers, signal } = {}) {
  const signals = [AbortSignal.timeout(patience), signal].filter(Boolean);
  return fetch(url, { method, headers: { "X-Troupe-Session": session() ?? "", ...headers }, signal: AbortSignal.any(signals) });
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const here = () => location.pathname + location.search;

// Logging in

async function logIn(headers) {
  try {
    const response = await fetch("/ui/login", { method: "POST", headers, signal: AbortSignal.timeout(patience) });
    const text = (await response.text()).trim();
    if (!response.ok) return text;
    localStorage.setItem(sessionKey, text);
    return "";
  } catch {
    return noAnswer;
  }
}

function showLogin(problem) {
  watching.abort();
  $("confirm").close();
  app.replaceChildren();
  setOffline("");
  document.title = "Log in · Troupe";
  $("login").hidden = false;
  $("login-error").textContent = problem;
  $("token").focus();
}

async function start() {
  const link = new URLSearchParams(location.hash.slice(1)).get("link");
  let problem = "";
  if (link !== null) {
    history.replaceState(null, "", here());
    problem = await logIn({ "X-Troupe-Link": link });
  }
  if (session()) watch({ problem });
  else showLogin(problem);
}

async function logOut() {
  watching.abort();
  const ended = await request("/ui/logout", { method: "POST" }).then((r) => r.ok || r.status === 401, () => false);
  localStorage.removeItem(sessionKey);
  showLogin(ended ? "" : "This browser has forgotten the session, but the agent could not be told to end it.");
}

// Live updates

let watching = new AbortController();
let shownAt;

// watch shows the page of the current URL and keeps it current, until it is called again or the tab is hidden.
async function watch({ onShown, problem } = {}) {
  watching.abort();
  const { signal } = (watching = new AbortController());
  let index = "";
  do {
    const [began, used] = [performance.now(), session()];
    const late = setTimeout(setOffline, grace + (index ? longestPoll : 0), noAnswer);
    try {
      const response = await request(here(), { signal, headers: { "X-Troupe-Index": index } });
      const text = await response.text();
      if (session() !== used) continue; // Another tab has logged in or out.
      if (response.status === 401 || !used) {
        localStorage.removeItem(sessionKey);
        return showLogin(problem || (used ? text : ""));
      }
      const isPage = response.headers.get("Content-Type")?.startsWith("text/html");
      const page = isPage && new DOMParser().parseFromString(text, "text/html");
      if (!isPage || !page.getElementById("main")) throw new Error(isPage ? `status ${response.status}` : text.trim().slice(0, 300));
      index = response.headers.get("X-Troupe-Index") ?? "";
      show(page);
      onShown?.();
      onShown = problem = undefined;
      followLog(signal);
    } catch (error) {
      if (signal.aborted) return;
      index = "";
      setOffline(error.name === "Error" ? `The agent cannot show this page: ${error.message}.` : noAnswer);
    } finally {
      clearTimeout(late);
    }
    await sleep(Math.max(pause - (performance.now() - began), pause / 2));
  } while (!signal.aborted && !document.hidden);
}

function show(page) {
  const focused = document.activeElement;
  document.title = page.title;
  $("login").hidden = true;
  morph(app, page.getElementById("app"));
  if (focused !== document.activeElement && app.contains(focused)) focused.focus({ preventScroll: true });
  shownAt = new Date();
  setOffline("");
}

function setOffline(problem) {
  const since = app.childElementCount ? ` What you see is from ${shownAt?.toLocaleTimeString()}, and may no longer be true.` : "";
  const text = problem && `${problem}${since} Trying again.`;
  if ($("offline").textContent !== text) $("offline").textContent = text;
  $("offline").hidden = !problem;
  document.body.classList.toggle("stale", !!problem);
  if (problem) document.title = "No answer · Troupe";
}

// morph makes a node equal to another with few changes, so that focus, scroll, selection and typed text
// stay. Elements are matched by id, or else by position. One with data-keep belongs to the script.
function morph(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== wanted.nodeValue) node.nodeValue = wanted.nodeValue;
    return;
  }
  if (node.hasAttribute("data-keep") || node.isEqualNode(wanted)) return;
  for (const name of new Set([...node.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  const ids = new Set([...wanted.children].map((child) => child.id));
  const byID = new Map();
  for (const child of [...node.children].filter((child) => child.id)) {
    if (ids.has(child.id)) byID.set(child.id, child);
    else child.remove();
  }
  let next = node.firstChild;
  for (const child of [...wanted.childNodes]) {
    const match = child.id ? byID.get(child.id) : !next?.id && next;
    byID.delete(child.id);
    if (!match || match.nodeName !== child.nodeName) {
      node.insertBefore(child, next);
      continue;
    }
    if (match === next) next = next.nextSibling;
    else node.insertBefore(match, next);
    morph(match, child);
  }
  while (next?.nextSibling) next.nextSibling.remove();
  next?.remove();
}

// Moving between pages

let shownURL = here();

// open loads the current URL. With a scroll position it is another page, and else the same with other choices.
function open(scroll) {
  shownURL = here();
  $("confirm").close();
  watch({
    onShown() {
      if ($("filter")) $("filter").value = $("filter").defaultValue;
      if (scroll === undefined) return;
      $("main").focus({ preventScroll: true });
      scrollTo(0, scroll);
    },
  });
}

function go(link) {
  const stay = link.hasAttribute("data-stay");
  history.replaceState({ scroll: scrollY }, "");
  if (stay) history.replaceState(null, "", link.href + location.hash); // which is the timeline's selection
  else history.pushState(null, "", link.href);
  open(stay ? undefined : 0);
}

let typing;

function filter() {
  const url = new URL(location);
  url.searchParams.delete("page");
  if ($("filter").value) url.searchParams.set("q", $("filter").value);
  else url.searchParams.delete("q");
  history.replaceState(null, "", url);
  shownURL = here();
  watching.abort();
  clearTimeout(typing);
  typing = setTimeout(watch, 120);
}

// Logs

const followed = new WeakMap(); // by element: where its text ends, and which watch reads on

async function followLog(signal) {
  const log = document.querySelector("[data-log]");
  if (!log || followed.get(log)?.signal === signal) return;
  const state = { cursor: "", decoder: new TextDecoder(), ...followed.get(log), signal };
  followed.set(log, state);
  const output = log.querySelector("pre");
  const wanted = () => $("follow")?.checked || !output.classList.contains("loaded");
  const problem = log.querySelector(".error");
  while (!signal.aborted && log.isConnected) {
    try {
      if (wanted()) {
        const response = await request(`${log.dataset.log}&after=${encodeURIComponent(state.cursor)}`, { signal });
        const bytes = await response.arrayBuffer();
        problem.textContent = response.ok ? "" : new TextDecoder().decode(bytes);
        if (response.ok && wanted()) {
          output.classList.add("loaded");
          state.cursor = response.headers.get("X-Troupe-Cursor") ?? "";
          append(output, state.decoder.decode(bytes, { stream: true }));
        }
      }
    } catch {
      // The page's own update says that the agent does not answer.
    }
    await sleep(pause);
  }
}

function append(output, text) {
  if (!text) return;
  const atEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 24;
  const part = document.createElement("span");
  part.textContent = text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, ""); // a terminal's colours
  output.append(part);
  while (output.textContent.length > logLimit || output.childElementCount > 2000) output.firstChild.remove();
  if (atEnd) output.scrollTop = output.scrollHeight;
}

// Actions

// asked is a copy of the button's data, so that no update changes what the open dialog will do.
let asked;

function ask(button) {
  asked = { ...button.dataset };
  $("confirm-title").textContent = asked.title;
  $("confirm-text").textContent = asked.text;
  $("confirm-error").textContent = "";
  $("confirm-yes").textContent = asked.verb;
  $("confirm-yes").className = `button ${"danger" in asked ? "danger" : "primary"}`;
  $("confirm-yes").disabled = false;
  $("confirm").showModal();
}

let announced;

function announce(text) {
  $("done").textContent = text;
  clearTimeout(announced);
  announced = setTimeout(() => ($("done").textContent = ""), 8000);
}

async function act() {
  const action = asked;
  $("confirm-yes").disabled = true;
  $("confirm-no").focus();
  let ok = false;
  let text = "The agent did not answer. It may still have done this, so look before you try again.";
  try {
    const response = await request(action.action, { method: "POST" });
    [ok, text] = [response.ok, await response.text()];
  } catch {
    // The text above says it.
  }
  const waiting = asked === action && $("confirm").open;
  if (waiting && !ok) {
    $("confirm-error").textContent = text;
    return;
  }
  if (waiting) $("confirm").close();
  announce(text);
}

// Wiring

document.addEventListener("click", (event) => {
  const target = event.target.closest("a, button");
  const plain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey || event.defaultPrevented);
  if (target?.matches("[data-action]")) ask(target);
  else if (target?.id === "confirm-yes") act();
  else if (target?.id === "confirm-no") $("confirm").close();
  else if (target?.id === "logout") logOut();
  else if (plain && target instanceof HTMLAnchorElement && target.matches('[href^="/ui/"]')) {
    event.preventDefault();
    go(target);
  }
});

document.addEventListener("input", (event) => event.target.id === "filter" && filter());

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input") || !$("filter")) return;
  event.preventDefault();
  $("filter").focus();
  $("filter").select();
});

$("login").addEventListener("submit", async (event) => {
  event.preventDefault();
  const token = $("token").value.trim();
  $("token").value = "";
  const problem = /^[ -~]+$/.test(token) ? await logIn({ "X-Nomad-Token": token }) : "That is not the API's token.";
  if (problem) showLogin(problem);
  else open(0);
});

document.addEventListener("visibilitychange", () => {
  if (document.hidden) watching.abort();
  else if (session()) watch();
});

addEventListener("popstate", (event) => here() !== shownURL && session() && open(event.state?.scroll ?? 0));
addEventListener("hashchange", () => location.hash.startsWith("#link=") && start());
addEventListener("storage", () => (session() ? watch() : showLogin("")));

start();
