// The section for a result of cost_analysis.

const BOUNDS = ["compute", "memory", "overhead"];

// The FLOPs per byte from which arithmetic, not memory, is the limit.
function ridgeOf(roof) {
  return roof.peak_gflops / roof.bandwidth_gbps;
}

function roofMarks(roof, x, y) {
  const start = Math.max(x.ticks[0], y.ticks[0] / roof.bandwidth_gbps);
  const top = y.at(roof.peak_gflops);
  const end = x.at(x.ticks.at(-1));
  const foot = `M${x.at(start)} ${y.at(start * roof.bandwidth_gbps)}`;
  const d = `${foot}L${x.at(ridgeOf(roof))} ${top}H${end}`;
  const rate = `${threeDigits(roof.peak_gflops)} GFLOP/s`;
  const bandwidth = `${threeDigits(roof.bandwidth_gbps)} GB/s`;
  return [
    element("path", { class: "rule", d }),
    caption(end, top - 4, `${rate}, ${bandwidth}`),
  ];
}

function rooflinePart(ops, roof, measured) {
  const points = [];
  for (const op of ops) {
    const time = op.time_us || op.predicted_us;
    if (time) {
      const intensity = op.flops / op.bytes;
      points.push({ ...op, time, intensity, speed: op.flops / time / 1000 });
    }
  }
  if (!points.length) {
    return [];
  }
  const slowest = largest(points.map((point) => point.time));
  const across = {
    title: "Arithmetic intensity (FLOPs per byte)",
    log: true,
    values: points.map((point) => point.intensity),
  };
  const up = {
    title: "Speed (GFLOP/s)",
    log: true,
    values: points.map((point) => point.speed),
  };
  const source = measured ? "measured" : "predicted";
  let howToRead = `A dot for each op that does arithmetic; its area shows its ${source} time.`;
  if (roof) {
    across.values.push(ridgeOf(roof));
    up.values.push(1.5 * roof.peak_gflops);
    howToRead +=
      " The line is the machine's best rate; data in the cache can beat its slope.";
  }

  function opDot(point, x, y) {
    const radius = 2.5 + 7 * Math.sqrt(point.time / slowest);
    const hue = Math.max(0, BOUNDS.indexOf(point.bound));
    const figures = `${showMicros(point.time)}, ${threeDigits(point.speed)} GFLOP/s`;
    const tooltip = `${point.name} (${point.type}): ${figures}`;
    return dot(x.at(point.intensity), y.at(point.speed), radius, hue, tooltip);
  }

  const chart = plot(across, up, (x, y) => {
    const dots = points.map((point) => opDot(point, x, y));
    return roof ? [...dots, ...roofMarks(roof, x, y)] : dots;
  });
  const key = legend(BOUNDS.map((bound) => `bound by ${bound}`));
  return part("Roofline", howToRead, chart, key);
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

function memoryPart(timeline, weights) {
  if (!timeline.length) {
    return part(
      "Memory",
      "Run cost_analysis with --memory_report to see it here.",
    );
  }
  const steps = memoryChanges(timeline);
  const sizes = steps.map((step) => step.bytes - weights);
  const peakSize = largest(sizes);
  const peak = sizes.indexOf(peakSize);
  const power = Math.min(3, Math.floor(Math.log2(peakSize || 1) / 10));
  const unit = 1024 ** power;
  const unitName = ["B", "KiB", "MiB", "GiB"][power];

  function drawMarks(x, y) {
    let outline = `M${x.at(0)} ${y.at(0)}`;
    sizes.forEach((size, index) => {
      outline += `V${y.at(size / unit).toFixed(1)}H${x.at(index + 1).toFixed(1)}`;
    });
    outline += `V${y.at(0)}Z`;
    const cx = x.at(peak + 0.5);
    const cy = y.at(peakSize / unit);
    const whole = showBytes(steps[peak].bytes);
    const words = `peak ${showBytes(peakSize)} (${whole} with weights) at ${steps[peak].op}`;
    return [
      element("path", { class: "area", style: hueStyle(0), d: outline }),
      element("circle", { class: "rule", cx, cy, r: 5 }),
      caption(cx, cy, words),
    ];
  }

  const chart = plot(
    {
      title: "Ops that allocate or free, in order (count)",
      values: [sizes.length],
    },
    { title: `Feeds and activations (${unitName})`, values: [peakSize / unit] },
    drawMarks,
  );
  const howToRead = `Simulated from the tensors' shapes. The weights, with any optimizer state, hold ${showBytes(weights)} more throughout.`;
  return part("Memory over the run", howToRead, chart);
}

function costSection({ ops, roofline, measured, memory, weights }) {
  return [
    ...rooflinePart(ops, roofline, measured),
    ...memoryPart(memory, weights),
  ];
}
