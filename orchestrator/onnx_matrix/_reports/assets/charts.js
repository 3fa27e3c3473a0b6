const label = (x, y, anchor, text, more = {}) => svg("text", { x, y, "text-anchor": anchor, ...more }, text);
const upright = (y, text) => label(0, 0, "middle", text, { transform: `translate(10 ${y}) rotate(-90)` });

function logScale(values, from, to) {
  const low = Math.log(Math.min(...values)), high = Math.log(Math.max(...values));
  return (value) => from + ((Math.log(value) - low) / (high - low || 1)) * (to - from);
}

function plot(caption, height, ...marks) {
  const name = caption.textContent ?? caption;
  return html("figure", {}, html("figcaption", {}, caption), svg("svg", { viewBox: `0 0 340 ${height}`, role: "img", "aria-label": name }, marks));
}

// Each point has x (0 to 1), ratio and name, and may have an interval, a step or a break before it.
function ratioPlot(caption, points) {
  const edge = 1 + data.margin, span = [edge, 1 / edge, ...points.flatMap((point) => [point.ratio, ...(point.interval ?? [])])];
  const y = logScale(span, 100, 16), x = (point) => 66 + point.x * 262;
  const top = Math.max(...span), bottom = Math.min(...span), last = points.at(-1);
  const path = points.map((point, index) => `${index && !point.isBreak ? "L" : "M"}${x(point)} ${y(point.ratio)}`);
  const named = points.length <= 5 && points.every((point) => point.name.length < 10) ? points : [points[0], last];
  return plot(caption, 122, upright(58, "time ratio"),
    svg("rect", { class: "band", x: 58, width: 278, y: y(edge), height: y(1 / edge) - y(edge) }),
    svg("line", { class: "axis", x1: 58, x2: 336, y1: y(1), y2: y(1) }),
    [1, top, bottom].filter((value) => value === 1 || Math.abs(y(value) - y(1)) > 12).map((value) => label(54, y(value) + 4, "end", times(value))),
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

function nightsPlot(cell, caption) {
  const trend = data.trends[cell.index], oldest = trend.nights[0], newest = trend.nights.at(-1);
  return ratioPlot(caption, trend.ratios.map((ratio, place) => ({
    ratio, x: (oldest - trend.nights[place]) / (oldest - newest), name: data.nights[trend.nights[place]].slice(0, 16),
    isStep: trend.steps.includes(place), isBreak: trend.breaks.includes(place),
  })));
}

function timedAlike(line) {
  const timed = line.map((index) => data.cells[index]).filter((cell) => cell.latency?.ratio);
  return timed.filter((cell) => cell.latency.baseline === timed.at(-1).latency.baseline);
}

function releasesPlot(cells, caption) {
  const bounds = (cell) => cell.latency.interval ?? [cell.latency.ratio, cell.latency.ratio];
  return cells.length > 1 && ratioPlot(caption, cells.map((cell, place) => {
    const before = cells[place - 1] ?? cell, moved = Math.abs(Math.log(cell.latency.ratio / before.latency.ratio));
    const apart = bounds(cell)[0] > bounds(before)[1] || bounds(cell)[1] < bounds(before)[0];
    return { ...cell.latency, x: place / (cells.length - 1), name: cell.version, isStep: apart && moved > Math.log1p(data.margin) };
  }));
}

function timesPlot(cell, baseline) {
  const { low, high, shares } = cell.times, x = logScale([low, high], 50, 332), step = 282 / shares[0].length;
  const most = Math.max(...shares.flat()), y = (share) => 112 - (share / most) * 80;
  const sides = [[cell, "here"], [baseline, "there"]].slice(0, shares.length);
  return plot("How long a call takes; each line is a median", 146, upright(72, "share of calls"),
    sides.map(([side, style], place) => [
      svg("rect", { class: style, x: 50, y: 2 + place * 13, width: 9, height: 9 }), label(63, 10 + place * 13, "start", side.target),
      shares[place].map((share, bin) => share > 0 && svg("rect", { class: style, x: 50 + bin * step, width: step - 1, y: y(share), height: 112 - y(share) })),
      svg("line", { class: `median ${style}`, x1: x(side.latency.p50_ms), x2: x(side.latency.p50_ms), y1: 29, y2: 112 }),
    ]),
    svg("path", { class: "axis", d: "M50 30V112H332" }), label(46, 36, "end", `${most}%`), label(46, 112, "end", "0%"),
    [[low, "start"], [Math.sqrt(low * high), "middle"], [high, "end"]].map(([value, anchor]) => [
      svg("path", { class: "axis", d: `M${x(value)} 112v4` }), label(x(value), 126, anchor, duration(value))]),
    label(191, 142, "middle", "time for one inference (log scale)"));
}

// The counts are of errors of nothing, and then from each edge to the next. One more is of NaNs and infinities.
function errorsPlot(caption, counts, what, error) {
  const step = 292 / counts.length, most = Math.max(...counts), height = (count) => (count ? 4 + (66 * Math.log(count)) / Math.log(most + 1) : 0);
  const short = (count) => count.toLocaleString("en", { notation: "compact" }), edge = (value) => (value < 0.1 ? value.toExponential(0) : String(value));
  return most > 0 && plot(caption, 122, upright(48, `${what} (log)`),
    counts.map((count, bin) => count > 0 && [
      svg("rect", { class: bin ? "here" : "there", x: 41 + bin * step, width: step - 2, y: 88 - height(count), height: height(count) }),
      label(40 + (bin + 0.5) * step, 85 - height(count), "middle", short(count))]),
    svg("path", { class: "axis", d: "M40 10V88H332" }), label(40 + step / 2, 102, "middle", "none"),
    data.edges.map((value, place) => place % 2 === 0 && place > 0 && !(counts.length > data.edges.length + 1 && place === data.edges.length - 1) && [
      svg("path", { class: "axis", d: `M${40 + (place + 1) * step} 88v4` }), label(40 + (place + 1) * step, 102, "middle", edge(value))]),
    counts.length > data.edges.length + 1 && label(338, 102, "end", "NaN"),
    label(186, 118, "middle", error));
}

// Each row has a name and a value, and may have a bound.
function gaugePlot(caption, rows, axis, isLog) {
  const values = rows.flatMap((row) => [row.value, row.bound]).filter((value) => value != null);
  const low = Math.min(...values), high = Math.max(...values), pad = (high - low || Math.abs(high) * 0.01 || 1) / 8;
  const ends = isLog ? [low / 3, high * 3] : [low - pad, high + pad], bottom = rows.length * 30 + 4;
  const x = isLog ? logScale(ends, 8, 332) : (value) => 8 + ((value - ends[0]) / (ends[1] - ends[0])) * 324;
  const shown = (value) => (isLog ? figures(value) : String(Number(value.toPrecision(6))));
  return rows.length > 0 && plot(caption, bottom + 32,
    rows.map((row, place) => [
      label(8, place * 30 + 11, "start", `${row.name.slice(0, 36)}: ${shown(row.value)}`),
      svg("path", { class: "track", d: `M8 ${place * 30 + 21}H332` }),
      row.bound != null && svg("path", { class: "step", d: `M${x(row.bound)} ${place * 30 + 14}v14` }, svg("title", {}, shown(row.bound))),
      svg("circle", { class: "dot", cx: x(row.value), cy: place * 30 + 21, r: 4 })]),
    svg("path", { class: "axis", d: `M8 ${bottom}H332` }),
    [...new Set([low, high])].map((value) => [svg("path", { class: "axis", d: `M${x(value)} ${bottom}v4` }), label(x(value), bottom + 14, "middle", shown(value))]),
    label(170, bottom + 28, "middle", axis));
}
