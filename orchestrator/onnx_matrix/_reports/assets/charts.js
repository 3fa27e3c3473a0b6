"use strict";
// Elements are built from text nodes only, so nothing in the data can become markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(9).filter((child) => child || child === 0));
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const figures = (value) => (value == null ? "–" : Math.abs(value) < 1e-3 && value ? value.toExponential(1) : String(Number(value.toPrecision(3))));
const duration = (ms) => (Math.abs(ms) < 1 ? `${figures(ms * 1e3)} µs` : ms < 1e3 ? `${figures(ms)} ms` : `${figures(ms / 1e3)} s`);
const times = (ratio) => `${ratio.toFixed(ratio < 100 ? 2 : 0)}x`;
const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);

function logScale(values, from, to) {
  const low = Math.log(Math.min(...values)), high = Math.log(Math.max(...values));
  return (value) => from + ((Math.log(value) - low) / (high - low || 1)) * (to - from);
}

function plot(caption, height, ...marks) {
  return html("figure", {}, html("figcaption", {}, caption), svg("svg", { viewBox: `0 0 340 ${height}`, role: "img" }, marks));
}

// Each point has x (0 to 1), ratio and name, and may have an interval, a step or a break before it.
function ratioPlot(caption, points, margin) {
  const span = [1 + margin, 1 / (1 + margin), ...points.flatMap((point) => [point.ratio, ...(point.interval ?? [])])];
  const y = logScale(span, 100, 16), x = (point) => 52 + point.x * 276;
  const top = Math.max(...span), bottom = Math.min(...span), last = points.at(-1);
  const path = points.map((point, index) => `${index && !point.isBreak ? "L" : "M"}${x(point)} ${y(point.ratio)}`);
  const named = points.length <= 5 && points.every((point) => point.name.length < 10) ? points : [points[0], last];
  return plot(caption, 122,
    svg("rect", { class: "band", x: 44, width: 292, y: y(1 + margin), height: y(1 / (1 + margin)) - y(1 + margin) }),
    svg("line", { class: "axis", x1: 44, x2: 336, y1: y(1), y2: y(1) }),
    [1, top, bottom].filter((value) => value === 1 || Math.abs(y(value) - y(1)) > 12).map((value) => label(40, y(value) + 4, "end", times(value))),
    svg("path", { class: "line", d: path.join("") }),
    points.map((point, index) => {
      const between = index && (x(point) + x(points[index - 1])) / 2, kind = point.isStep ? "step" : point.isBreak && "break";
      return [
        kind && [svg("line", { class: kind, x1: between, x2: between, y1: 12, y2: 104 }), label(between, 9, "middle", kind)],
        point.interval && svg("line", { class: "line", x1: x(point), x2: x(point), y1: y(point.interval[0]), y2: y(point.interval[1]) }),
        svg("circle", { class: "dot", cx: x(point), cy: y(point.ratio), r: 2.5 }, svg("title", {}, `${point.name}: ${times(point.ratio)}`)),
      ];
    }),
    named.map((point) => label(x(point), 118, point === last ? "end" : point.x ? "middle" : "start", point.name)));
}

function distributionPlot(cells) {
  const all = cells.flatMap((cell) => cell.samples), x = logScale(all, 8, 332), bottom = cells.length * 38 + 6;
  return plot("Time for one inference; the line is the median", bottom + 16,
    cells.map((cell, row) => [
      label(8, row * 38 + 14, "start", cell.target),
      cell.samples.map((sample) => svg("circle", { class: "sample", cx: x(sample), cy: row * 38 + 28, r: 4 })),
      svg("line", { class: "line", x1: x(cell.latency.p50_ms), x2: x(cell.latency.p50_ms), y1: row * 38 + 18, y2: row * 38 + 38 }),
    ]),
    svg("line", { class: "axis", x1: 8, x2: 332, y1: bottom, y2: bottom }),
    label(8, bottom + 13, "start", duration(Math.min(...all))), label(332, bottom + 13, "end", duration(Math.max(...all))));
}

function nightsPlot(data, index, caption) {
  const trend = data.trends[index], oldest = trend.nights[0], newest = trend.nights.at(-1);
  return ratioPlot(caption, trend.ratios.map((ratio, place) => ({
    ratio, x: (oldest - trend.nights[place]) / (oldest - newest), name: data.nights[trend.nights[place]].slice(0, 16),
    isStep: trend.steps.includes(place), isBreak: trend.breaks.includes(place),
  })), data.margin);
}

function releasesPlot(data, line, caption) {
  const cells = line.map((index) => data.cells[index]);
  const bounds = (cell) => cell.latency.interval ?? [cell.latency.ratio, cell.latency.ratio];
  return ratioPlot(caption, cells.map((cell, place) => {
    const before = cells[place - 1] ?? cell, moved = Math.abs(Math.log(cell.latency.ratio / before.latency.ratio));
    const apart = bounds(cell)[0] > bounds(before)[1] || bounds(cell)[1] < bounds(before)[0];
    return { ...cell.latency, x: place / (cells.length - 1), name: cell.version, isStep: apart && moved > Math.log1p(data.margin) };
  }), data.margin);
}
