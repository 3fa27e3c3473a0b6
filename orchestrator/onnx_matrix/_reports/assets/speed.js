// The parts of a cell's panel on time and memory.
function compared(comparison) {
  if (!comparison?.ratio || comparison.verdict === "baseline") return "";
  return times(comparison.ratio) + (comparison.interval ? ` (${comparison.interval.map((end) => end.toFixed(2)).join(" to ")})` : "");
}

function speedPart(cell, baseline) {
  const latency = cell.latency, theirs = baseline?.latency;
  if (!latency) return null;
  const percentile = (name) => [`${name} of a call`, `${name}_ms`, duration, name === "p50" && latency, latency.unsupported_percentiles.includes(name) && " (few samples)"];
  const megabytes = (value) => `${figures(value)} MB`, heavier = (aspect) => cell.heavier.some((item) => item.aspect === aspect) && [" ", tag("heavier")];
  const rows = (cell.app ? [["A whole run", "p50_ms", duration, latency], ["Importing the runtime", "load_ms", duration, latency.load, heavier("load")], ["Peak memory", "peak_memory_mb", megabytes, latency.memory, heavier("memory")]] : [
    ...["p50", "p90", "p99"].map(percentile),
    ["Load", "load_ms", duration, latency.load, heavier("load")],
    ["First call", "first_ms", duration, latency.first_call, heavier("first_call")],
    ["Peak memory", "peak_memory_mb", megabytes, latency.memory, heavier("memory")],
  ]).filter(([, key]) => latency[key] != null);
  return part("Speed, load and memory",
    paragraph(theirs && `${{ same: "The same speed", inconclusive: "Undecided", slower: "Slower", faster: "Faster" }[latency.verdict] ?? "Measured"}, from ${counted(latency.samples, cell.app ? "run" : "call")}. ${latency.reason ?? ""}`, "quiet"),
    theirs
      ? table(["Measure", "Baseline", "Here", "Ratio and interval"], rows.map(([name, key, shown, comparison, note]) => [name, theirs[key] != null && shown(theirs[key]), [shown(latency[key]), note], compared(comparison)]))
      : table(["Measure", "Here"], rows.map(([name, key, shown, , note]) => [name, [shown(latency[key]), note]])),
    !cell.app && cell.times && timesPlot(cell, baseline),
    facts([
      ["Throughput", !cell.app && `${figures(latency.throughput_per_s)} a second`],
      ["CPU use", latency.cpu_percent && `${Math.round(latency.cpu_percent)}% of one core`],
      ["GPU use", latency.gpu_memory_mb && `${latency.gpu_percent}%, ${megabytes(latency.gpu_memory_mb)}`],
    ]));
}

function servingPart(serving) {
  return serving && part("As served",
    paragraph(serving.growth_kb_per_call !== undefined && `Memory grows by ${figures(serving.growth_kb_per_call)} KB a call, after ${serving.requests} requests.`, "quiet"),
    table(["Callers", "Requests a second", "p50", "p99", "Time for the same requests"], serving.callers.filter((item) => item.requests).map((item) =>
      [item.callers, figures(item.throughput_per_s), duration(item.p50_ms), duration(item.p99_ms), compared(item)])));
}

const signed = (ms) => `${ms > 0 ? "+" : ""}${duration(ms)}`;
const total = (rows, key) => rows.reduce((sum, row) => sum + (row[key] ?? 0), 0);
const kernelName = (row) => html("span", { title: [...row.kernels, ...row.model_nodes].join("\n") }, row.node ? `${row.node} (${row.op})` : row.op);
const meter = (share) => [html("span", { class: `meter ${share > 0 ? "slower" : "faster"}`, style: `width:${Math.min(1, Math.abs(share)) * 70}px` }), `${Math.round(share * 100)}%`];

// The rows add up to the change that was timed without a profiler.
function accountTable(cell) {
  const changed = cell.operators.filter((row) => row.significant);
  return table(["Operator", "Baseline", "Here", "Time added", "Part of the added time"], [
    ...changed.map((row) => [kernelName(row), duration(row.baseline_ms), duration(row.ms), signed(row.delta_ms), meter(row.explains)]),
    ["Not explained by an operator", "", "", signed(cell.rest_ms), `${Math.round((100 * cell.rest_ms) / cell.change_ms)}%`],
  ], ["The whole call", "", "", signed(cell.change_ms), "100%"]);
}

function timeTable(heading, rows, most) {
  const largest = rows.toSorted((one, other) => other.ms - one.ms), rest = largest.slice(most), isPaired = rows[0]?.baseline_ms !== undefined;
  const line = (name, listed) => [name, ...(isPaired ? [duration(total(listed, "baseline_ms"))] : []), duration(total(listed, "ms"))];
  return table([heading, ...(isPaired ? ["Baseline"] : []), "Here"],
    [...largest.slice(0, most).map((row) => line(kernelName(row), [row])), ...(rest.length ? [line(counted(rest.length, "other"), rest)] : [])], line("Together", rows));
}

function operatorsPart(cell) {
  return cell.operators && part(cell.change_ms ? "Where the change in time comes from" : "Where the time goes, in one call",
    paragraph(cell.accelerator_us && `On the accelerator: ${duration(cell.accelerator_us / 1e3)}`, "quiet"),
    paragraph(cell.launch_times && "These are the times to launch each kernel, not to run it, so they name no cause.", "warning"),
    cell.change_ms ? accountTable(cell) : timeTable("Operator", cell.operators, 8),
    folded("By node", cell.nodes && timeTable("Node", cell.nodes, cell.nodes.length)));
}
