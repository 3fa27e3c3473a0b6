// The parts of a cell's panel on time and memory.
function compared(comparison) {
  if (!comparison?.ratio || comparison.verdict === "baseline") return "";
  return times(comparison.ratio) + (comparison.interval ? ` (${comparison.interval.map(digits).join(" to ")})` : "");
}

const megabytes = (value) => `${figures(value)} MB`;
const COSTS = [
  ["load", "Load", duration], ["first_call", "First call", duration], ["memory", "Peak memory", megabytes],
  ["address_space", "Address space reserved", megabytes], ["cpu_time", "CPU time of a call", duration], ["idle_cpu", "CPU time between calls", duration],
];
const APP_COSTS = [["load", "Importing the runtime", duration], ["memory", "Peak memory", megabytes], ["cpu_time", "CPU time of a run", duration]];

// Each has a name, both sides' values, their unit, their comparison and a note.
function speedRows(cell, theirs) {
  const latency = cell.latency, large = latency.large;
  const percentile = (name) => [
    cell.app ? "A whole run" : `${name} of a call`, theirs?.[`${name}_ms`], latency[`${name}_ms`], duration, name === "p50" && latency,
    !cell.app && latency.unsupported_percentiles.includes(name) && " (few samples)",
  ];
  const cost = ([aspect, name, unit]) => {
    const weight = cell.heavier.find((item) => item.aspect === aspect);
    const [here, there] = weight ? [weight.value, weight.baseline_value] : cell.costs[aspect] ?? [];
    return [name, there, here, unit, weight ?? latency[aspect], weight && [" ", tag("heavier")]];
  };
  return [
    ...(cell.app ? ["p50"] : ["p50", "p90", "p99"]).map(percentile),
    ...(large ? [[`p50 at ${large.size}`, large.baseline_p50_ms, large.p50_ms, duration, large, large.verdict === "slower" && [" ", tag("slower")]]] : []),
    ...(cell.app ? APP_COSTS : COSTS).map(cost),
  ].filter(([, , here]) => here != null);
}

function speedPart(cell, baseline) {
  const latency = cell.latency, theirs = baseline?.latency;
  if (!latency) return null;
  const rows = speedRows(cell, theirs);
  const isApart = ([, there, here, , comparison]) => compared(comparison) && there && Math.abs(Math.log((comparison.ratio * there) / here)) > 0.02;
  return part("Speed, load and memory",
    paragraph(theirs && `${{ same: "The same speed", inconclusive: "Undecided", slower: "Slower", faster: "Faster" }[latency.verdict] ?? "Measured"}${latency.large ? " at the default size" : ""}, from ${counted(latency.samples, cell.app ? "run" : "call")}. ${latency.reason ?? ""}`, "quiet"),
    theirs
      ? table(["Measure", "Baseline", "Here", "Ratio and interval"], rows.map((row) => {
        const [name, there, here, unit, comparison, note] = row;
        return [name, there != null && unit(there), [unit(here), note], compared(comparison) + (isApart(row) ? " *" : "")];
      }))
      : table(["Measure", "Here"], rows.map(([name, , here, unit, , note]) => [name, [unit(here), note]])),
    paragraph(theirs && rows.some(isApart) && "* This is not one figure over the other. The ratio pairs turns that ran side by side, which cancels changes in the machine's speed. The figures are over all turns, and keep those changes.", "quiet"),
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
