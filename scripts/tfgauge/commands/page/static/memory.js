// The peak of memory: what is alive then, and how it comes about.

const KIND_HUES = {
  weights: 0,
  optimizer_state: 1,
  activations: 2,
  gradients: 3,
  feeds: 5,
  kv_cache: 6,
  state: 6,
};
const MOST_TENSOR_BARS = 10;

function kindHue(kind) {
  return KIND_HUES[kind] ?? OTHER_HUE;
}

function alivePart(alive) {
  const bytesOf = (tensors) => sum(tensors.map(({ bytes }) => bytes));
  const least = bytesOf(alive) / 100;
  const notable = alive
    .slice(0, MOST_TENSOR_BARS)
    .filter(({ bytes }, place) => bytes >= least || place === 0);
  const rows = notable.map(({ name, bytes, kind }) => ({
    name,
    words: showBytes(bytes),
    pieces: [{ amount: bytes, hue: kindHue(kind) }],
  }));
  const rest = alive.slice(notable.length);
  if (rest.length) {
    const ofKind = (kind) => rest.filter((tensor) => tensor.kind === kind);
    rows.push({
      name: `${rest.length} more`,
      words: showBytes(bytesOf(rest)),
      pieces: distinct(rest.map(({ kind }) => kind)).map((kind) => ({
        amount: bytesOf(ofKind(kind)),
        hue: kindHue(kind),
      })),
    });
  }
  const howToRead =
    "The largest tensors besides weights and optimizer state, in the colours above.";
  return part("Alive at the peak", howToRead, barChart(rows));
}

function timelinePart({ timeline, held, alive }) {
  const changes = timeline.filter(
    (bytes, step) => bytes !== timeline[step - 1],
  );
  const sizes = changes.map((bytes) => bytes - held);
  const peakSize = largest(sizes);
  const power = Math.min(3, Math.floor(Math.log2(peakSize || 1) / 10));
  const unit = 1024 ** power;
  const unitName = ["B", "KiB", "MiB", "GiB"][power];

  function drawMarks(x, y) {
    let outline = `M${x.at(0)} ${y.at(0)}`;
    sizes.forEach((size, index) => {
      outline += `V${y.at(size / unit).toFixed(1)}H${x.at(index + 1).toFixed(1)}`;
    });
    outline += `V${y.at(0)}Z`;
    const cx = x.at(sizes.indexOf(peakSize) + 0.5);
    const cy = y.at(peakSize / unit);
    const peak = `peak ${showBytes(peakSize)}`;
    const words = `${peak} besides weights; the largest part is ${alive[0].name}, with ${showBytes(alive[0].bytes)}`;
    const area = element("path", {
      class: "area",
      style: hueStyle(2),
      d: outline,
    });
    area.covers = pointsAlong([PLOT.left, cy], [x.at(sizes.length), cy]);
    return [area, dot(cx, cy, 5, 1, words), caption(cx, cy, peak)];
  }

  const chart = plot(
    {
      title: "Ops that allocate or free, in order",
      values: [sizes.length],
      whole: true,
    },
    {
      title: `Besides weights (${unitName})`,
      values: [(1.1 * peakSize) / unit],
    },
    drawMarks,
  );
  const howToRead = `Simulated from the tensors' shapes; any scratch space is drawn at the peak. The weights, with any optimizer state, hold ${showBytes(held)} more throughout.`;
  return part("Memory over the run", howToRead, chart);
}

function memoryParts(memory) {
  if (!memory) {
    return part(
      "Memory",
      "Run cost_analysis with --memory_report to see it here.",
    );
  }
  const kinds = stack(piecesOf(memory.byKind, kindHue), showBytes);
  return [
    part("Memory at its peak", "", kinds),
    memory.alive.length > 0 && [alivePart(memory.alive), timelinePart(memory)],
  ];
}
