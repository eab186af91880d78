// The section for a result of thread_bench.

const RANKS = {
  best: { className: "best", mark: " \u2605", hue: 1, radius: 8 },
  tie: { className: "tie", mark: " \u2248", hue: 2, radius: 5 },
  other: { className: undefined, mark: "", hue: 0, radius: 5 },
};

function rankOf(row) {
  if (row.best) {
    return RANKS.best;
  }
  return row.tie ? RANKS.tie : RANKS.other;
}

// Returns a function that rates a row from 0 to 1, on one scale for all rows.
function raterOf(rows, byThroughput) {
  const costOf = (row) => (byThroughput ? 1 / row.throughput : row.median_ms);
  const costs = rows.filter((row) => row.median_ms).map(costOf);
  const best = smallest(costs);
  const logSpread = Math.max(0.4, Math.log(largest(costs) / best));
  return (row) => 1 - Math.log(costOf(row) / best) / logSpread;
}

function heatCell(row, rate) {
  if (!row) {
    return element("td");
  }
  if (!row.median_ms) {
    return element("td", { title: row.error }, "failed");
  }
  const rank = rankOf(row);
  const attributes = {
    class: rank.className,
    style: `background: color-mix(in srgb, var(--c0) ${8 + 50 * rate(row)}%, var(--page))`,
  };
  const tail = `p99 ${threeDigits(row.p99_ms)}${row.tooSlow ? " \u2717" : ""}`;
  return element(
    "td",
    attributes,
    `${threeDigits(row.median_ms)} ms${rank.mark}`,
    element("small", {}, `${showCount(row.throughput)}/s`),
    element("small", {}, tail),
  );
}

function heatMap(rows, group, rate) {
  const { hasOnePool } = rows[0];
  const inters = distinct(rows.map((row) => row.inter)).sort(ascending);
  const intras = distinct(rows.map((row) => row.intra)).sort(ascending);
  const heading = (pool, threads) =>
    element("th", {}, `${pool} ${threads || "default"}`);

  function line(inter) {
    const cells = intras.map((intra) => {
      const row = rows.find(
        (one) => one.inter === inter && one.intra === intra,
      );
      return heatCell(row, rate);
    });
    return element("tr", {}, !hasOnePool && heading("inter", inter), cells);
  }

  const pool = hasOnePool ? "threads" : "intra";
  const headings = intras.map((intra) => heading(pool, intra));
  return element(
    "table",
    { class: "heat" },
    element("caption", {}, group),
    element("tr", {}, !hasOnePool && element("th"), headings),
    inters.map(line),
  );
}

function latencyAgainstThroughput(rows) {
  function drawMarks(x, y) {
    const marks = [];
    for (const row of rows) {
      const cx = x.at(row.throughput);
      const cy = y.at(row.median_ms);
      const { radius, hue } = rankOf(row);
      const words = `${row.label}: ${threeDigits(row.median_ms)} ms, ${showCount(row.throughput)} samples a second`;
      marks.push(dot(cx, cy, radius, hue, words));
      if (row.best) {
        marks.push(caption(cx, cy, `recommended: ${row.label}`));
      }
    }
    return marks;
  }

  const chart = plot(
    {
      title: "Samples a second",
      values: rows.map((row) => row.throughput),
    },
    { title: "Median latency (ms)", values: rows.map((row) => row.median_ms) },
    drawMarks,
  );
  return part(
    "Latency against throughput",
    "A dot for each setting. Lower and further right is better.",
    chart,
    legend(["other settings", "recommended", "tie"]),
  );
}

const LEAST_ERROR = 1e-8; // where an error of 0 is drawn

function showError(error) {
  if (error === null) {
    return "unknown";
  }
  return error > 0 && error < 0.001
    ? error.toExponential(0)
    : threeDigits(error);
}

function speedAgainstError(variants, maxError) {
  const judged = variants.filter((each) => each.error !== null);
  const placeOf = (error) => Math.max(error, LEAST_ERROR);

  function drawMarks(x, y) {
    const limit = x.at(placeOf(maxError));
    const ends = [
      [limit, PLOT.top],
      [limit, PLOT.bottom],
    ];
    const spots = judged.map((each) => ({
      ...each,
      cx: x.at(placeOf(each.error)),
      cy: y.at(each.gain),
    }));
    const dots = spots.map(({ cx, cy, name, gain, error, best, excluded }) => {
      const words = `${name}: ${showCount(gain)} times the graph's speed, with an error of ${showError(error)}`;
      return dot(cx, cy, best ? 8 : 5, best ? 1 : excluded ? 3 : 0, words);
    });
    return [
      polyline(ends, { class: "leader", "stroke-dasharray": 4 }),
      ...dots,
      ...spots.map(({ cx, cy, name }) => caption(cx, cy, name)),
    ];
  }

  const errors = [...judged.map((each) => each.error), maxError].map(placeOf);
  const chart = plot(
    { title: "Output error", values: errors, log: true, show: showError },
    {
      title: "Times the graph's speed",
      values: judged.map((each) => each.gain),
      log: true,
    },
    drawMarks,
  );
  return part(
    "Speed against error",
    `A dot for each variant. Higher and further left is better. The dashed line is the most that is admitted, ${showError(maxError)} of the largest output. No error at all is drawn at ${showError(LEAST_ERROR)}.`,
    chart,
    legend([
      "admitted",
      "recommended",
      null,
      "not shown to give the same answers",
    ]),
  );
}

function variantsTable(variants) {
  const columns = [
    { key: "name", title: "Variant" },
    { key: "gain", title: "Speed-up", format: showCount },
    { key: "median_ms", title: "Median ms", format: threeDigits },
    { key: "error", title: "Error", format: showError },
    { key: "top1", title: "Same top-1", format: showOrDash(showPercent) },
    { key: "file_bytes", title: "File", format: showOrDash(showBytes) },
  ];
  return part(
    "Each variant",
    "At its fastest setting. The speed-up is over the graph.",
    table(variants, columns, "variants"),
  );
}

function threadsSection({ rows, byThroughput, variants, maxError }) {
  const rate = raterOf(rows, byThroughput);
  const maps = distinct(rows.map((row) => row.group)).map((group) => {
    const members = rows.filter((row) => row.group === group);
    return heatMap(members, group, rate);
  });
  const better = byThroughput ? "more samples a second" : "a lower latency";
  let howToRead = `Each cell has the median latency, the samples a second, and the ms that 99% of runs stay within. A stronger colour means ${better}, on one scale for all. \u2605 is recommended, and \u2248 ties with it.`;
  if (rows.some((row) => row.tooSlow)) {
    howToRead += " \u2717 is over the limit.";
  }
  const measured = rows.filter((row) => row.median_ms);
  const failed = rows.filter((row) => row.error);
  const errors = distinct(failed.map((row) => `(${row.group}): ${row.error}`));
  return [
    variants.some((each) => each.error !== null) &&
      speedAgainstError(variants, maxError),
    variants.length > 0 && variantsTable(variants),
    part("Each setting", howToRead, element("div", { class: "maps" }, maps)),
    errors.map((error) => note(`Failed ${error}`)),
    measured.length > 0 &&
      !variants.length &&
      latencyAgainstThroughput(measured),
  ];
}
