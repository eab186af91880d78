// The sections that show a series: a model at several sizes, or the checkpoints
// of a run.

const TABLE_MEASURES = [
  { key: "macs", title: "MACs", format: showCount },
  { key: "params", title: "Params", format: showCount },
  { key: "flops", title: "FLOPs", format: showCount },
  { key: "time_us", title: "Latency", format: showMicros },
];

// A row's amount, in a table of models or sizes.
function showCost(row, { key, format }) {
  return `${row.partial.includes(key) ? "at least " : ""}${format(row[key])}`;
}

// Lines through dots. A series has a `name` and `points` of x, y and words.
function lineChart(series, acrossTitle, up) {
  const points = series.flatMap((one) => one.points);
  function drawMarks(x, y) {
    return series.flatMap((one, hue) => {
      const places = one.points.map((point) => [x.at(point.x), y.at(point.y)]);
      const dots = one.points.map((point, place) =>
        dot(...places[place], 4, hue, point.words),
      );
      return [
        polyline(places, { class: "series", style: hueStyle(hue) }),
        ...dots,
      ];
    });
  }
  const chart = plot(
    { title: acrossTitle, whole: true, values: points.map((point) => point.x) },
    { ...up, values: points.map((point) => point.y) },
    drawMarks,
  );
  return [chart, series.length > 1 && legend(series.map((one) => one.name))];
}

// The first letter of --vary runs along the axis. Any others make more lines.
function costAgainstSize(rows, measure) {
  const { key, title } = measure;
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
        words: `${row.name}: ${showCost(row, measure)}`,
      }))
      .sort((a, b) => a.x - b.x),
  }));
  const unit = key === "time_us" ? " (ms)" : "";
  return lineChart(series, `Input size ${letter}`, { title: title + unit });
}

function costByModel(rows, measure) {
  return barChart(
    rows.map((row, hue) => ({
      name: row.name,
      words: showCost(row, measure),
      pieces: [{ amount: row[measure.key], hue }],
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
    { key: "spread_us", title: "Spread", format: showOrDash(showMicros) },
    { key: "threads", title: "Threads" },
    { key: "inputs", title: "Inputs" },
    { key: "remark", title: "Remark" },
  ].filter(({ key }) => rows.some((row) => key in row));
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
    { key: "fault", title: "First fault" },
    { key: "step", title: "Step", format: showOrDash(String) },
    { key: "bytes", title: "Size", format: showOrDash(showBytes) },
  ];
  const remarks = [
    newest.length < rows.length && `The last ${newest.length}.`,
    newest.some((row) => row.fault) && "\u26a0 marks one that is broken.",
  ];
  return [
    part(
      "Size by role",
      remarks.filter(Boolean).join(" "),
      barChart(bars),
      legend(roleNames(roles)),
    ),
    overTime(
      rows,
      "norm",
      "Weight norm",
      "The L2 norm of all the weights. A broken checkpoint has none.",
    ),
    overTime(
      rows,
      "moved",
      "Movement",
      "The norm of the change in the weights since the checkpoint before.",
    ),
    part("Each checkpoint", "", table(rows, columns, "checkpoints")),
  ];
}
