// The section for a result of model_prof.

const OP_KINDS = ["products and convolutions", "other ops", "weights"];

function opHue(op) {
  if (op.macs) {
    return 0;
  }
  return op.params ? 2 : 1;
}

// An op's layer, and then its own name within that.
function opPath(op) {
  const layer = op.layer || op.name;
  const path = layer.split("/");
  if (op.name.startsWith(`${layer}/`)) {
    path.push(op.name.slice(layer.length + 1));
  } else if (op.name !== layer) {
    path.push(op.name.split("/").pop());
  }
  return path;
}

function layerTable(layers, measures) {
  const timed = layers.some((layer) => layer.time_us);
  const columns = [
    { key: "name", title: "Layer" },
    ...measures.filter(({ key }) => timed || key !== "time_us"),
    { key: "flops", title: "FLOPs", format: showCount },
  ];
  if (timed) {
    const format = showOrDash(threeDigits);
    columns.push({ key: "rate", title: "GFLOP/s", format });
  }
  if (layers.some((layer) => layer.type)) {
    columns.push({ key: "type", title: "Type" });
  }
  const rows = layers.map((layer) => ({
    ...layer,
    rate: layer.time_us && (layer.flops || 0) / layer.time_us / 1000,
  }));
  return table(rows, columns, "layers");
}

function phasesPart(phases) {
  const stackOf = (key, format) => {
    const amounts = Object.entries(phases).map(([name, work]) => [
      name,
      work[key],
    ]);
    return stack(piecesOf(Object.fromEntries(amounts)), format);
  };
  return [
    part("Phases of the step", "By FLOPs.", stackOf("flops", showCount)),
    "time_us" in phases.forward && [
      note("By the time of their ops, which may overlap."),
      stackOf("time_us", showMicros),
    ],
  ];
}

function inputPart(inputMs, stepMs) {
  const times = { "Making a batch": inputMs, "The model's step": stepMs };
  const howToRead =
    "Each was timed alone. The longer one bounds an epoch, and they share the cores.";
  return part("The input against the step", howToRead, timeBars(times));
}

function profileSection({ ops, layers, phases, macsByDtype, inputMs, stepMs }) {
  // Ops that work come first, so that scopes stand in the order of the graph.
  const working = ops.filter((op) => op.flops);
  const others = ops.filter((op) => !op.flops);
  const items = [...working, ...others].map((op) => ({
    ...op,
    path: opPath(op),
    hue: opHue(op),
  }));
  // A layer's output is that of its last op, and not the sum of all its ops'.
  for (const { name, output_bytes, macs } of layers) {
    items.push({ output_bytes, path: name.split("/"), hue: macs ? 0 : 1 });
  }
  const measures = [
    { key: "macs", title: "MACs", format: showCount },
    {
      key: "time_us",
      title: "Time",
      format: showOrDash(showMicros),
      sortFirst: true,
    },
    { key: "params", title: "Params", format: showCount },
    { key: "output_bytes", title: "Output bytes", format: showBytes },
  ];
  const aboutTime = layers.some((layer) => layer.time_us)
    ? " Times come from traced runs, in which ops may overlap, so they need not add up to the latency."
    : "";
  return [
    inputMs !== null && inputPart(inputMs, stepMs),
    phases && phasesPart(phases),
    macsByDtype &&
      part("MACs by dtype", "", stack(piecesOf(macsByDtype), showCount)),
    part(
      "Cost by scope",
      HOW_TO_ZOOM + aboutTime,
      icicle(items, measures),
      legend(OP_KINDS),
    ),
    part(
      "Layers",
      "Choose a heading to sort. In a search, * stands for anything.",
      layerTable(layers, measures),
    ),
  ];
}
