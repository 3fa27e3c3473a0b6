// A cell's panel: what is wrong, what to do, and then the evidence.
const models = new Map(data.models);
const STRIP_TONES = { good: "pass", bad: "broken" };

function releaseStrip(cell, line) {
  const tried = Object.entries(cell.explained.find((found) => Object.keys(found.tried).length)?.tried ?? {});
  const here = (version) => ({ "aria-current": version === cell.version && "true" });
  const items = tried.length
    ? tried.map(([version, state]) => html("span", { class: STRIP_TONES[state] ?? "unknown", title: state, ...here(version) }, `${data.marks[STRIP_TONES[state] ?? "unknown"]} ${version}`))
    : (line ?? []).map((index) => data.cells[index]).map((other) => cellLink(other, { class: other.verdict, title: other.word, ...here(other.version) }, `${data.marks[other.verdict]} ${other.version}`));
  return items.length > 0 && part("Releases", html("ol", { class: "strip" }, items.map((item) => html("li", {}, item))));
}

function causeParts(cell) {
  const unexplained = cell.said.length > cell.explained.length && !cell.is_known && data.explain;
  return [cell.explained.map((found) => part(`Cause: ${found.kind}`, facts(found.lines), found.workaround_details && [
    html("h4", {}, "The workaround in your code"), copyable(found.workaround_details.python),
    folded("As a matrix entry", copyable(found.workaround_details.matrix)),
  ])), part("Find the release, the operator and a workaround", copyable(unexplained))];
}

function agreementPlot(cell) {
  const own = cell.status === "bad_input" ? null : cell.accuracy?.agreement;
  if (own?.value == null) return null;
  const bound = own.at_least ?? (own.most_drop != null && own.baseline_value != null ? own.baseline_value - own.most_drop : null);
  const alike = data.cells.filter((other) => other.model === cell.model && other.accuracy?.agreement?.value != null);
  const rows = [cell, ...alike.filter((other) => other !== cell)].slice(0, 8).map((other) => ({ name: other.target, value: other.accuracy.agreement.value, bound }));
  return gaugePlot(`Agreement on each target${bound == null ? "" : "; the dashed line is the bound"}`, rows, own.metric, false);
}

// Among the counts of errors, a value that is NaN or infinite on one side alone has none.
const withNotFinite = (item) => (item.cause === "not_finite" ? [item.error_counts[0] - item.wrong, ...item.error_counts.slice(1), item.wrong] : item.error_counts);

function errorPlots(accuracy, workload) {
  const counted = accuracy.outputs.filter((item) => item.error_counts.length).slice(0, 2);
  const near = accuracy.outputs.filter((item) => item.max_abs_error > 0).slice(0, 6);
  return [
    workload?.error_counts.length > 0 && workload.samples > 1 && errorsPlot("The samples, by how far off they are", workload.error_counts, "samples", "a sample's largest absolute error"),
    counted.map((item) => errorsPlot(`The values of ${item.name}, by how far off they are`, withNotFinite(item), "values", "absolute error")),
    !counted.length && gaugePlot("The largest error of each output; the dashed line is its atol", near.map((item) => ({ name: item.name, value: item.max_abs_error, bound: item.tolerance.atol || null })), "absolute error (log scale)", true),
  ];
}

function outputsOf(accuracy, workload) {
  const worst = (item) => item.worst && (item.max_abs_error !== 0 || item.wrong > 0) && `${item.worst.actual}, not ${item.worst.reference}, at [${item.worst.index}]`;
  const isByTask = (accuracy.agreement?.at_least ?? accuracy.agreement?.most_drop) != null;
  const allowed = (item) => isByTask ? "by the agreement" : Object.entries(item.tolerance).map(([name, value]) => `${name} ${figures(value)}`).join(", ");
  const worstFirst = accuracy.outputs.toSorted((one, other) => (other.verdict === "mismatch") - (one.verdict === "mismatch"));
  return [
    table(["Output", "Verdict", "Largest error", "Cosine", "Worst value", "Allowed"], worstFirst.map((item) =>
      [item.name, item.fixed ? "fixed" : item.by_rounding ? "rounding" : item.verdict, 
        ...(item.cause === "not_finite" ? [`NaN or infinity in ${counted(item.wrong, "value")}`, "–"] : [figures(item.max_abs_error), item.cosine?.toFixed(6) ?? "–"]), worst(item) || item.reason, allowed(item)])),
    errorPlots(accuracy, workload),
  ];
}

function outputsPart(cell) {
  const { accuracy, workload } = cell;
  if (!accuracy && !workload?.worst.length) return null;
  const seen = workload && `${counted(workload.samples, `${workload.origin} sample`)}${workload.failed ? `, of which ${workload.failed} failed` : ""}`;
  return part("Outputs",
    paragraph([seen, accuracy?.reference && `against ${accuracy.reference}`, accuracy?.verdict === "unchecked" && accuracy.reason, accuracy?.truth && `by the truth it is ${accuracy.truth}`].filter(Boolean).join("; "), "quiet"),
    cell.task.map((text) => paragraph(text)), agreementPlot(cell),
    table(["Worst samples", "What differs"], (workload?.worst ?? []).map((item) => [item.source, item.reason])),
    table(["Prompt", "First other token", "Token", "Baseline's", "Its margin"],
      (cell.generation?.divergences ?? []).map((item) => [item.source, item.position, item.token ?? "–", item.baseline_token ?? "–", figures(item.margin)])),
    accuracy && outputsOf(accuracy, workload));
}

function examplesPart(cell) {
  const quoted = cell.examples.filter((item) => item.fed), sides = [...new Set(quoted.flatMap((item) => Object.keys(item.gave)))];
  const heading = (side) => ({ [cell.target]: "Here", [cell.baseline]: cell.baseline === cell.target ? "Here" : "Baseline", labels: "True label", referee: "Truth", expected: "Expected", itself: "Otherwise" })[side] ?? side;
  return part("What was fed",
    table(["Sample", "Input", ...sides.map(heading)], quoted.map((item) => [item.source, item.fed, ...sides.map((side) => item.gave[side] ?? "–")])),
    copyable(cell.show),
    paragraph(cell.show && !quoted.length && "That prints the inputs and both sides' outputs. With show_data = true, this page quotes them.", "quiet"));
}

function applicationPart(cell) {
  const { app, accuracy } = cell;
  return part("The application",
    facts([["Command", app.command.join(" ")], ["Runs", app.runs], ["Exit code", String(app.exit_code ?? "")], ["Tests that pass", app.tests?.passed]]),
    cell.task.length > 0 && paragraph(cell.task.join("; ")),
    table(["Test that newly fails", "Its error"], Object.entries(app.tests?.newly_failing ?? {})),
    table(["Compared", "Verdict", "What differs"], (accuracy?.outputs ?? []).map((item) => [item.name, item.verdict, item.reason ?? "–"])));
}

function probesPart(cell) {
  const named = (verdict) => data.texts[cell.probes[verdict]], first = cell.provoked.find((probe) => probe.finding.accuracy);
  return part("Probes",
    table(["Probe", "Verdict", "What it shows"], cell.provoked.map((probe) => [probe.name, probe.verdict, probe.finding.reason])),
    first && cell.accuracy?.verdict !== "mismatch" && errorPlots(first.finding.accuracy),
    facts([["Matched", named("match")], ["Ran, not compared", named("unchecked")], ["Differed, not confirmed", named("unconfirmed")]]));
}

function setupPart(cell) {
  const model = models.get(cell.model);
  const placed = (item) => `${item.provider}: ${[item.nodes && counted(item.nodes, "node"), item.partitions && counted(item.partitions, "partition")].filter(Boolean).join(" in ")}`;
  return part("What it ran on",
    facts([
      ["Device asked for", cell.device],
      ["Device used", (cell.device_used ?? "none") + (cell.simulated ? " (simulated)" : "")],
      ["Processor", cell.processor !== "native" && cell.processor + (cell.emulated ? " (emulated, so not timed)" : "")],
      ["Placement", cell.placement?.map(placed).join("; ")],
      ["Computed in", cell.compute_precision],
      ["Settings", JSON.stringify(cell.settings)],
      ["Python", cell.python],
      ["File", model?.path],
      ["SHA-256", model?.sha256],
      ["Free dimensions", Object.entries(model?.dims ?? {}).map((pair) => pair.join(" = ")).join(", ")],
    ]),
    table(["Package that differs", "Baseline", "Here"], (cell.packages ?? []).map((row) => row.map((value) => value ?? "–"))),
    table(["Input", "Type", "Shape", "Source"], (model?.inputs ?? []).map((item) => [item.name, item.dtype, item.shape?.join(" × "), item.source])));
}

function detailOf(cell) {
  const other = cellOf(cell.model, cell.latency?.baseline ?? cell.baseline), baseline = other === cell ? null : other;
  const line = data.releases.find((cells) => cells.includes(cell.index));
  const stopped = [cell.status.replaceAll("_", " "), cell.signal, cell.stage && `at the stage ${cell.stage}`].filter(Boolean).join(", ");
  return [
    html("div", { class: "bar" },
      html("h2", {}, cell.model, html("span", { class: "count" }, ` on ${cell.target} `), !cell.said.length && tag(cell.verdict, cell.word)),
      html("button", { type: "button", id: "close", autofocus: "" }, "Close")),
    cell.said.map(([kind, text]) => html("p", { class: "lead" }, tag(kind), ` It ${text}`)),
    cell.flags.includes("fix") && html("p", { class: "lead" }, tag("pass", "fix"), ` Its outputs change: ${cell.baseline} is wrong, and this is right.`),
    cell.flags.includes("fixed") && html("p", { class: "lead" }, tag("pass", "fixed"), " A finding of the last run is gone."),
    cell.doubts.map((text) => paragraph(text, "warning")),
    cell.notes.map((note) => paragraph(`Note: ${note}`, "quiet")),
    releaseStrip(cell, line),
    causeParts(cell),
    part(`What it said: ${stopped}`, copyable(cell.message), folded("The end of the log", copyable(cell.log))),
    examplesPart(cell),
    cell.app ? applicationPart(cell) : outputsPart(cell),
    probesPart(cell),
    part("Against the float32 original", cell.against_original && outputsOf(cell.against_original)),
    speedPart(cell, baseline),
    servingPart(cell.serving),
    operatorsPart(cell),
    part("Trends", data.trends[cell.index] && nightsPlot(cell, "Over runs; a break is a change of host, model, inputs or baseline"), line && releasesPlot(timedAlike(line), "Over releases")),
    part("Run it again", copyable(cell.rerun)),
    setupPart(cell),
  ];
}
