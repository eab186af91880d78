// The page: the headline figures, then a section for each result.

const part = (title, how, ...content) =>
  [el("h3", {}, title), el("p", { class: "muted" }, how), ...content.flat()];
const ZOOM = "Click a box to zoom in, and one above it to zoom out.";

function modelProf({ ops, layers }) {
  // Ops that work come first, so that scopes stand in the order of the graph.
  const items = [...ops.filter((op) => op.flops), ...ops.filter((op) => !op.flops)].map((op) => {
    const layer = op.layer || op.name;
    const inside = op.name.startsWith(`${layer}/`);
    const leaf = inside ? op.name.slice(layer.length + 1) : op.name.split("/").pop();
    return {
      ...op,
      path: [...layer.split("/"), ...(op.name === layer ? [] : [leaf])],
      hue: op.macs ? 0 : op.params ? 2 : 1,
    };
  });
  const measures = [
    { key: "macs", title: "MACs", format: count },
    { key: "time_us", title: "Time", format: micros, first: true },
    { key: "params", title: "Params", format: count },
    { key: "output_bytes", title: "Output bytes", format: bytes },
  ];
  const timed = layers.some((layer) => layer.time_us);
  const columns = [
    { key: "name", title: "Layer" },
    ...measures.filter(({ key }) => timed || key !== "time_us"),
    { key: "flops", title: "FLOPs", format: count },
    ...(timed ? [{ key: "rate", title: "GFLOP/s", format: count }] : []),
  ];
  const rows = layers.map((l) => ({ ...l, rate: l.flops / l.time_us / 1000 || 0 }));
  return [
    ...part("Cost by scope", ZOOM, icicle(items, measures),
      legend(["products and convolutions", "other ops", "weights"])),
    ...part("Layers", "Click a heading to sort.", table(rows, columns, "layers")),
  ];
}

function checkpointSizes({ tensors, roles, checked }) {
  const names = ["weights", "optimizer", "moving_averages", "iterator"];
  const hueOf = (role) => (names.includes(role) ? names.indexOf(role) : 4);
  const whole = Object.values(roles).reduce((a, b) => a + b, 0);
  const present = Object.entries(roles).filter(([, size]) => size > 0);
  const words = ([role, size]) => `${role.replace("_", " ")} ${bytes(size)}`;
  const stack = el("div", { class: "stack" }, present.map((entry) => el("div", {
    style: `width:${100 * entry[1] / whole}%; ${hue(hueOf(entry[0]))}`, title: words(entry),
  }, entry[1] > whole / 12 && words(entry))));
  const items = tensors.map((t) => ({
    ...t, path: (t.variable?.includes("/") ? t.variable : t.name).split("/.ATTRIBUTES")[0].split("/"), hue: hueOf(t.role),
  }));
  const broken = tensors.filter((t) => t.broken);
  const state = !checked ? "The data was not read; -stats 1 or --check does that."
    : broken.length ? "Dashed boxes hold broken tensors." : "No tensor is broken.";
  const size = { key: "bytes", title: "Size", format: bytes };
  return [
    ...part("Bytes by role", present.map(words).join(" \u00b7 "), stack),
    ...part("Bytes by scope", `${ZOOM} ${state}`, icicle(items, [size]),
      legend([...names.map((n) => roles[n] && n.replace("_", " ")), "bookkeeping and overhead"])),
    ...(broken.length ? part("Broken tensors", "", table(broken,
      [{ key: "name", title: "Tensor" }, size, { key: "broken", title: "Fault" }], "tensors")) : []),
  ];
}

function roofline(ops, roof, measured) {
  const bounds = ["compute", "memory", "overhead"];
  const points = ops.map((op) => ({ ...op, time: op.time_us || op.predicted_us }))
    .filter((op) => op.time)
    .map((op) => ({ ...op, x: op.flops / op.bytes, y: op.flops / op.time / 1000 }));
  if (!points.length) return [];
  const slowest = largest(points.map((p) => p.time));
  const ridge = roof ? [roof.peak_gflops / roof.bandwidth_gbps] : [];
  const chart = plot(
    { title: "Arithmetic intensity (FLOPs per byte)", log: true, values: [...points.map((p) => p.x), ...ridge] },
    { title: "Speed (GFLOP/s)", log: true, values: [...points.map((p) => p.y), ...(roof ? [1.5 * roof.peak_gflops] : [])] },
    (x, y) => {
      const dots = points.map((p) => dot(x.at(p.x), y.at(p.y), 2.5 + 7 * Math.sqrt(p.time / slowest),
        Math.max(0, bounds.indexOf(p.bound)), `${p.name} (${p.type}): ${micros(p.time)}, ${short(p.y)} GFLOP/s`));
      if (!roof) return dots;
      const first = Math.max(x.ticks[0], y.ticks[0] / roof.bandwidth_gbps);
      const [top, end] = [y.at(roof.peak_gflops), x.at(x.ticks.at(-1))];
      const d = `M${x.at(first)} ${y.at(first * roof.bandwidth_gbps)}L${x.at(ridge[0])} ${top}H${end}`;
      return [...dots, el("path", { class: "rule", d }),
        caption(end, top - 4, `${short(roof.peak_gflops)} GFLOP/s, ${short(roof.bandwidth_gbps)} GB/s`)];
    });
  const how = `A dot for each op that does arithmetic; its area shows its ${measured ? "measured" : "predicted"} time.`
    + (roof ? " The line is the machine's best rate; data in the cache can beat its slope." : "");
  return part("Roofline", how, chart, legend(bounds.map((b) => `bound by ${b}`)));
}

function memoryChart(all, weights) {
  if (!all.length) return part("Memory", "Run cost_analysis with --memory_report to see it here.");
  const steps = all.filter(([, size], i) => !i || size !== all[i - 1][1]);
  const sizes = steps.map(([, size]) => size - weights);
  const peak = sizes.indexOf(largest(sizes));
  const power = Math.min(3, Math.floor(Math.log2(sizes[peak] || 1) / 10));
  const [unit, name] = [1024 ** power, ["B", "KiB", "MiB", "GiB"][power]];
  const chart = plot(
    { title: "Ops that allocate or free, in order (count)", values: [sizes.length] },
    { title: `Feeds and activations (${name})`, values: [sizes[peak] / unit] },
    (x, y) => {
      const course = sizes.map((size, i) => `V${y.at(size / unit).toFixed(1)}H${x.at(i + 1).toFixed(1)}`);
      const [px, py] = [x.at(peak + 0.5), y.at(sizes[peak] / unit)];
      const words = `peak ${bytes(sizes[peak])} (${bytes(steps[peak][1])} with weights) at ${steps[peak][0]}`;
      return [
        el("path", { class: "area", style: hue(0), d: `M${x.at(0)} ${y.at(0)}${course.join("")}V${y.at(0)}Z` }),
        el("circle", { class: "rule", cx: px, cy: py, r: 5 }), caption(px, py, words)];
    });
  return part("Memory over the run",
    `Simulated from the tensors' shapes. The weights hold ${bytes(weights)} more throughout.`, chart);
}

function costAnalysis(result) {
  return [...roofline(result.ops, result.roofline, result.measured), ...memoryChart(result.memory, result.weights)];
}

function heatMap(rows, group) {
  const values = (key) => [...new Set(rows.map((row) => row[key]))].sort((a, b) => a - b);
  const times = rows.map((row) => row.median_ms).filter(Boolean);
  const [fastest, slowest] = [smallest(times), largest(times)];
  const cell = (row) => {
    if (!row?.median_ms) return el("td", { title: row?.error }, row ? "failed" : "");
    const speed = 1 - Math.log(row.median_ms / fastest) / Math.max(0.4, Math.log(slowest / fastest));
    return el("td", {
      class: row.best ? "best" : row.tie ? "tie" : undefined,
      title: `${row.label}: p99 ${short(row.p99_ms)} ms`,
      style: `background: color-mix(in srgb, var(--c0) ${8 + 50 * speed}%, var(--page))`,
    }, `${short(row.median_ms)} ms${row.best ? " \u2605" : row.tie ? " \u2248" : ""}`);
  };
  const title = (kind, n) => el("th", {}, `${kind} ${n || "default"}`);
  return el("table", { class: "heat" }, el("caption", {}, group || "batch 1"),
    el("tr", {}, el("th"), values("intra").map((n) => title("intra", n))),
    values("inter").map((inter) => el("tr", {}, title("inter", inter), values("intra").map((intra) =>
      cell(rows.find((row) => row.inter === inter && row.intra === intra))))));
}

function threadBench({ rows }) {
  const groups = [...new Set(rows.map((row) => row.group))];
  const maps = el("div", { class: "maps" }, groups.map((group) =>
    heatMap(rows.filter((row) => row.group === group), group)));
  const good = rows.filter((row) => row.median_ms);
  const chart = good.length && plot(
    { title: "Throughput (samples per second)", values: good.map((row) => row.throughput) },
    { title: "Median latency (ms)", values: good.map((row) => row.median_ms) },
    (x, y) => good.flatMap((row) => {
      const [px, py] = [x.at(row.throughput), y.at(row.median_ms)];
      const mark = dot(px, py, row.best ? 8 : 5, row.best ? 1 : row.tie ? 2 : 0, row.label);
      return row.best ? [mark, caption(px, py + 30, `best: ${row.label}`)] : [mark];
    }));
  return [
    ...part("Median latency by setting", "A stronger colour is faster. \u2605 is recommended; \u2248 ties with it.", maps),
    ...(chart ? part("Latency against throughput", "A dot for each setting; hover for its name.", chart,
      legend(["other settings", "recommended", "tie"])) : []),
  ];
}

const SECTIONS = {
  model_prof: ["Params, FLOPs and time", modelProf],
  checkpoint_sizes: ["What the checkpoint holds", checkpointSizes],
  cost_analysis: ["Measured against predicted cost", costAnalysis],
  thread_bench: ["Thread settings", threadBench],
};
const results = JSON.parse(document.getElementById("results").textContent);
const several = new Set(results.map((r) => r.tool)).size < results.length;
const warnings = new Set(results.flatMap((r) => r.warnings.map((w) => `${r.tool}: ${w}`)));
document.querySelector("main").append(
  el("div", { class: "figures" }, results.flatMap((r) => Object.entries(r.figures).map(([name, value]) =>
    el("div", {}, el("span", { class: "muted" }, several ? `${name} \u00b7 ${r.model}` : name), el("b", {}, value))))),
  ...[...warnings].map((text) => el("p", { class: "warning" }, text)),
  ...results.map((r) => el("section", { class: r.tool },
    el("h2", {}, SECTIONS[r.tool][0]),
    el("p", { class: "muted" }, [r.tool, r.model, ...r.facts].join(" \u00b7 ")),
    SECTIONS[r.tool][1](r))));
