// The sections that show several things at once: a model at several sizes, the
// checkpoints of a run, and the page's models side by side.

const TABLE_MEASURES = [
  { key: "macs", title: "MACs", format: showCount },
  { key: "time_us", title: "Latency", format: showMicros },
  { key: "params", title: "Params", format: showCount },
  { key: "flops", title: "FLOPs", format: showCount },
];
const FORMATS = { count: showCount, bytes: showBytes, micros: showMicros };

// Lines through dots. A series has a `name` and `points` of x, y and words.
function lineChart(series, acrossTitle, up) {
  const points = series.flatMap((one) => one.points);
  function drawMarks(x, y) {
    return series.flatMap((one, hue) => {
      const places = one.points.map((point) => [x.at(point.x), y.at(point.y)]);
      const dots = one.points.map((point, place) =>
        dot(...places[place], 4, hue, point.words),
      );
      return [polyline(places, hue), ...dots];
    });
  }
  const chart = plot(
    { title: acrossTitle, values: points.map((point) => point.x) },
    { ...up, values: points.map((point) => point.y) },
    drawMarks,
  );
  return [chart, series.length > 1 && legend(series.map((one) => one.name))];
}

// The first letter of --vary runs along the axis. Any others make more lines.
function costAgainstSize(rows, { key, title, format }) {
  const [letter, ...others] = Object.keys(rows[0].sizes);
  const seriesOf = (row) =>
    [row.model, ...others.map((l) => `${l}=${row.sizes[l]}`)].join(", ");
  const scale = key === "time_us" ? 1000 : 1;
  const series = distinct(rows.map(seriesOf)).map((name) => ({
    name,
    points: rows
      .filter((row) => seriesOf(row) === name)
      .map((row) => ({
        x: row.sizes[letter],
        y: row[key] / scale,
        words: `${row.name}: ${format(row[key])}`,
      }))
      .sort((a, b) => a.x - b.x),
  }));
  const unit = key === "time_us" ? " (ms)" : "";
  return lineChart(series, `Input size ${letter}`, { title: title + unit });
}

function costByModel(rows, { key, format }) {
  return barChart(
    rows.map((row, hue) => ({
      name: row.name,
      words: format(row[key]),
      pieces: [{ amount: row[key], hue }],
    })),
  );
}

function tableSection({ rows }) {
  const measures = TABLE_MEASURES.filter(({ key }) => rows.some((r) => r[key]));
  const picture = element("div");
  function draw(measure) {
    const known = rows.filter((row) => measure.key in row);
    const hasSizes = Object.keys(known[0].sizes).length > 0;
    const make = hasSizes ? costAgainstSize : costByModel;
    picture.replaceChildren(element("div", {}, make(known, measure)));
  }
  if (measures.length) {
    draw(measures[0]);
  }
  const columns = [
    { key: "name", title: "Model" },
    ...measures.map((each) => ({ ...each, format: showOrDash(each.format) })),
    { key: "remark", title: "Remark" },
  ];
  return [chooser(measures, draw), picture, table(rows, columns, "rows")];
}

// A run's checkpoints.

const MOST_CHECKPOINT_BARS = 40;

function overTime(rows, key, title, howToRead) {
  const hasSteps = rows.every((row) => row.step !== null);
  const points = rows
    .filter((row) => typeof row[key] === "number")
    .map((row) => ({
      x: hasSteps ? row.step : row.place,
      y: row[key],
      words: `${row.name}: ${threeDigits(row[key])}`,
    }));
  const across = hasSteps ? "Step" : "Checkpoint, in order";
  return (
    points.length > 1 &&
    part(title, howToRead, lineChart([{ points }], across, { title }))
  );
}

function runSection(data) {
  const rows = data.rows.map((row, place) => ({ ...row, place: place + 1 }));
  const newest = rows.slice(-MOST_CHECKPOINT_BARS);
  const bars = newest.map((row) => ({
    name: `${row.fault ? "\u26a0 " : ""}${row.name}`,
    words: showOrDash(showBytes)(row.bytes),
    pieces: piecesOf(row.roles, roleHue).filter(({ amount }) => amount > 0),
  }));
  const roles = rows.flatMap((row) =>
    Object.keys(row.roles).filter((role) => row.roles[role] > 0),
  );
  const columns = [
    { key: "name", title: "Checkpoint" },
    { key: "place", title: "No.", format: String, rising: true },
    { key: "step", title: "Step", format: showOrDash(String) },
    { key: "bytes", title: "Size", format: showOrDash(showBytes) },
    { key: "fault", title: "First fault" },
  ];
  const which =
    newest.length < rows.length ? `The last ${newest.length}. ` : "";
  return [
    part(
      "Size by role",
      `${which}\u26a0 marks one that is broken.`,
      barChart(bars),
      legend(roleNames(roles)),
    ),
    overTime(rows, "norm", "Weight norm", "A broken checkpoint has none."),
    overTime(
      rows,
      "moved",
      "Movement",
      "How far the weights went since the one before.",
    ),
    part("Each checkpoint", "", table(rows, columns, "checkpoints")),
  ];
}

// Models side by side.

function showChange(first, own) {
  if (first.is_partial || own.is_partial) {
    return "not comparable";
  }
  if (!first.amount) {
    return own.amount ? "from none" : "the same";
  }
  const change = own.amount / first.amount - 1;
  return `${change < 0 ? "\u2212" : "+"}${showPercent(Math.abs(change))}`;
}

// For each measure that several models have, those models' own.
function sharedMeasures(subjects) {
  const byTitle = new Map();
  subjects.forEach(({ label, measures }, hue) => {
    for (const measure of measures) {
      const others = byTitle.get(measure.title) || [];
      byTitle.set(measure.title, [...others, { ...measure, label, hue }]);
    }
  });
  return [...byTitle.values()].filter((each) => each.length > 1);
}

function measureBars(each) {
  const rows = each.map((own, place) => {
    const value = FORMATS[own.unit](own.amount);
    const change = place ? ` (${showChange(each[0], own)})` : "";
    const words = `${own.is_partial ? "at least " : ""}${value}${change}`;
    return { name: own.label, words, pieces: [own] };
  });
  const remark =
    each[0].unit === "micros"
      ? "Timed at different moments, so a small difference is noise; compare_runs times two models together."
      : "";
  return part(each[0].title, remark, barChart(rows));
}

// Layers go by their names, less the scope that all of a model's have.
function layersByName(layers) {
  const scopes = distinct(layers.map(({ name }) => name.split("/")[0]));
  const start = scopes.length === 1 ? `${scopes[0]}/` : "";
  return new Map(layers.map((layer) => [layer.name.replace(start, ""), layer]));
}

function layerDifferences(first, second) {
  const [before, after] = [first, second].map(({ layers }) =>
    layersByName(layers),
  );
  const rows = distinct([...before.keys(), ...after.keys()]).map((name) => {
    const change = (key) =>
      (after.get(name)?.[key] || 0) - (before.get(name)?.[key] || 0);
    const owners = [before.has(name) && first, after.has(name) && second];
    const [only, both] = owners.filter(Boolean);
    const where = both ? "both" : `only ${only.label}`;
    return { name, where, macs: change("macs"), params: change("params") };
  });
  const signed = (n) => `${n < 0 ? "\u2212" : "+"}${showCount(Math.abs(n))}`;
  const columns = [
    { key: "name", title: "Layer" },
    { key: "macs", title: "MACs", format: signed },
    { key: "params", title: "Params", format: signed },
    { key: "where", title: "In" },
  ];
  return part(
    "Layers that differ",
    `From ${first.label} to ${second.label}, paired by name.`,
    table(
      rows.filter((row) => row.macs || row.params),
      columns,
      "layers",
    ),
  );
}

function unlikeWork(subjects) {
  const working = subjects.filter(({ work }) => work);
  const each = working.map(({ label, work }) => `${label} is ${work}`);
  const words = `They do not do the same work: ${each.join("; ")}.`;
  return (
    distinct(working.map(({ work }) => work)).length > 1 &&
    element("p", { class: "warning" }, words)
  );
}

function sideBySide(subjects) {
  const shared = sharedMeasures(subjects);
  if (!shared.length) {
    return null;
  }
  const [first, second] = shared[0];
  const changes = shared
    .filter(([a, b]) => a.label === first.label && b.label === second.label)
    .map(([a, b]) => `${a.title} ${showChange(a, b)}`);
  const profiles = subjects.flatMap(({ label, sections }) =>
    sections
      .filter(({ kind }) => kind === "profile")
      .map(({ data }) => ({ label, layers: data.layers })),
  );
  const answer = `From ${first.label} to ${second.label}: ${changes.join(", ")}.`;
  return element(
    "section",
    { class: "side-by-side" },
    element("h2", {}, "Side by side"),
    element("p", { class: "answer" }, answer),
    unlikeWork(subjects),
    shared.map(measureBars),
    profiles.length > 1 && layerDifferences(profiles[0], profiles[1]),
  );
}
