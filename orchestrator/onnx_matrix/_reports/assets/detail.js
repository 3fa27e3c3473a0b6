const paragraph = (text, style = "") => text && html("p", { class: style }, text);
const part = (title, ...content) => content.flat(9).some(Boolean) && html("section", {}, html("h3", {}, title), content);
const facts = (pairs) => pairs.length && html("dl", {}, pairs.filter(([, value]) => value).map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)])) || null;
const table = (header, rows) => rows.length > 0 && html("div", { class: "scroll" }, html("table", {},
  html("tr", {}, header.map((name) => html("th", {}, name))), rows.map((row) => html("tr", {}, row.map((value) => html("td", {}, value))))));

function compared(comparison) {
  if (!comparison?.ratio || comparison.verdict === "baseline") return "";
  const interval = comparison.interval ? `, ${comparison.interval.map(times).join(" to ")}` : "";
  return `${comparison.verdict}: ${times(comparison.ratio)}${interval}`;
}

function accuracyPart(title, accuracy) {
  if (!accuracy) return null;
  const worst = (item) => item.worst && item.max_abs_error !== 0 || item.wrong ? `[${item.worst.index}] ${item.worst.actual}, not ${item.worst.reference}` : "";
  const allowed = (item) => Object.entries(item.tolerance).map(([name, value]) => `${name} ${figures(value)}`).join(", ");
  return part(title,
    paragraph([accuracy.reference && `Against ${accuracy.reference}.`, accuracy.reason].filter(Boolean).join(" "), "quiet"),
    table(["Output", "Verdict", "Max abs", "Max rel", "Cosine", "Worst element", "Allowed"], accuracy.outputs.map((item) =>
      [item.name, item.verdict, figures(item.max_abs_error), figures(item.max_rel_error), item.cosine?.toFixed(6) ?? "–", worst(item), allowed(item)])));
}

function probesPart(probes) {
  const named = (verdict) => probes.filter((probe) => probe.verdict === verdict).map((probe) => probe.name).join(" · ");
  return probes.length > 0 && part("Probes",
    table(["Probe", "Verdict", "What differs", "Its feeds"], probes.filter((probe) => probe.finding).map((probe) => [probe.name, probe.verdict, probe.finding.reason, probe.finding.file])),
    facts([["Matched", named("match")], ["Ran, not compared", named("unchecked")], ["Differed, not confirmed", named("unconfirmed")]]));
}

function latencyPart(cell, baseline) {
  const latency = cell.latency;
  if (!latency) return null;
  const percentile = (name) => `${name} ${duration(latency[`${name}_ms`])}${latency.unsupported_percentiles.includes(name) ? " (too few samples)" : ""}`;
  const beside = (figure, comparison) => figure + (compared(comparison) ? ` (${compared(comparison)})` : "");
  return part("Latency", facts([
    ["Ratio", compared(latency) && `${compared(latency)} against ${latency.baseline}`],
    ["Why undecided", latency.reason],
    ["One inference", ["p50", "p90", "p99"].map(percentile).join(" · ")],
    ["Throughput", `${figures(latency.throughput_per_s)} a second, from ${latency.samples} samples`],
    ["Load", beside(duration(latency.load_ms), latency.load)],
    ["First inference", beside(duration(latency.first_ms), latency.first_call)],
    ["Peak memory", latency.peak_memory_mb && beside(`${figures(latency.peak_memory_mb)} MB`, latency.memory)],
    ["CPU use", latency.cpu_percent && `${Math.round(latency.cpu_percent)}% of one core`],
    ["GPU use", latency.gpu_memory_mb && `${latency.gpu_percent}%, ${figures(latency.gpu_memory_mb)} MB`],
  ]), cell.samples.length > 0 && distributionPlot(baseline?.samples && baseline !== cell ? [baseline, cell] : [cell]));
}

function servingPart(serving) {
  return serving && part("As served",
    paragraph(serving.growth_kb_per_call !== undefined && `Memory grows by ${figures(serving.growth_kb_per_call)} KB a call, after ${serving.requests} requests.`, "quiet"),
    table(["Callers", "Requests a second", "p50", "p99", "Time for the same requests"], serving.callers.filter((item) => item.requests).map((item) =>
      [item.callers, figures(item.throughput_per_s), duration(item.p50_ms), duration(item.p99_ms), compared(item)])));
}

const signed = (ms) => `${ms > 0 ? "+" : ""}${duration(ms)}`;
const percent = (share) => `${Math.round(share * 100)}%`;

// The rows add up to the change that was timed without a profiler.
function accountTable(cell) {
  const changed = cell.operators.filter((row) => row.significant);
  return table(["Operator", "Baseline", "Here", "Adds", "Part of the change"], [
    ...changed.map((row) => [row.op, duration(row.baseline_ms), duration(row.ms), signed(row.delta_ms), percent(row.explains)]),
    ["Not explained", "", "", signed(cell.rest_ms), percent(cell.rest_ms / cell.change_ms)],
    ["The whole inference", "", "", signed(cell.change_ms), "100%"]]);
}

function operatorTable(heading, rows) {
  const share = (row) => [
    html("span", { class: `meter ${row.significant ? (row.share > 0 ? "slower" : "faster") : "skipped"}`, style: `width:${Math.abs(row.share) * 70}px` }),
    `${Math.round(Math.abs(row.share) * 100)}%`];
  const change = (row) => `${signed(row.delta_ms)}${row.significant ? "" : " (noise)"}`;
  const name = (row) => html("span", { title: [...row.kernels, ...row.model_nodes].join("\n") }, row.node ? `${row.node} (${row.op})` : row.op);
  if (rows[0]?.delta_ms === undefined) return table([heading, "Time", "Share"], rows.map((row) => [name(row), duration(row.ms), share(row)]));
  return table([heading, "Baseline", "Here", "Change", "Share"], rows.map((row) => [name(row), duration(row.baseline_ms), duration(row.ms), change(row), share(row)]));
}

function detailOf(data, index) {
  const cell = data.cells[index], model = data.models[cell.model];
  const baseline = data.cells.find((other) => other.model === cell.model && other.target === (cell.latency?.baseline ?? cell.baseline));
  const line = data.releases.find((cells) => cells.includes(index));
  const placed = (item) => `${item.provider}: ${[item.nodes && `${item.nodes} nodes`, item.partitions && `${item.partitions} partitions`].filter(Boolean).join(" in ")}`;
  const operators = (cell.operators ?? []).filter((row, place) => place < 6 || Math.abs(row.share) >= 0.03);
  return [
    html("div", { class: "bar" },
      html("h2", {}, cell.model, html("span", { class: "count" }, ` on ${cell.target} `), html("span", { class: `tag ${cell.verdict}` }, cell.verdict)),
      html("form", { method: "dialog" }, html("button", {}, "Close"))),
    !cell.message && cell.said.map((text) => paragraph(text)),
    paragraph(cell.known && `Marked as known: ${cell.known}`, "warning"),
    cell.doubts.map((text) => paragraph(text, "warning")),
    cell.notes.map((note) => paragraph(`Note: ${note}`, "quiet")),
    part([cell.status.replaceAll("_", " "), cell.signal, cell.stage && `at the stage ${cell.stage}`].filter(Boolean).join(", "), cell.message && html("pre", {}, cell.message)),
    part("End of the log", cell.log && html("pre", {}, cell.log)),
    Object.entries(data.explained[index] ?? {}).map(([kind, lines]) => part(`Cause: ${kind}`, facts(lines))),
    part("On your task", cell.task.map((text) => paragraph(text)), table(["Prompt", "First other token", "Token", "Baseline's", "Its margin"],
      (cell.generation?.divergences ?? []).map((item) => [item.source, item.position, item.token, item.baseline_token, figures(item.margin)]))),
    accuracyPart("Accuracy", cell.accuracy),
    part("Worst samples", table(["Sample", "What differs", "Its feeds"], (cell.workload?.worst ?? []).map((item) => [item.source, item.reason, item.file]))),
    probesPart(cell.probes),
    accuracyPart("Error against the float32 original", cell.against_original),
    latencyPart(cell, baseline),
    servingPart(cell.serving),
    part("Operators, per inference", paragraph(cell.accelerator_us && `On the accelerator: ${duration(cell.accelerator_us / 1e3)}`, "quiet"),
      cell.change_ms ? accountTable(cell) : operatorTable("Operator", operators), cell.nodes && html("details", {}, html("summary", {}, "By node"), operatorTable("Node", cell.nodes))),
    part("Trends", data.trends[index] && nightsPlot(data, index, "Ratio over runs; a break is a change of host, model, inputs or baseline"), line && releasesPlot(data, line, "Ratio over releases")),
    part("Where it ran", facts([
      ["Device requested", cell.device],
      ["Device used", (cell.device_used ?? "none") + (cell.simulated ? " (simulated)" : "")],
      ["Placement", cell.placement?.map(placed).join("; ")],
      ["Computed in", cell.compute_precision],
      ["Settings", JSON.stringify(cell.settings)],
      ["Python", cell.python],
    ])),
    part("Packages that differ from the baseline's", table(["Package", "Baseline", "Here"], (cell.packages ?? []).map((row) => row.map((value) => value ?? "–")))),
    model && part("Model and inputs",
      facts([["File", model.path], ["SHA-256", model.sha256], ["Free dimensions", Object.entries(model.dims).map((pair) => pair.join(" = ")).join(", ")]]),
      table(["Input", "Type", "Shape", "Source"], model.inputs.map((item) => [item.name, item.dtype, item.shape?.join(" × "), item.source]))),
    part("Run it again", html("pre", {}, cell.rerun)),
  ];
}
