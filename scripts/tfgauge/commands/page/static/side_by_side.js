// The section that sets the page's models side by side.

const FORMATS = { count: showCount, bytes: showBytes, micros: showMicros };

function showChange(first, own) {
  if (first.is_partial || own.is_partial) {
    return "not comparable";
  }
  if (own.amount === first.amount) {
    return "the same";
  }
  if (!first.amount) {
    return "from none";
  }
  const change = own.amount / first.amount - 1;
  if (Math.abs(change) < 0.0001) {
    return "nearly the same";
  }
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
    each[0].title === "Latency"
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

function showSigned(number) {
  if (!number) {
    return "0";
  }
  return `${number < 0 ? "\u2212" : "+"}${showCount(Math.abs(number))}`;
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
  const differing = rows.filter((row) => row.macs || row.params);
  if (!differing.length) {
    const words = `No layer's MACs or params differ between ${first.label} and ${second.label}.`;
    return part("Layers that differ", words);
  }
  const columns = [
    { key: "name", title: "Layer" },
    { key: "macs", title: "MACs", format: showSigned, signed: true },
    { key: "params", title: "Params", format: showSigned, signed: true },
    { key: "where", title: "In" },
  ];
  return part(
    "Layers that differ",
    `From ${first.label} to ${second.label}, paired by name. The largest change comes first, whether it is a saving or a cost.`,
    table(differing, columns, "layers"),
  );
}

// A warning, if these models do not all have the same value of `key`.
function unlike(models, key, opening) {
  const known = models.filter((model) => model[key]);
  const each = known.map((model) => `${model[key]} (${model.label})`);
  return (
    distinct(known.map((model) => model[key])).length > 1 &&
    element("p", { class: "warning" }, `${opening}: ${each.join("; ")}.`)
  );
}

// A sentence for each model, against the first that has the same measures.
function changeSentences(shared) {
  const byPair = new Map();
  for (const [first, ...others] of shared) {
    for (const own of others) {
      const pair = `From ${first.label} to ${own.label}`;
      const change = `${own.title} ${showChange(first, own)}`;
      byPair.set(pair, [...(byPair.get(pair) || []), change]);
    }
  }
  return [...byPair].map(
    ([pair, changes]) => `${pair}: ${changes.join(", ")}.`,
  );
}

// The one with the least of a measure, if that is whole and no other has as little.
function cheapestSentence(shared) {
  const titles = ["MACs", "Least time", "Peak memory", "Size on disk"];
  const each = titles
    .map((title) => shared.find(([first]) => first.title === title))
    .find(Boolean);
  if (!each) {
    return [];
  }
  const [first, second] = [...each].sort((a, b) => a.amount - b.amount);
  if (first.is_partial || first.amount === second.amount) {
    return [];
  }
  const show = (own) =>
    `${own.is_partial ? "at least " : ""}${FORMATS[own.unit](own.amount)}`;
  const title = first.title === "MACs" ? "MACs" : first.title.toLowerCase();
  return [
    `${first.label} is the ${each.length > 2 ? "cheapest" : "cheaper"} by ${title}: ${show(first)} against ${show(second)}.`,
  ];
}

function sideBySide(subjects) {
  const shared = sharedMeasures(subjects);
  if (!shared.length) {
    return null;
  }
  const profiles = subjects.flatMap(({ label, sections }) =>
    sections
      .filter(({ kind }) => kind === "profile")
      .map(({ data }) => ({ label, layers: data.layers })),
  );
  return element(
    "section",
    { class: "side-by-side" },
    element("h2", {}, "Side by side"),
    unlike(subjects, "work", "They do not do the same work"),
    answerOf([...cheapestSentence(shared), ...changeSentences(shared)]),
    shared.map((each) =>
      unlike(each, "conditions", "They were not timed alike"),
    ),
    shared.map(measureBars),
    profiles.length > 1 && layerDifferences(profiles[0], profiles[1]),
  );
}
