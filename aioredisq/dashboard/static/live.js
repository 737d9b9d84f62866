// Keeps the page current: asks for it again, and changes only what differs.

import { drawAll } from "./charts.js";
import { record } from "./history.js";

const INTERVAL = 2_000;
const SLOW_INTERVAL = 15_000; // under the time for which the server keeps its connections
const TIMEOUT = 10_000;

const main = document.querySelector("main");
const toggle = document.getElementById("live");
const trouble = document.getElementById("trouble");

let timer;
let request;
let isFrozen = false;
let updatedAt = new Date();

function refresh() {
  stop();
  // Unlike fetch, this parses the page itself, so no string of HTML ever passes through a script.
  request = new XMLHttpRequest();
  request.open("GET", location.href);
  request.responseType = "document";
  request.timeout = TIMEOUT;
  request.onload = request.onerror = request.ontimeout = () => {
    refreshLater();
    show(request.status, request.response);
  };
  request.send();
}

function refreshLater() {
  const isSlow = document.hidden || main.dataset.live === "slowly";
  timer = setTimeout(refresh, isSlow ? SLOW_INTERVAL : INTERVAL);
}

function stop() {
  clearTimeout(timer);
  request?.abort();
}

function show(status, page) {
  const fresh = page?.querySelector("main[data-live]");
  if (!fresh || status >= 500) {
    const reason =
      page?.getElementById("reason")?.textContent ??
      (status ? "The dashboard did not send this page; try reloading" : "The dashboard is out of reach");
    trouble.textContent = `Not updated since ${updatedAt.toLocaleTimeString()}. ${reason}`;
    setState("stale", "Reconnecting");
    return;
  }
  updatedAt = new Date();
  document.title = page.title;
  record(fresh);
  morph(main, fresh);
  drawAll();
  setState("live", "Live");
}

function setState(state, label) {
  toggle.dataset.state = state;
  toggle.textContent = label;
  toggle.hidden = false;
  trouble.hidden = state !== "stale";
}

// Changing nodes in place keeps the focus, the selection and the scroll position.
function morph(node, fresh) {
  if (node.nodeName !== fresh.nodeName || node.dataset?.draw !== fresh.dataset?.draw) {
    node.replaceWith(fresh);
  } else if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
  } else if (!isInUse(node)) {
    for (const name of node.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) node.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    }
    if (!node.dataset.draw) morphChildren(node, fresh);
  }
}

function morphChildren(node, fresh) {
  const children = [...node.childNodes];
  const wanted = [...fresh.childNodes];
  children.forEach((child, i) => (wanted[i] ? morph(child, wanted[i]) : child.remove()));
  node.append(...wanted.slice(children.length));
}

// A row must not turn into another between the aim and the click.
function isInUse(node) {
  if (!node.matches("[data-steady]")) return false;
  const selection = getSelection();
  return (
    Boolean(node.querySelector("tr:hover, :focus-visible")) ||
    (!selection.isCollapsed && selection.containsNode(node, true))
  );
}

function start() {
  record(main);
  drawAll();
  setState("live", "Live");
  refreshLater();
  toggle.onclick = () => {
    isFrozen = !isFrozen;
    setState(...(isFrozen ? ["frozen", "Frozen"] : ["live", "Live"]));
    (isFrozen ? stop : refresh)();
  };
  document.addEventListener("visibilitychange", () => document.hidden || isFrozen || refresh());
  addEventListener("resize", drawAll);
}

function forgetNotice() {
  const address = new URL(location);
  address.searchParams.delete("did");
  address.searchParams.delete("count");
  history.replaceState(null, "", address);
}

function searchOnSlash(event) {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
}

addEventListener("keydown", searchOnSlash);
if (document.getElementById("notice")) forgetNotice();
if (main.matches("[data-live]")) start();
