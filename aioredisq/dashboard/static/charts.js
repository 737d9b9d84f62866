// Fills in the elements that have data-draw, from the tab's history.

import { points } from "./history.js";

const SPANS = [1, 2, 4, 10, 20, 30, 60].map((minutes) => minutes * 60);
const STEPS = [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10];
const MARGIN = { top: 8, right: 6, bottom: 22, left: 40 };

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const pointers = new WeakMap();

const painters = {
  chart: drawChart,
  sparkline(node, data) {
    const { clientWidth: width, clientHeight: height } = node;
    const { x, y } = scales(data, { left: 0, right: width, top: 2, bottom: height - 2 });
    node.replaceChildren(svg("svg", { width, height, "aria-hidden": true }, ...curve(data, x, y)));
  },
  reading(node, data) {
    node.textContent = latest(data);
  },
  figure(node, data) {
    const unit = document.createElement("small");
    unit.textContent = "done a second";
    node.replaceChildren(`${latest(data)} `, unit);
  },
};

export function drawAll() {
  document.querySelectorAll("[data-draw]").forEach(draw);
}

function draw(node) {
  painters[node.dataset.draw](node, points(node.dataset.series, node.dataset.measure));
}

function drawChart(node, data) {
  const { clientWidth: width, clientHeight: height } = node;
  const { left, top } = MARGIN;
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const { x, y, span, ceiling } = scales(data, { left, right, top, bottom });
  const label = `${node.dataset.measure} over the last ${span / 60} min`;
  const chart = svg("svg", { width, height, role: "img", "aria-label": label });
  for (const value of [0, ceiling / 2, ceiling]) {
    chart.append(
      svg("path", { class: "grid", d: `M${left},${Math.round(y(value)) + 0.5}H${right}` }),
      text(compact.format(value), left - 8, y(value) + 4, "end"),
    );
  }
  chart.append(
    text(ago(span), left, height - 4, "start"),
    text(ago(span / 2), (left + right) / 2, height - 4, "middle"),
    text("now", right, height - 4, "end"),
    ...curve(data, x, y),
  );
  if (data.length) {
    const pointer = pointers.get(node);
    const distance = ([time]) => Math.abs(x(time) - (pointer ?? right));
    const [time, value] = data.reduce((a, b) => (distance(a) < distance(b) ? a : b));
    if (pointer !== undefined) {
      const caption = `${format(value)} at ${new Date(time * 1000).toLocaleTimeString()}`;
      const [offset, anchor] = x(time) > width / 2 ? [-8, "end"] : [8, "start"];
      chart.append(
        svg("path", { class: "cursor", d: `M${x(time)},${top}V${bottom}` }),
        text(caption, x(time) + offset, top + 12, anchor, "caption"),
      );
    }
    chart.append(svg("circle", { cx: x(time), cy: y(value), r: 3.5 }));
  }
  node.replaceChildren(chart);
  node.onpointermove = node.onpointerleave = (event) => {
    pointers.set(node, event.type === "pointermove" ? event.offsetX : undefined);
    draw(node);
  };
}

function scales(data, { left, right, top, bottom }) {
  const end = data.at(-1)?.[0] ?? 0;
  const span = SPANS.find((seconds) => seconds >= end - (data[0]?.[0] ?? 0)) ?? SPANS.at(-1);
  const highest = Math.max(2, ...data.map(([, value]) => value));
  const magnitude = 10 ** Math.floor(Math.log10(highest));
  const ceiling = magnitude * STEPS.find((step) => step * magnitude >= highest);
  return {
    span,
    ceiling,
    x: (time) => right - ((end - time) / span) * (right - left),
    y: (value) => bottom - (value / ceiling) * (bottom - top),
  };
}

function curve(data, x, y) {
  if (data.length < 2) return [];
  const line = `M${data.map(([time, value]) => `${x(time).toFixed(1)},${y(value).toFixed(1)}`).join("L")}`;
  return [
    svg("path", { class: "area", d: `${line}V${y(0)}H${x(data[0][0])}Z` }),
    svg("path", { class: "curve", d: line }),
  ];
}

function latest(data) {
  return data.length ? format(data.at(-1)[1]) : "–";
}

function format(value) {
  return value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
}

function ago(seconds) {
  return seconds < 60 ? `${seconds} s ago` : `${seconds / 60} min ago`;
}

function text(words, x, y, anchor, kind = "") {
  return svg("text", { x, y, "text-anchor": anchor, class: kind }, words);
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
