// The section for a result of cost_analysis.

const BOUNDS = ["compute", "memory", "overhead"];
const DOT_SPACING = 16; // pixels; ops that are closer share a dot
const LABELLED_DOTS = 5;
const MOST_TYPE_BARS = 10;

function boundHue(bound) {
  return Math.max(0, BOUNDS.indexOf(bound));
}

function totalTime(ops) {
  return sum(ops.map((op) => op.time));
}

// The FLOPs per byte from which arithmetic, not memory, is the limit.
function ridgeOf(roof) {
  return roof.peak_gflops / roof.bandwidth_gbps;
}

function roofLine(roof, x, y) {
  const start = Math.max(x.ticks[0], y.ticks[0] / roof.bandwidth_gbps);
  const foot = `M${x.at(start)} ${y.at(start * roof.bandwidth_gbps)}`;
  const ridge = `L${x.at(ridgeOf(roof))} ${y.at(roof.peak_gflops)}`;
  const d = `${foot}${ridge}H${x.at(x.ticks.at(-1))}`;
  return element("path", { class: "rule", d });
}

// Each lies where its slowest op does. The slowest cluster comes first.
function clustersOf(points, x, y) {
  const clusters = [];
  for (const point of [...points].sort((a, b) => b.time - a.time)) {
    const cx = x.at(point.intensity);
    const cy = y.at(point.speed);
    let near = clusters.find(
      (other) => Math.hypot(other.cx - cx, other.cy - cy) < DOT_SPACING,
    );
    if (!near) {
      near = { cx, cy, ops: [], time: 0 };
      clusters.push(near);
    }
    near.ops.push(point);
    near.time += point.time;
  }
  return clusters.sort((a, b) => b.time - a.time);
}

// A fused op has the name of its last part, so a convolution would go by BiasAdd.
function shortOpName({ name, type }) {
  const path = name.split("/");
  if (type.startsWith("_Fused") && path.length > 1) {
    return path.at(-2);
  }
  return path.slice(-2).join("/");
}

function rooflineMarks(clusters, caption) {
  const dots = [];
  const captions = [];
  for (const { cx, cy, ops, time } of clusters) {
    const [first] = ops;
    const others = ops.length > 1 ? ` and ${ops.length - 1} more` : "";
    const speed = `${threeDigits(first.speed)} GFLOP/s`;
    const words = `${first.name} (${first.type})${others}: ${showMicros(time)}, ${speed}, bound by ${first.bound}`;
    const radius = 3 + 5 * Math.sqrt(time / clusters[0].time);
    dots.push(dot(cx, cy, radius, boundHue(first.bound), words));
    if (dots.length <= LABELLED_DOTS) {
      const name = shortOpName(first);
      captions.push(...caption(cx, cy, `${name}${others}`, clusters));
    }
  }
  return [...dots, ...captions];
}

function rooflinePart(ops, roof, measured) {
  const points = ops
    .filter((op) => op.flops && op.bytes)
    .map((op) => ({
      ...op,
      intensity: op.flops / op.bytes,
      speed: op.flops / op.time / 1000,
    }));
  if (!points.length) {
    return [];
  }
  const across = {
    title: "FLOPs for each byte moved",
    log: true,
    values: points.map((point) => point.intensity),
  };
  const up = {
    title: "Speed (GFLOP/s)",
    log: true,
    values: points.map((point) => point.speed),
  };
  let howToRead =
    "A dot stands for the ops at that place, and is larger the longer they take. The slowest are named.";
  if (!measured) {
    howToRead += " The speeds are predicted.";
  }
  if (roof) {
    across.values.push(ridgeOf(roof));
    up.values.push(1.5 * roof.peak_gflops);
    const rate = `${threeDigits(roof.peak_gflops)} GFLOP/s`;
    const bandwidth = `${threeDigits(roof.bandwidth_gbps)} GB/s`;
    howToRead += ` The line is the calibrated machine's limit: ${bandwidth} from memory on the slope, which cached data can beat, and ${rate} on the flat.`;
  }
  const chart = plot(across, up, (x, y, caption) => [
    roof && roofLine(roof, x, y),
    ...rooflineMarks(clustersOf(points, x, y), caption),
  ]);
  return part("Roofline", howToRead, chart);
}

// Ops that do no arithmetic have no place on the roofline, but they have here.
function timeByTypePart(ops, measured) {
  const rows = distinct(ops.map((op) => op.type)).map((type) => {
    const own = ops.filter((op) => op.type === type);
    const remark = own.some((op) => op.flops) ? "" : ", no arithmetic";
    return {
      name: `${type} (${own.length}${remark})`,
      time: totalTime(own),
      words: showMicros(totalTime(own)),
      pieces: BOUNDS.map((bound) => ({
        amount: totalTime(own.filter((op) => op.bound === bound)),
        hue: boundHue(bound),
      })),
    };
  });
  rows.sort((a, b) => b.time - a.time);
  let howToRead = measured
    ? "Measured in traced runs, where ops may overlap."
    : "Predicted.";
  if (rows.length > MOST_TYPE_BARS) {
    howToRead += ` These are the slowest ${MOST_TYPE_BARS} of ${rows.length} types.`;
  }
  return part(
    "Time by type of op",
    howToRead,
    barChart(rows.slice(0, MOST_TYPE_BARS)),
    legend(BOUNDS.map((bound) => `bound by ${bound}`)),
  );
}

function winsPart(wins) {
  const columns = [
    { key: "name", title: "Where" },
    { key: "gain_us", title: "To win", format: showMicros },
    { key: "time_us", title: "Now", format: showMicros },
    { key: "type", title: "Op" },
    { key: "bound", title: "Bound by" },
    { key: "advice", title: "How" },
  ];
  const rows = wins.map((win) => ({
    ...win,
    name: win.name.replace(/^(\d+) nodes$/, `$1 ${win.type} ops`),
  }));
  return part(
    "Where time can be won",
    "The time above what the arithmetic alone would take at the machine's best rate. Where ops overlap, each has only its share of the latency.",
    table(rows, columns, "places"),
  );
}

// The steps at which the bytes in use change.
function memoryChanges(timeline) {
  const changes = [];
  for (const [op, bytes] of timeline) {
    if (bytes !== changes.at(-1)?.bytes) {
      changes.push({ op, bytes });
    }
  }
  return changes;
}

function memoryPart(timeline, byKind) {
  if (!timeline.length) {
    return part(
      "Memory",
      "Run cost_analysis with --memory_report to see it here.",
    );
  }
  const weights = (byKind.weights || 0) + (byKind.optimizer_state || 0);
  const steps = memoryChanges(timeline);
  const sizes = steps.map((step) => step.bytes - weights);
  const peakSize = largest(sizes);
  const peak = sizes.indexOf(peakSize);
  const power = Math.min(3, Math.floor(Math.log2(peakSize || 1) / 10));
  const unit = 1024 ** power;
  const unitName = ["B", "KiB", "MiB", "GiB"][power];

  function drawMarks(x, y, caption) {
    let outline = `M${x.at(0)} ${y.at(0)}`;
    sizes.forEach((size, index) => {
      outline += `V${y.at(size / unit).toFixed(1)}H${x.at(index + 1).toFixed(1)}`;
    });
    outline += `V${y.at(0)}Z`;
    const cx = x.at(peak + 0.5);
    const cy = y.at(peakSize / unit);
    const words = `peak ${showBytes(peakSize)} besides weights`;
    return [
      element("path", { class: "area", style: hueStyle(0), d: outline }),
      element("circle", { class: "rule", cx, cy, r: 5 }),
      caption(cx, cy, words),
    ];
  }

  const chart = plot(
    {
      title: "Ops that allocate or free, in order",
      values: [sizes.length],
      whole: true,
    },
    { title: `Besides weights (${unitName})`, values: [peakSize / unit] },
    drawMarks,
  );
  const howToRead = `Simulated from the tensors' shapes. The weights, with any optimizer state, hold ${showBytes(weights)} more throughout. The peak is at ${steps[peak].op}.`;
  return [
    part("Memory at its peak", "", stack(piecesOf(byKind), showBytes)),
    part("Memory over the run", howToRead, chart),
  ];
}

function costSection({ ops, roofline, measured, wins, memory, peakByKind }) {
  const timed = ops.filter((op) => op.time);
  return [
    timed.length > 0 && timeByTypePart(timed, measured),
    rooflinePart(timed, roofline, measured),
    wins.length > 0 && winsPart(wins),
    memoryPart(memory, peakByKind),
  ];
}
