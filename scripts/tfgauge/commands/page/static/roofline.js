// Each op's speed against its FLOPs per byte, under the machine's limit.

const DOT_SPACING = 16; // pixels; ops that are closer share a dot
const LABELLED_DOTS = 4;
const NOTABLE_TIME = 0.01; // of all, for an op to be called furthest from its limit

// The FLOPs per byte from which arithmetic, not memory, is the limit.
function ridgeOf(roof) {
  return roof.peak_gflops / roof.bandwidth_gbps;
}

function roofLine(roof, x, y) {
  const start = Math.max(x.ticks[0], y.ticks[0] / roof.bandwidth_gbps);
  const corners = [
    [x.at(start), y.at(start * roof.bandwidth_gbps)],
    [x.at(ridgeOf(roof)), y.at(roof.peak_gflops)],
    [x.at(x.ticks.at(-1)), y.at(roof.peak_gflops)],
  ];
  return polyline(corners, { class: "rule" });
}

function rooflinePoint(op, roof) {
  const intensity = op.flops / op.bytes;
  const speed = op.flops / op.time / 1000;
  const limit =
    roof && Math.min(roof.peak_gflops, intensity * roof.bandwidth_gbps);
  return { ...op, intensity, speed, share: roof && speed / limit };
}

// The tiniest ops are always far from it, and do not matter.
function furthestFromLimit(points) {
  const least = NOTABLE_TIME * totalTime(points);
  const notable = points.filter((point) => point.time >= least);
  return (notable.length ? notable : points).reduce((a, b) =>
    b.share < a.share ? b : a,
  );
}

// Each lies where its first op does, which is its slowest or else `furthest`.
// The slowest cluster comes first.
function clustersOf(points, furthest, x, y) {
  const slowestFirst = [...points].sort((a, b) => b.time - a.time);
  const clusters = [];
  for (const point of slowestFirst) {
    const cx = x.at(point.intensity);
    const cy = y.at(point.speed);
    let near = clusters.find(
      (other) => Math.hypot(other.cx - cx, other.cy - cy) < DOT_SPACING,
    );
    if (!near || point === furthest) {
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
  return path.slice(-3).join("/");
}

function describeCluster({ ops, time }) {
  const [op, ...others] = ops;
  let words = `${op.name} (${op.type}): ${showMicros(op.time)} at ${threeDigits(op.speed)} GFLOP/s`;
  if (op.share) {
    words += `, ${showPercent(op.share)} of its limit`;
  }
  words += `, bound by ${op.bound}.`;
  if (others.length) {
    words += ` The ${ops.length} ops of this dot take ${showMicros(time)} in all.`;
  }
  return words;
}

function rooflineMarks(clusters, furthest) {
  const dots = clusters.map((cluster) => {
    const radius = 3 + 5 * Math.sqrt(cluster.time / clusters[0].time);
    const hue = boundHue(cluster.ops[0].bound);
    return dot(cluster.cx, cluster.cy, radius, hue, describeCluster(cluster));
  });
  const lagging = clusters.filter(({ ops }) => ops[0] === furthest);
  const named = distinct([...lagging, ...clusters.slice(0, LABELLED_DOTS)]);
  const captions = named.map(({ cx, cy, ops }) => {
    let remark = ops.length > 1 ? ` and ${ops.length - 1} more` : "";
    if (ops[0] === furthest) {
      remark = `: ${showPercent(furthest.share)} of its limit`;
    }
    return caption(cx, cy, `${shortOpName(ops[0])}${remark}`);
  });
  return [...dots, ...captions];
}

function rooflinePart(ops, roof, measured) {
  const points = ops
    .filter((op) => op.flops && op.bytes)
    .map((op) => rooflinePoint(op, roof));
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
  const furthest = roof && furthestFromLimit(points);
  if (roof) {
    across.values.push(ridgeOf(roof));
    up.values.push(1.5 * roof.peak_gflops);
    const rate = `${threeDigits(roof.peak_gflops)} GFLOP/s`;
    const bandwidth = `${threeDigits(roof.bandwidth_gbps)} GB/s`;
    howToRead += ` The line is the calibrated machine's limit: ${bandwidth} from memory on the slope, which cached data can beat, and ${rate} on the flat.`;
    howToRead += ` Leaving out ops with under ${showPercent(NOTABLE_TIME)} of the time, ${shortOpName(furthest)} is furthest from it.`;
  }
  const chart = plot(across, up, (x, y) => [
    roof && roofLine(roof, x, y),
    ...rooflineMarks(clustersOf(points, furthest, x, y), furthest),
  ]);
  return part("Roofline", howToRead, chart, boundsLegend());
}
