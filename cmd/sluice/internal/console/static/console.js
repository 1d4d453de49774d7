// Keeps pages live by fetching them again. The server makes and escapes all markup; this
// script only moves its nodes, and writes numbers and text.
"use strict";

const REFRESH_MS = 2000;
const TAIL_MS = 1000;
const TAIL_ROWS = 300;
const TREND_MS = 30 * 1000;
const CHART_MS = 10 * 60 * 1000;

const byId = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));
const grouped = (n) => n.toLocaleString("en-US");

// Storage can be switched off, and the theme then lasts for one page.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function switchTheme() {
  const root = document.documentElement.dataset;
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = dark ? "light" : "dark";
  withStorage((storage) => storage.setItem("theme", root.theme));
}

// load returns a page, or null after saying why what is on the screen is stale.
async function load(url) {
  let page = null;
  let cause = "The console cannot be reached";
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(30000) });
    const answer = new DOMParser().parseFromString(await response.text(), "text/html");
    page = response.ok ? answer : null;
    cause = answer.querySelector("#problem h1")?.textContent ?? response.statusText;
  } catch {
    // The cause is already set.
  }
  byId("stale").hidden = page !== null;
  byId("stale").textContent = page ? "" : `${cause}. This page is out of date, and keeps trying.`;
  return page;
}

// replace leaves alone a part that is unchanged, or whose text is being selected.
function replace(part, page) {
  const fresh = page.getElementById(part.id);
  const selection = getSelection();
  if (!fresh || fresh.isEqualNode(part) || (!selection.isCollapsed && selection.containsNode(part, true))) return;
  const scrolled = [...part.querySelectorAll(".card")].map((card) => card.scrollLeft);
  const focused = [...part.querySelectorAll("a")].indexOf(document.activeElement);
  part.replaceWith(fresh);
  fresh.querySelectorAll(".card").forEach((card, i) => (card.scrollLeft = scrolled[i] ?? 0));
  fresh.querySelectorAll("a")[focused]?.focus({ preventScroll: true });
}

async function keepLive(interval, onPage) {
  for (;;) {
    await sleep(interval);
    if (document.hidden) continue;
    const page = await load(location.href);
    onPage?.(page);
    if (page) document.querySelectorAll("[data-live]").forEach((part) => replace(part, page));
  }
}

function shape(name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

// gridStep returns a round number, four of which reach at least to the peak.
function gridStep(peak) {
  const least = Math.max(peak / 4, 1);
  const unit = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 3, 5, 10].map((n) => n * unit).find((step) => step >= least);
}

// drawChart joins the samples of each run. Between runs, nothing was measured.
function drawChart(svg, samples) {
  const { width, height } = svg.getBoundingClientRect();
  const now = Date.now();
  const step = gridStep(Math.max(0, ...samples.map((s) => s.lag)));
  const span = Math.max(30000, now - (samples[0]?.time ?? now));
  const left = 14 + 7 * grouped(4 * step).length;
  const x = (time) => width - 6 - ((now - time) / span) * (width - 6 - left);
  const y = (lag) => height - 22 - (lag / (4 * step)) * (height - 30);

  const shapes = [];
  for (let lag = 0; lag <= 4 * step; lag += step) {
    shapes.push(shape("line", { x1: left, x2: width, y1: y(lag), y2: y(lag) }));
    shapes.push(shape("text", { x: left - 8, y: y(lag) + 4, "text-anchor": "end" }, grouped(lag)));
  }
  for (const [back, anchor] of [[span, "start"], [span / 2, "middle"], [0, "end"]]) {
    const label = new Date(now - back).toISOString().slice(11, 19) + (back ? "" : " UTC");
    shapes.push(shape("text", { x: x(now - back), y: height - 4, "text-anchor": anchor }, label));
  }
  for (const run of Map.groupBy(samples, (s) => s.run).values()) {
    const points = run.map((s) => `${x(s.time)},${y(s.lag)}`).join(" ");
    const last = run.at(-1);
    shapes.push(shape("polygon", { points: `${x(run[0].time)},${y(0)} ${points} ${x(last.time)},${y(0)}` }));
    shapes.push(shape("polyline", { points }), shape("circle", { cx: x(last.time), cy: y(last.lag), r: 3.5 }));
  }
  svg.replaceChildren(...shapes);
}

function trend(samples) {
  const last = samples.at(-1);
  if (!last) return "Nothing is committed yet";
  const first = samples.find((s) => s.time >= last.time - TREND_MS);
  if (first === last) return "Measured every 2 seconds";
  const rate = ((last.lag - first.lag) * 1000) / (last.time - first.time);
  if (rate === 0) return last.lag === 0 ? "Caught up" : "Steady";
  return `${rate > 0 ? "Rising" : "Falling"} by ${grouped(Number(Math.abs(rate).toPrecision(2)))} a second`;
}

// lagChart returns a function that adds a page's lag to the chart.
function lagChart(svg) {
  let samples = [];
  let run = 0;
  addEventListener("resize", () => drawChart(svg, samples));
  document.addEventListener("visibilitychange", () => run++);
  return (page) => {
    const time = Date.now();
    const lag = page?.getElementById("lag")?.dataset.lag;
    samples = samples.filter((s) => s.time > time - CHART_MS);
    if (lag === undefined) run++;
    else samples.push({ time, run, lag: Number(lag) });
    drawChart(svg, samples);
    byId("trend").textContent = trend(samples);
  };
}

// addArrivals puts a page's records on top of the list, and says if some are left out.
function addArrivals(list, page) {
  const fresh = page.getElementById("records");
  const rows = [...fresh.children];
  const skipped = Number(fresh.dataset.earlier) + Number(fresh.dataset.omitted);
  if (skipped > 0) {
    const note = document.createElement("p");
    note.className = "skipped";
    note.textContent = `Up to ${grouped(skipped)} more arrived here, too many to show.`;
    rows.push(note);
  }
  for (const row of rows) row.classList.add("fresh");
  list.dataset.tail = fresh.dataset.tail;
  list.prepend(...rows);
  while (list.children.length > TAIL_ROWS) list.lastElementChild.remove();
  if (rows.length > 0) byId("no-records")?.remove();
  replace(byId("troubles"), page);
}

async function followTail(button, list) {
  const following = () => button.getAttribute("aria-pressed") === "true";
  const describe = () => (byId("summary").textContent = following() ? "Following. New records appear on top." : "Paused.");
  button.addEventListener("click", () => {
    button.setAttribute("aria-pressed", !following());
    describe();
  });
  if (following()) describe();
  for (;;) {
    await sleep(TAIL_MS);
    const page = following() && !document.hidden && (await load(list.dataset.tail));
    if (page && following()) addArrivals(list, page);
  }
}

// This runs before the page is drawn, so that it never flashes in the other theme.
const savedTheme = withStorage((storage) => storage.getItem("theme"));
if (savedTheme) document.documentElement.dataset.theme = savedTheme;

document.addEventListener("DOMContentLoaded", () => {
  byId("theme").addEventListener("click", switchTheme);
  const sample = byId("chart") && lagChart(byId("chart"));
  sample?.(document);
  const live = document.querySelector("[data-live]");
  if (live) keepLive(Number(live.dataset.live) || REFRESH_MS, sample);
  if (byId("follow")) followTail(byId("follow"), byId("records"));
});
