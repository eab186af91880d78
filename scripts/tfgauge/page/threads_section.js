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

function heatCell(row, fastest, slowest) {
  if (!row) {
    return element("td");
  }
  if (!row.median_ms) {
    return element("td", { title: row.error }, "failed");
  }
  const logSpread = Math.max(0.4, Math.log(slowest / fastest));
  const speed = 1 - Math.log(row.median_ms / fastest) / logSpread;
  const rank = rankOf(row);
  const attributes = {
    class: rank.className,
    title: `${row.label}: p99 ${threeDigits(row.p99_ms)} ms`,
    style: `background: color-mix(in srgb, var(--c0) ${8 + 50 * speed}%, var(--page))`,
  };
  return element(
    "td",
    attributes,
    `${threeDigits(row.median_ms)} ms${rank.mark}`,
  );
}

function heatMap(rows, group) {
  const inters = distinct(rows.map((row) => row.inter)).sort(ascending);
  const intras = distinct(rows.map((row) => row.intra)).sort(ascending);
  const times = rows.map((row) => row.median_ms).filter(Boolean);
  const fastest = smallest(times);
  const slowest = largest(times);
  const heading = (pool, threads) =>
    element("th", {}, `${pool} ${threads || "default"}`);

  function line(inter) {
    const cells = intras.map((intra) => {
      const row = rows.find(
        (one) => one.inter === inter && one.intra === intra,
      );
      return heatCell(row, fastest, slowest);
    });
    return element("tr", {}, heading("inter", inter), cells);
  }

  const headings = intras.map((intra) => heading("intra", intra));
  return element(
    "table",
    { class: "heat" },
    element("caption", {}, group || "batch 1"),
    element("tr", {}, element("th"), headings),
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
      marks.push(dot(cx, cy, radius, hue, row.label));
      if (row.best) {
        marks.push(caption(cx, cy + 30, `best: ${row.label}`));
      }
    }
    return marks;
  }

  const chart = plot(
    {
      title: "Throughput (samples per second)",
      values: rows.map((row) => row.throughput),
    },
    { title: "Median latency (ms)", values: rows.map((row) => row.median_ms) },
    drawMarks,
  );
  return part(
    "Latency against throughput",
    "A dot for each setting; hover for its name.",
    chart,
    legend(["other settings", "recommended", "tie"]),
  );
}

function threadsSection({ rows }) {
  const maps = distinct(rows.map((row) => row.group)).map((group) => {
    const members = rows.filter((row) => row.group === group);
    return heatMap(members, group);
  });
  const elements = part(
    "Median latency by setting",
    "A stronger colour is faster. \u2605 is recommended; \u2248 ties with it.",
    element("div", { class: "maps" }, maps),
  );
  const measured = rows.filter((row) => row.median_ms);
  if (measured.length) {
    elements.push(...latencyAgainstThroughput(measured));
  }
  return elements;
}
